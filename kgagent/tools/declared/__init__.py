"""Capabilities declared in RDF, in the capabilities folder or in the user's graphs."""

import threading
from collections import Counter

from kgagent.capability import Capability, registry
from kgagent.errors import BadInput, KGAgentError, Refused, StoreUnavailable
from kgagent.history import problems
from kgagent.history.catalogue import Catalogue
from kgagent.history.register import Declaration, Register
from kgagent.store.base import Change, Store
from kgagent.terms import IRI
from kgagent.tools.declared.building import build, is_exported
from kgagent.tools.knowledge import Knowledge


class Declared:
    def __init__(self, knowledge: Knowledge, files: Store) -> None:
        self.in_graphs, self.in_files = Register(knowledge.store), Register(files)
        self._knowledge, self._store = knowledge, knowledge.store
        self._catalogue = Catalogue(knowledge.store)
        self._lock = threading.Lock()
        self._built: dict[tuple[IRI, str], Capability | KGAgentError] = {}
        self._built_from: tuple[object, ...] = ()
        self._ids: set[str] = set()
        self._offered: dict[str, Capability] = {}
        self._folder_error: str | None = None
        self._has_started = False
        self.in_graphs.listeners.append(self._changed)

    def capabilities(self) -> dict[str, Capability]:
        """Raises BadInput while a declaration in the folder is wrong; one in the graphs is only left out."""
        if not self._store.is_holder:
            self.in_graphs.catch_up()
        self._refresh()
        if self._folder_error and not self._has_started:
            raise BadInput(self._folder_error)
        self._has_started = True  # Python code may yet take a declaration's id; that must stop no run
        return self._offered

    def declarations(self, kind: str) -> dict[IRI, Declaration]:
        """Those of trails:`kind`. Where both declare an IRI, the folder's stands."""
        return {one.iri: one for one in (*self.in_graphs.found, *self.in_files.found) if one.kind == kind}

    def _changed(self, change: Change) -> None:
        """So that a query can see the capability, or what is wrong with it, as soon as the write returns."""
        if self._store.is_holder and (self._built or self.in_graphs.found):
            self._refresh()

    def _sources(self) -> tuple[object, ...]:
        found = self.in_graphs.found, self.in_files.found
        return *found, self._ids & registry.keys(), any(found) and self._knowledge.prefixes.get()

    def _refresh(self) -> None:
        if self._sources() != self._built_from:
            with self._lock:
                if (sources := self._sources()) != self._built_from:
                    self._rebuild()
                    self._built_from = sources  # older than what was built, if a write came between

    def _rebuild(self) -> None:
        declared = [one for one in self.declarations("Capability").values() if not is_exported(one)]
        built = {(one.iri, one.version): self._build(one) for one in declared}
        in_folder = {one.iri for one in self.in_files.found}
        sound = {iri: made for (iri, _), made in built.items() if isinstance(made, Capability)}
        errors = {iri: made for (iri, _), made in built.items() if not isinstance(made, Capability)}
        claims = Counter((made.id, iri in in_folder) for iri, made in sound.items())
        for iri, made in sound.items():
            if made.id in registry:
                errors[iri] = BadInput(f"A Python capability has the id {made.id!r}; choose another.")
            elif claims[made.id, iri in in_folder] > 1 or (iri not in in_folder and claims[made.id, True]):
                errors[iri] = BadInput(f"Another declaration has the id {made.id!r}; choose another.")
        offered = {made.id: made for iri, made in sound.items() if iri not in errors}
        if self._store.is_holder:
            for made in offered.values():
                self._catalogue.ensure(*made.version)
            problems.report(self._store, "Capability", {iri: str(error) for iri, error in errors.items()})
        # A host that is not allowed is the server's setting, and no fault of the file.
        fatal = (one for one in declared if one.iri in in_folder and one.iri in errors)
        self._folder_error = next(
            (folder_error(one, errors[one.iri]) for one in fatal if not isinstance(errors[one.iri], Refused)),
            None,
        )
        self._built, self._offered = built, dict(sorted(offered.items()))
        self._ids = {made.id for made in sound.values()}

    def _build(self, one: Declaration) -> Capability | KGAgentError:
        if isinstance(made := self._built.get((one.iri, one.version)), Capability):
            return made
        try:
            return build(one, self._knowledge)
        except StoreUnavailable:
            raise
        except KGAgentError as error:
            return error


def folder_error(one: Declaration, error: Exception) -> str:
    name = one.said().get("id") or f"<{one.iri}>"
    return f"The {one.kind.lower()} {name} in the capabilities folder is wrong: {error}"
