"""Says what a failed attempt means: who must act, what to do, and whether to try again."""

import json
import re

from kgagent.errors import ModelError, ModelUnavailable
from kgagent.llm.endpoint import Endpoint
from kgagent.llm.provider import Provider
from kgagent.llm.transport import Failed

# Servers disagree on the status for each of these, so their words decide.
_NO_CREDIT = re.compile(r"credit balance|insufficient_quota|specified [\w ]*usage limits|spend_limit", re.I)
_BAD_KEY = re.compile(r"api key not valid|(incorrect|invalid|valid) api[ _]key", re.I)
_UNKNOWN = re.compile(r"model_not_found|invalid model|not a valid model|model not exist", re.I)
_NO_TOOLS = re.compile(r"not support tools|support tool use|enable-auto-tool-choice|--jinja", re.I)
_TOO_LONG = re.compile(r"context[ _](length|size|window)|prompt is too long|request[ _]too[ _]large", re.I)


def explain(failed: Failed, model: str, provider: Provider, endpoint: Endpoint) -> tuple[ModelError, bool]:
    """The error to raise, and whether another attempt may succeed."""
    who = f"The model {model} at {endpoint.host}"
    said = endpoint.quote(_message_in(failed.text))
    if failed.kind == "timeout":
        return ModelUnavailable(f"{who} did not answer in time; try later, or raise model_timeout."), True
    if failed.kind == "garbage":
        return ModelUnavailable(f"{who} sent an unreadable reply ({said}); check the model URL."), True
    if failed.kind != "status":
        error = ModelUnavailable(f"{who} cannot be reached ({said}); {provider.if_down}.")
        return error, failed.kind != "refused"
    status, text = failed.status, failed.text
    said = f"(HTTP {status}: {said})" if said else f"(HTTP {status})"
    if status == 402 or _NO_CREDIT.search(text):
        return ModelUnavailable(f"{who} has no credit left {said}; add credit or raise the limit."), False
    if status in (401, 403) or _BAD_KEY.search(text):
        return ModelUnavailable(f"{who} refused access {said}; {endpoint.key_fix}."), False
    if _NO_TOOLS.search(text):
        fix = "turn the native_tools setting off, or choose another model"
        return ModelUnavailable(f"{who} cannot call tools {said}; {fix}."), False
    if status == 413 or _TOO_LONG.search(text):
        fix = "send less, lower max_tokens, or choose a model with a longer context"
        return ModelError(f"{who} cannot take a request this long {said}; {fix}."), False
    if status < 400 or status in (404, 405, 410) or _UNKNOWN.search(text):
        fix = provider.if_unknown.format(model=model)
        return ModelUnavailable(f"{who} was not found {said}; {fix}."), False
    if status == 429:
        return ModelUnavailable(f"{who} is rate limited {said}; try later, or lower the concurrency."), True
    if status >= 500 or status in (408, 409):
        return ModelUnavailable(f"{who} is failing {said}; try later."), True
    return ModelError(f"{who} rejected the request {said}; change what it names."), False


def _message_in(text: str) -> str:
    try:
        body = json.loads(text)
        error = body.get("error", body)
        return str(error if isinstance(error, str) else error["message"])
    except ValueError, LookupError, AttributeError, TypeError, RecursionError:
        return text
