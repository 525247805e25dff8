"""An open store, with what the runs in it share."""

import logging
import threading
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kgagent import current
from kgagent.agent.budget import Budget
from kgagent.agent.claims import Claims
from kgagent.agent.events import Events
from kgagent.agent.halts import Pause
from kgagent.capability import Capability, registry
from kgagent.history.catalogue import Catalogue
from kgagent.history.records import RunRecord
from kgagent.llm import LLMClient
from kgagent.store.base import Store
from kgagent.store.local import LocalStore
from kgagent.tools.builtin import builtins
from kgagent.tools.declared import Declared
from kgagent.tools.knowledge import Knowledge, ToolOptions
from kgagent.tools.writing import WritingView, write_tools

if TYPE_CHECKING:
    from kgagent.agent.execution import Kit

log = logging.getLogger("kgagent")

CLOSING_S = 2

#: Gives the client for PROVIDER:NAME, or the default one for None; raises ModelUnavailable.
Models = Callable[[str | None], LLMClient]


class Workspace:
    def __init__(self, store: Store, models: Models, options: ToolOptions, folder: Path | None) -> None:
        self.store, self.models = store, models
        self.catalogue = Catalogue(store)
        self.events = Events()
        self.claims = Claims(folder)
        self.declarations = LocalStore()  # what the Turtle files of the capabilities folder say
        self.knowledge = Knowledge(store, options, folder)
        self.declared = Declared(self.knowledge, self.declarations)
        self.live: dict[str, Budget] = {}  # the runs on this process's threads, to steer them
        self.kits: dict[str, Kit] = {}  # what unfinished runs had, so that `resume` need not be told again
        self.is_open = True

    def capabilities(self) -> dict[str, Capability]:
        """All that can be named by id, the user's last and oldest first."""
        return self._built_in | self.declared.capabilities() | registry

    def view(self, run: RunRecord | None = None) -> WritingView:
        return WritingView(self.knowledge, run)

    def close(self) -> None:
        """Runs that are still on a thread get a moment to record that they were cut off."""
        self.is_open = False
        for budget in list(self.live.values()):
            budget.halt = budget.halt or Pause("Its store was closed while it ran.")
        deadline = time.monotonic() + CLOSING_S
        while self.live and time.monotonic() < deadline:
            time.sleep(0.01)
        self.knowledge.close()

    @cached_property
    def _built_in(self) -> dict[str, Capability]:
        return builtins(self.knowledge) | write_tools(self.knowledge)


#: The open workspaces, innermost last.
opened: list[Workspace] = []

_fallback: list[Workspace] = []
_fallback_lock = threading.Lock()


def innermost() -> Workspace:
    if last := opened[-1:]:
        return last[0]
    with _fallback_lock:
        if not _fallback:
            log.warning(
                "No store is open, so this history is in memory and will not be kept; see kgagent.open()."
            )
            _fallback.append(current.in_memory())
        return _fallback[0]
