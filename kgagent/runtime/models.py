"""The clients for the models that settings, agents and goals name."""

import threading

from kgagent.errors import ModelUnavailable
from kgagent.llm import LLMClient
from kgagent.runtime.settings import Settings


class Models:
    """One client for each name, since a client holds its model's connections and concurrency limit."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clients: dict[str, LLMClient] = {}
        self._lock = threading.Lock()
        self.default: LLMClient | None = None  # in place of the settings' model

    def __call__(self, name: str | None) -> LLMClient:
        if name is None and self.default:
            return self.default
        name = name or self._settings.model
        if not name:
            raise ModelUnavailable("No model is set; give --model PROVIDER:NAME, or llm= in Python.")
        with self._lock:
            if name not in self._clients:
                self._clients[name] = self._make(name)
            return self._clients[name]

    def _make(self, name: str) -> LLMClient:
        settings = self._settings
        same_provider = (settings.model or name).partition(":")[0] == name.partition(":")[0]
        return LLMClient.named(
            name,
            settings.model_url if same_provider else None,
            settings.model_price if name == settings.model else None,
            timeout=settings.model_timeout,
            native_tools=settings.native_tools,
            concurrency=settings.model_concurrency,
        )
