"""Capabilities declared in RDF."""

from kgagent.capability import Capability
from kgagent.store.base import Store
from kgagent.tools.knowledge import Knowledge


class Declared:
    def __init__(self, knowledge: Knowledge, files: Store) -> None:
        pass

    def capabilities(self) -> dict[str, Capability]:
        return {}
