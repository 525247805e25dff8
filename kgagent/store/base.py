"""The store's interface: SPARQL in, results out.

A store holds the user's graphs and one protected graph, the history. Users' writes (`update`, `load`)
can never change the history; only `commit` can.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal, Protocol

import pyoxigraph as ox

from kgagent.vocabulary import LOCAL_PRINCIPAL

Term = ox.NamedNode | ox.BlankNode | ox.Literal | ox.Triple
GraphName = ox.NamedNode | ox.DefaultGraph
Form = Literal["select", "ask", "graph"]


@dataclass(frozen=True)
class Options:
    timeout_s: float = 30  # for a query or an update
    memory_mb: int = 4096  # for each of a folder's processes
    union: bool = False  # whether View.ALL's default graph also takes in the user's named graphs
    allowed_hosts: tuple[str, ...] = ()  # for SERVICE and LOAD: "host" or "host:port"
    history_terms: frozenset[str] = frozenset()  # IRIs that an update can only match in the history


class View(Enum):
    """What a request can see. In every merge of graphs, a triple counts once."""

    ALL = auto()  # every graph; the default graph is the user's merged with the history
    DATA = auto()  # the user's graphs as a standard store has them; the history does not exist
    MERGED = auto()  # only `default_graphs` (None: all of the user's), merged and by name; FROM can narrow
    OWN = auto()  # kgagent's own queries: every graph, nothing merged, the text trusted


@dataclass(frozen=True)
class Query:
    text: str
    view: View = View.ALL
    bindings: Mapping[str, Term] = field(default_factory=dict)  # by variable name; blank nodes too
    default_graphs: tuple[GraphName, ...] | None = None  # the protocol's dataset, which overrides FROM
    named_graphs: tuple[ox.NamedNode, ...] | None = None
    prefixes: Mapping[str, str] = field(default_factory=dict)  # beside the predeclared ones
    base_iri: str | None = None
    results_type: str = "text/tab-separated-values"  # the media type for SELECT and ASK
    graph_type: str = "application/n-triples"  # and for CONSTRUCT and DESCRIBE
    max_rows: int | None = None  # evaluation stops after this many rows or triples
    timeout_s: float | None = None
    suspect: bool = False  # likely to be long or wrong, so run it where stopping it harms nobody


@dataclass(frozen=True)
class Answer:
    """Serialised results. A failure after the first chunk is raised by `chunks`; close it to give up."""

    form: Form
    media_type: str
    chunks: Iterator[bytes]


@dataclass(frozen=True)
class Update:
    text: str
    view: View = View.ALL  # ALL can read the history through GRAPH or USING; DATA cannot
    bindings: Mapping[str, Term] = field(default_factory=dict)
    using_graphs: tuple[ox.NamedNode, ...] | None = None
    using_named_graphs: tuple[ox.NamedNode, ...] | None = None
    base_iri: str | None = None
    principal: str = LOCAL_PRINCIPAL


@dataclass(frozen=True)
class Load:
    """RDF to add to the user's graphs: all of it or, on any error, none."""

    source: Path | bytes
    media_type: str | None = None  # None: from the file's extension
    graph: GraphName | None = None  # None: triples go to the default graph, quads to their own
    replace: bool = False  # empty `graph` (None: all of the user's graphs) first
    base_iri: str | None = None  # None: the file's own URL
    principal: str = LOCAL_PRINCIPAL
    record: str = ""  # N-Triples for the history, committed with the data


@dataclass(frozen=True)
class Commit:
    """One transaction of kgagent's own, safe to repeat. Blank node labels are the store's own."""

    insert: str = ""  # N-Triples for the history
    unset: tuple[tuple[str, str], ...] = ()  # (subject, predicate) IRIs to take out of the history first
    add: tuple[ox.Quad, ...] = ()  # to the user's graphs
    remove: tuple[ox.Quad, ...] = ()
    principal: str = LOCAL_PRINCIPAL
    erase: tuple[str, ...] = ()  # subjects to take out of the history first, with all that it says of them
    sweep: tuple[str, ...] = ()  # likewise, but last, and only those to which nothing in it then points
    #: A (subject IRI, predicate IRI, plain literal) that must be in the history, or nothing is written and
    #: Superseded is raised. Such a commit always waits until it is applied, so that its own caller hears.
    only_if: tuple[str, str, str] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it only sets the history's triples, and so does the same whatever the store holds."""
        return not (self.erase or self.sweep or self.add or self.remove or self.only_if)

    @property
    def only_inserts(self) -> bool:
        return self.is_plain and not self.unset


class Until(Enum):
    """How long `commit` waits. Commits apply in the order in which they were made."""

    SENT = auto()  # a failure is raised by a later commit
    APPLIED = auto()  # with all earlier ones; survives a kill
    SYNCED = auto()  # survives a power cut


def patience_for(commit: Commit, until: Until) -> Until:
    return Until.APPLIED if commit.only_if and until is Until.SENT else until


@dataclass(frozen=True)
class Change:
    """A write to the user's graphs. `quads` and `predicates` may say too much, never too little."""

    number: int
    principal: str
    quads: tuple[ox.Quad, ...] | None = None  # those added or removed; None when not cheaply known
    predicates: frozenset[str] | None = None  # theirs; None when not known
    prefixes: Mapping[str, str] = field(default_factory=dict)  # those that the write declared
    count: int | None = None  # how many statements a load read


Watcher = Callable[[Change], None]
Progress = Callable[[int, int], None]  # bytes read, bytes in all


class Store(Protocol):
    """Safe to use from any thread. Raises only `kgagent.errors`."""

    @property
    def is_holder(self) -> bool:
        """False while another process holds the folder and this one works through it."""

    @property
    def serialises_writes(self) -> bool:
        """Whether all writers pass one at a time, so that `Commit.only_if` can be trusted."""

    @property
    def has_lateral(self) -> bool:
        """Whether a LATERAL in our own queries is more than a plain join."""

    def query(self, query: Query) -> Answer:
        """Sees every earlier write of this process, unless a long write by someone else holds it up."""

    def update(self, update: Update) -> Change:
        """Atomic, applied once, and on disk when it returns."""

    def load(self, load: Load, progress: Progress | None = None) -> Change:
        """Atomic, applied once, and on disk when it returns."""

    def dump(self, media_type: str, graph: GraphName | None = None, view: View = View.DATA) -> Answer:
        """One graph (NotFound if there is none), or with None the view's whole dataset."""

    def commit(self, commit: Commit, until: Until = Until.APPLIED) -> None: ...

    def last_change(self) -> Change:
        """The number and principal of the newest change, as stored with it. Number 0 in a new store."""

    def watch(self, watcher: Watcher) -> None:
        """Call `watcher` after each change.

        In the holder it runs before the write returns and before the next change begins, so what it finds
        new is that principal's; it may query, and commit to the history. Other processes hear soon after.
        """

    def close(self) -> None: ...
