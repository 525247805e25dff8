"""The stored shape of sessions and their messages."""

import json
import uuid
from dataclasses import dataclass, field
from typing import Any

from kgagent.history.rdf import (
    compact_json,
    describe,
    in_history,
    link,
    now,
    resource,
    resources,
    select,
    term,
    unset,
)
from kgagent.history.texts import describe_message, read_message
from kgagent.messages import Message
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI


@dataclass
class SessionRecord:
    iri: str
    principal: str
    max_tokens: int
    pin_head: int
    metadata: dict[str, Any] = field(default_factory=dict)


def new_iri(kind: str) -> str:
    return f"urn:kgagent:{kind}:{uuid.uuid4().hex[:20]}"


def save_session(session: SessionRecord, extra: str = "") -> Commit:
    facts = describe(
        session.iri,
        a=(term("Session"), term("prov_Entity")),
        prov_wasAttributedTo=IRI(session.principal),
        windowTokens=session.max_tokens,
        pinHead=session.pin_head,
        details=compact_json(session.metadata),
    )
    return Commit(facts + extra, unset(session.iri, "windowTokens", "pinHead", "details"))


def find_session(store: Store, iri: str) -> SessionRecord | None:
    found = resource(store, iri)
    if not found.is_a("Session"):
        return None
    metadata = json.loads(found.get("details"))
    return SessionRecord(
        iri, found.get("prov_wasAttributedTo"), found.get("windowTokens"), found.get("pinHead"), metadata
    )


def describe_entry(iri: str, session: str, position: int, message: Message, run: str | None) -> str:
    place = describe(
        iri, inSession=IRI(session), position=position, inRun=link(run), prov_generatedAtTime=now()
    )
    return describe_message(iri, message) + place


def read_entries(store: Store, session: str) -> dict[str, Message]:
    """A session's messages by IRI, in order."""
    found = resources(store, "?s trails:inSession ?session .", session=IRI(session)).values()
    ordered = sorted(found, key=lambda one: (one.get("position"), one.time("prov_generatedAtTime")))
    return {one.iri: read_message(one) for one in ordered}


def length(store: Store, session: str) -> int:
    pattern = in_history("?message trails:inSession ?session")
    return int(select(store, f"SELECT (COUNT(*) AS ?n) {{ {pattern} }}", session=IRI(session))[0][0])


def runs_in_session(store: Store, session: str) -> list[str]:
    pattern = in_history("?run trails:session ?session ; prov:startedAtTime ?time")
    return [
        run for (run,) in select(store, f"SELECT ?run {{ {pattern} }} ORDER BY ?time", session=IRI(session))
    ]
