"""Which files the server has loaded at a start, so that the next start does not load them again."""

import hashlib
from pathlib import Path

from kgagent.history.rdf import describe, now, resource, term
from kgagent.store.base import Store


def record_if_new(store: Store, path: Path) -> str | None:
    """N-Triples to commit with the file's data; None if this content was loaded before."""
    with path.open("rb") as file:
        iri = "urn:kgagent:file:" + hashlib.file_digest(file, "sha256").hexdigest()[:32]
    if resource(store, iri).values:
        return None
    return describe(
        iri, a=(term("LoadedFile"), term("prov_Entity")), name=path.name, prov_generatedAtTime=now()
    )
