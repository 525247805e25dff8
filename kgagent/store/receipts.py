"""The number and principal of the newest change, which is stored in the same transaction as that change."""

import pyoxigraph as ox

from kgagent.errors import BadInput
from kgagent.store.base import Change
from kgagent.store.graphs import HISTORY_GRAPH
from kgagent.store.transactions import Transaction
from kgagent.vocabulary import LOCAL_PRINCIPAL, TRAILS

STORE = ox.NamedNode("urn:kgagent:store")
NUMBER = ox.NamedNode(TRAILS + "changeNumber")
BY = ox.NamedNode(TRAILS + "changedBy")

#: A bulk load cannot delete, so it leaves its receipt here and the next transaction moves it.
_PENDING = ox.NamedNode("urn:kgagent:store:pending")


class Receipts:
    def __init__(self, engine: ox.Store) -> None:
        self._engine = engine
        self._stored: list[ox.Quad] = []

    def last(self) -> Change:
        for subject in (_PENDING, STORE):
            values = {quad.predicate: quad.object for quad in self.stored() if quad.subject == subject}
            number, principal = values.get(NUMBER), values.get(BY)
            if isinstance(number, ox.Literal) and isinstance(principal, ox.NamedNode):
                return Change(int(number.value), principal.value)
        return Change(0, LOCAL_PRINCIPAL)

    def stored(self) -> list[ox.Quad]:
        """A scan steps over every deleted receipt, so it is only for when the remembered one is gone."""
        stored = self._stored
        if not stored or not all(quad in self._engine for quad in stored):
            stored = self._stored = [
                quad
                for subject in (_PENDING, STORE)
                for quad in self._engine.quads_for_pattern(subject, None, None, HISTORY_GRAPH)
                if quad.predicate in (NUMBER, BY)
            ]
        return stored

    def run(self, transaction: Transaction, change: Change) -> tuple[ox.Quad, ...]:
        """Run the transaction with the change's receipt in it. Returns the receipts' old and new quads."""
        old, new = self.stored(), receipt(STORE, change)
        transaction.change("DELETE", old)
        transaction.change("INSERT", new)
        transaction.run(self._engine)
        self._stored = new
        return (*old, *new)

    def pending(self, change: Change) -> list[ox.Quad]:
        return receipt(_PENDING, change)

    def settle(self, change: Change) -> tuple[ox.Quad, ...]:
        """Call once `pending` has been stored."""
        self._stored = [*self.stored(), *self.pending(change)]
        return self.run(Transaction(), change)


def receipt(subject: ox.NamedNode, change: Change) -> list[ox.Quad]:
    try:
        principal = ox.NamedNode(change.principal)
    except ValueError:
        raise BadInput(
            f"The principal {change.principal!r} is not an IRI; use one such as did:local:ann."
        ) from None
    return [
        ox.Quad(subject, NUMBER, ox.Literal(change.number), HISTORY_GRAPH),
        ox.Quad(subject, BY, principal, HISTORY_GRAPH),
    ]
