"""What the graph tools share for one store."""

from dataclasses import dataclass
from pathlib import Path

from kgagent.store.base import Store
from kgagent.tools.prefixes import DeclaredPrefixes


@dataclass(frozen=True)
class ToolOptions:
    base_iri: str = "urn:kgagent:new:"  # under which agents create resources
    approve_removals: bool = True
    endpoints: tuple[str, ...] = ()  # remote SPARQL endpoints, each as NAME=URL
    allowed_hosts: tuple[str, ...] = ()
    timeout_s: float = 30


class Knowledge:
    def __init__(self, store: Store, options: ToolOptions, folder: Path | None = None) -> None:
        self.store, self.options = store, options
        self.prefixes = DeclaredPrefixes(store)
        store.watch(self.prefixes.note)

    def close(self) -> None:
        pass
