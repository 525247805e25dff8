"""Each provider's rules for a request and its formats for a reply, for the servers in providers.py."""

import hashlib
import json
import re


class Rejected(Exception):
    pass


def require(holds, rule):
    if not holds:
        raise Rejected(rule)


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _json(value):
    return json.dumps(value, ensure_ascii=False).encode()


def _check_tools(names, schemas, longest):
    require(len(set(names)) == len(names), "tool names must be unique")
    require(all(re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{longest}}}", name) for name in names), "bad tool name")
    for schema in schemas:
        require(schema["type"] == "object", "a schema must be an object's")
        require(not schema.keys() & {"anyOf", "oneOf", "allOf"}, "no combinator at a schema's top level")


class _Api:
    base = ""
    stream_type = "text/event-stream"
    preamble = 0  # events before the first word

    def __init__(self, thinking):
        self.thinking = thinking

    def streams(self, body):
        return body.get("stream", False)

    def stream(self, body, reply):
        return [self.frame(event) for event in self.events(body, reply)]


class Anthropic(_Api):
    path = "/v1/messages"
    preamble = 3

    def check(self, body, headers):
        require(headers["anthropic-version"], "anthropic-version is required")
        require(headers["Authorization"] or headers["X-Api-Key"], "a key is required")
        fields = {"model", "max_tokens", "messages", "system", "tools", "temperature", "stream"}
        require(body.keys() <= fields and body["model"] and body["max_tokens"] >= 0, "bad fields")
        require("temperature" not in body or not re.match(r"claude-\w+-5", body["model"]), "no temperature")
        tools, messages = body.get("tools", []), body["messages"]
        _check_tools([tool["name"] for tool in tools], [tool["input_schema"] for tool in tools], 128)
        require(messages and messages[0]["role"] == messages[-1]["role"] == "user", "start and end with user")
        blocks = tools + body.get("system", []) + [block for m in messages for block in m["content"]]
        require(sum("cache_control" in block for block in blocks) <= 4, "at most 4 cache_control blocks")
        require(all(b["text"].strip() for b in blocks if b.get("type") == "text"), "text must not be blank")
        ids = [block["id"] for block in blocks if block.get("type") == "tool_use"]
        require(len(set(ids)) == len(ids), "tool_use ids must be unique")
        require(all(re.fullmatch(r"[a-zA-Z0-9_-]+", each) for each in ids), "bad tool_use id")
        require(tools or not ids, "tool_use needs tools")
        asked = []
        for index, message in enumerate(messages):
            content = message["content"]
            require(message["role"] in ("user", "assistant") and content, "bad role, or no content")
            results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
            require(sorted(results) == sorted(asked), "each tool_use needs its tool_result next")
            require(all(b["type"] == "tool_result" for b in content[: len(results)]), "results come first")
            asked = [block["id"] for block in content if block["type"] == "tool_use"]
            for block in content:
                if block["type"] == "tool_use":
                    require(isinstance(block["input"], dict), "input must be an object")
                    _check_tools([block["name"]], [], 128)
                if block["type"] == "tool_result":
                    require(block["content"] or not block.get("is_error"), "an error needs content")
                if block["type"] == "thinking":
                    require(block == self._thought(body, index), "thinking is bound to another conversation")

    @staticmethod
    def _thought(body, index):
        before = json.dumps([body["model"], body.get("system"), body.get("tools"), body["messages"][:index]])
        before = before.replace(', "cache_control": {"type": "ephemeral"}', "")
        signature = hashlib.sha256(before.encode()).hexdigest()
        return {"type": "thinking", "thinking": "Let me see.", "signature": signature}

    def error(self, status, message):
        kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
        return {"type": "error", "error": {"type": kinds.get(status, "api_error"), "message": message}}

    def frame(self, event):
        return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), _json(event))

    def whole(self, body, reply):
        content = [self._thought(body, len(body["messages"]))] if self.thinking else []
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        for call in reply.calls:
            content.append(
                {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
            )
        used = reply.usage
        usage = {
            "input_tokens": used.prompt_tokens - used.cache_read_tokens - used.cache_write_tokens,
            "output_tokens": used.completion_tokens,
            "cache_read_input_tokens": used.cache_read_tokens or None,
            "cache_creation_input_tokens": used.cache_write_tokens or None,
        }
        stop = reply.stop if reply.stop != "end" else "tool_use" if reply.calls else "end_turn"
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        return message | {"content": content, "stop_reason": stop, "usage": usage}

    def events(self, body, reply):
        whole = self.whole(body, reply)
        start = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": whole | start}
        yield {"type": "ping"}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "tool_use":
                empty = block | {"input": {}}
                pieces = _halves(json.dumps(block["input"], ensure_ascii=False)) if block["input"] else [""]
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            else:
                keys = [key for key in block if key != "type"]
                empty = block | dict.fromkeys(keys, "")
                deltas = [{"type": f"{key}_delta", key: word} for key in keys for word in _words(block[key])]
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        usage = {"output_tokens": reply.usage.completion_tokens, "input_tokens": None}
        yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage}
        yield {"type": "message_stop"}


class OpenAI(_Api):
    base = "/v1"
    path = "/chat/completions"
    preamble = 1

    def check(self, body, headers):
        require(headers["Content-Type"] == "application/json", "the body must be JSON")
        require(body["model"] and body["messages"] and body.get("tools") != [], "bad fields")
        require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
        if re.match(r"o\d|gpt-5", body["model"]):
            require(not body.keys() & {"max_tokens", "temperature"}, "unsupported parameter")
        functions = [tool["function"] for tool in body.get("tools", [])]
        _check_tools([f["name"] for f in functions], [f["parameters"] for f in functions], 64)
        waiting, seen = set(), set()
        for index, message in enumerate(body["messages"]):
            require(isinstance(message["content"], str), "content must be text")
            require(
                message["role"] != "system" or index == 0, "chat templates take one system message, first"
            )
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a tool message must answer a call")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting and message.get("tool_calls") != [], "each call needs its tool message next")
            for call in message.get("tool_calls", []):
                require(0 < len(call["id"]) <= 40 and call["id"] not in seen, "bad call id")
                _check_tools([call["function"]["name"]], [], 64)
                self.check_arguments(call["function"]["arguments"])
                waiting.add(call["id"])
                seen.add(call["id"])
        require(not waiting, "each call needs its tool message next")

    def check_arguments(self, arguments):
        require(
            isinstance(arguments, str) and isinstance(json.loads(arguments), dict), "arguments: JSON text"
        )

    def error(self, status, message):
        return {"error": {"message": message, "type": "error", "param": None, "code": None}}

    def frame(self, event):
        return b"data: %s\r\n\r\n" % _json(event)

    def stream(self, body, reply):
        return [*super().stream(body, reply), b"data: [DONE]\r\n\r\n"]

    def whole(self, body, reply):
        message = {"role": "assistant", "content": reply.text or None}
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.arguments}
            message.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
        stops = {"max_tokens": "length", "refusal": "content_filter"}
        stop = stops.get(reply.stop, "tool_calls" if reply.calls else "stop")
        usage = {
            "prompt_tokens": reply.usage.prompt_tokens,
            "completion_tokens": reply.usage.completion_tokens,
            "total_tokens": reply.usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.usage.cache_read_tokens},
        }
        choice = {"index": 0, "message": message, "finish_reason": stop}
        return {"object": "chat.completion", "model": body["model"], "choices": [choice], "usage": usage}

    def events(self, body, reply):
        whole = self.whole(body, reply)
        deltas = [{"role": "assistant", "content": ""}] + [{"content": word} for word in _words(reply.text)]
        for index, call in enumerate(reply.calls):
            pieces = [{"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}]
            pieces += [{"function": {"arguments": half}} for half in _halves(call.arguments)]
            deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
        yield from ({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}]}
        if body.get("stream_options", {}).get("include_usage"):
            yield {"choices": [], "usage": whole["usage"]}


class Ollama(OpenAI):
    base = ""
    path = "/api/chat"
    stream_type = "application/x-ndjson"
    preamble = 0
    stream = _Api.stream

    def check(self, body, headers):
        super().check(body, headers)
        fits = len(json.dumps(body["messages"])) // 4 <= body["options"].get("num_ctx", 4096)
        require(fits or body.get("truncate", True), "the input length exceeds the context length")

    def check_arguments(self, arguments):
        require(isinstance(arguments, dict), "cannot unmarshal arguments")

    def streams(self, body):
        return body.get("stream", True)

    def error(self, status, message):
        return {"error": message}

    def frame(self, event):
        return _json(event) + b"\n"

    def whole(self, body, reply):
        message = {"role": "assistant", "content": reply.text}
        for call in reply.calls:
            function = {"name": call.name, "arguments": json.loads(call.arguments)}
            message.setdefault("tool_calls", []).append({"id": call.id, "function": function})
        return {
            "model": body["model"],
            "message": message,
            "done": True,
            "done_reason": "length" if reply.stop == "max_tokens" else "stop",
            "prompt_eval_count": reply.usage.prompt_tokens,
            "eval_count": reply.usage.completion_tokens,
        }

    def events(self, body, reply):
        whole = self.whole(body, reply)
        empty = {"role": "assistant", "content": ""}
        yield from ({"message": empty | {"content": word}, "done": False} for word in _words(reply.text))
        for call in whole["message"].get("tool_calls", []):
            yield {"message": empty | {"tool_calls": [call]}, "done": False}
        yield whole | {"message": empty}


APIS = {"anthropic": Anthropic, "ollama": Ollama, "openai": OpenAI}
