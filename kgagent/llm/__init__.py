"""Model clients. Providers' libraries load on first use, so importing this is cheap."""

from kgagent.llm.client import LLMClient, request_body
from kgagent.messages import Message, Reply, Request, Tool, ToolCall, Usage

__all__ = ["LLMClient", "Message", "Reply", "Request", "Tool", "ToolCall", "Usage", "request_body"]
