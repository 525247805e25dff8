"""What a span's attributes mean, by OpenTelemetry's GenAI conventions and by OpenInference.

Each function takes out the attributes that it understood, so that the rest can be kept as they are.
"""

from typing import Any

from kgagent.history.traced import Kind
from kgagent.messages import Message, Reply, Usage
from kgagent.tracing.exchanges import Exchange, price, read_messages, read_tools, read_value
from kgagent.tracing.values import as_json, as_name, as_text, parsed

Attributes = dict[str, Any]

COST = "kgagent.cost_usd"  # GenAI has no name for it

_OPERATIONS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "embeddings"), Kind.LLM),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), Kind.AGENT),
    "execute_tool": Kind.TOOL,
}
_OPENINFERENCE = {"LLM": Kind.LLM, "EMBEDDING": Kind.LLM, "AGENT": Kind.AGENT, "TOOL": Kind.TOOL}
_NAMES = {Kind.TOOL: ("gen_ai.tool.name", "tool.name"), Kind.AGENT: ("gen_ai.agent.name", "agent.name")}
_MODEL = (
    "gen_ai.response.model",
    "llm.response.model_name",
    "llm.model_name",
    "embedding.model_name",
    "gen_ai.request.model",
)
_TOKENS = (  # in the order of Usage's fields
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
    (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
)
_STOPS = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "content_filter": "refusal",
    "refusal": "refusal",
}


def take(attributes: Attributes, *keys: str) -> Any:
    """The first that is there. The others are older or foreign names for the same thing."""
    values = [attributes.pop(key) for key in keys if key in attributes]
    return values[0] if values else None


def kind_of(attributes: Attributes) -> Kind:
    operation, foreign = attributes.get("gen_ai.operation.name"), attributes.get("openinference.span.kind")
    if operation is None and foreign is None and "gen_ai.request.model" in attributes:
        return Kind.LLM  # from before operations had names
    return _OPERATIONS.get(str(operation)) or _OPENINFERENCE.get(str(foreign).upper(), Kind.PLAIN)


def name_of(attributes: Attributes, kind: Kind, default: str) -> str:
    return as_name(take(attributes, *_NAMES.get(kind, ())) or default)


def call_id_of(attributes: Attributes) -> str:
    return as_text(take(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id") or "", 200)


def reports_tokens(attributes: Attributes) -> bool:
    return any(key in attributes for keys in _TOKENS for key in keys)


def step_texts(attributes: Attributes) -> tuple[str | None, str | None]:
    """The input and the output of a tool's span or a plain one, as JSON."""
    return _json(attributes, "input", "arguments"), _json(attributes, "output", "result")


def _json(attributes: Attributes, side: str, part: str) -> str | None:
    value = take(attributes, f"gen_ai.tool.call.{part}", f"{side}.value")
    media_type = take(attributes, f"{side}.mime_type")
    return None if value is None else as_json(value if media_type == "text/plain" else parsed(value))


def agent_texts(attributes: Attributes) -> tuple[str | None, str | None]:
    """The goal and the answer. PydanticAI has names of its own for them."""
    asked = take(attributes, "gen_ai.input.messages", "pydantic_ai.all_messages")
    said = take(attributes, "gen_ai.output.messages")
    input, output = take(attributes, "input.value"), take(attributes, "final_result", "output.value")
    return _last_text(asked, input, "user"), _last_text(said, output, "assistant")


def _either(messages: Any, value: Any, role: str) -> list[Message]:
    return read_value(value, role) if messages is None else read_messages(messages, role)


def _last_text(messages: Any, value: Any, role: str) -> str | None:
    texts = [one.content for one in _either(messages, value, role) if one.role == role and one.content]
    return as_text(texts[-1]) if texts else None


def exchange_of(attributes: Attributes, default_model: str) -> Exchange:
    asked = _messages(attributes, "input", "gen_ai.prompt", "user")
    if not (asked and asked[0].role == "system"):
        asked[:0] = read_messages(attributes.pop("gen_ai.system_instructions", None), "system")
    said = _messages(attributes, "output", "gen_ai.completion", "assistant")
    listed = [parsed(tool.get("tool.json_schema")) for tool in _listed(attributes, "llm.tools")]
    tools = read_tools(attributes.pop("gen_ai.tool.definitions", listed))
    model, usage = as_name(take(attributes, *_MODEL) or default_model), _usage(attributes)
    cost = _number(take(attributes, COST, "llm.cost.total", "operation.cost", "gen_ai.usage.cost"))
    if cost is None:
        cost = price(model, f"https://{attributes.get('server.address', '')}", usage)
    reasons = attributes.get("gen_ai.response.finish_reasons") or attributes.get("llm.finish_reason") or ""
    stop = _STOPS.get(str(reasons[0] if isinstance(reasons, list) else reasons), "end")
    first = next((one for one in said if one.role == "assistant"), Message("assistant", ""))
    provider = take(attributes, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
    given = parsed(attributes.get("llm.invocation_parameters"))
    parameters = given if isinstance(given, dict) else {}
    max_tokens, temperature = (
        _number(attributes.pop(f"gen_ai.request.{name}", parameters.get(name)))
        for name in ("max_tokens", "temperature")
    )
    return Exchange(
        asked,
        tools if said else (),  # a reply that was not sent along must not pass for an answer without calls
        Reply(as_text(first.content), first.calls, usage, cost, model, stop),
        as_name(provider) if provider else None,
        None if max_tokens is None else int(max_tokens),
        temperature,
    )


def _usage(attributes: Attributes) -> Usage:
    prompt, completion, read, written = (int(_number(take(attributes, *keys)) or 0) for keys in _TOKENS)
    if read + written > prompt:  # the sender left them out, as Anthropic's API does
        prompt += read + written
    return Usage(prompt, completion, read, written)


def _number(value: Any) -> float | None:
    number = parsed(value)
    return float(number) if type(number) in (int, float) and 0 <= number < 1e12 else None


def _messages(attributes: Attributes, side: str, old_name: str, role: str) -> list[Message]:
    flat = _listed(attributes, f"llm.{side}_messages") or _listed(attributes, old_name)
    raw = take(attributes, f"{side}.value", old_name)  # it repeats the messages, if there are any
    attributes.pop(f"{side}.mime_type", None)
    return _either(attributes.pop(f"gen_ai.{side}.messages", list(map(_nested, flat)) or None), raw, role)


def _nested(flat: Attributes) -> Attributes:
    """One of OpenInference's messages, in OpenAI's form."""
    message = {key.removeprefix("message."): value for key, value in flat.items()}
    parts = [
        {"type": "text"} | {key.removeprefix("message_content."): value for key, value in part.items()}
        for part in _listed(message, "contents")
    ]
    calls = [
        {key.rpartition(".")[2]: value for key, value in call.items()}
        for call in _listed(message, "tool_calls")
    ]
    return {"role": "user", "content": parts or None} | message | {"tool_calls": calls}


def _listed(attributes: Attributes, prefix: str) -> list[Attributes]:
    """The list that was flattened into PREFIX.0.KEY, PREFIX.1.KEY and so on."""
    items: dict[int, Attributes] = {}
    for key in [key for key in attributes if key.startswith(prefix)]:
        position, _, rest = key.removeprefix(f"{prefix}.").partition(".")
        if position.isdecimal() and len(position) < 10:
            items.setdefault(int(position), {})[rest] = attributes.pop(key)
    return [items[position] for position in sorted(items)]
