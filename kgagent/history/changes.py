"""The stored shape of the triples that runs add, remove and propose.

The statements about one quad form a chain, in the order in which they took effect. The chain says what the
quad's state should be with any of them undone. A write from outside any run supersedes the chain.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import pyoxigraph as ox

from kgagent.history.rdf import describe, digest, in_history, link, local_name, now, term, unset
from kgagent.history.records import DEFAULT_GRAPH
from kgagent.store.base import Commit, GraphName, Query, Store, View
from kgagent.store.results import solutions
from kgagent.terms import IRI, from_term

#: For each quad, whether it is to be there.
Changes = Mapping[ox.Quad, bool]

#: A commit of statements names, as its principal, the call or the undo that made it, or the review.
REVIEW, UNDO = "urn:kgagent:review", "urn:kgagent:undo:"
ACTIVITIES = ("urn:kgagent:run:", REVIEW, UNDO)

_ROWS_PER_QUERY = 2000
MOST_CHECKED = 20_000  # statements, after a write whose predicates are not known


@dataclass
class Statement:
    iri: str
    quad: ox.Quad
    adds: bool
    call: str
    run: str
    position: int | None = None  # in its quad's chain; None until it takes effect
    was_there: bool = False  # just before it took effect
    completion: str | None = None  # the model call that led to it
    found_in: list[str] = field(default_factory=list)  # the calls whose results held its object
    review_status: str | None = None  # only a proposal has one
    reason: str | None = None  # why it was refused or rejected
    decided_by: str | None = None
    requires: list[str] = field(default_factory=list)  # resources that must exist when it is accepted
    undone_by: str | None = None
    is_superseded: bool = False


def triple_key(triple: ox.Triple) -> str:
    """One lookup finds a triple's statements by this, however common its terms are."""
    return digest(str(triple))


def graph_iri(graph: Any) -> IRI:
    return IRI(DEFAULT_GRAPH if isinstance(graph, ox.DefaultGraph) else from_term(graph))


def select_each(
    store: Store,
    head: str,
    pattern: str,
    names: str,
    rows: Iterable[Sequence[Any]],
    tail: str = "",
    *,
    at_most: int | None = None,
) -> list[ox.QuerySolution]:
    """The solutions of `pattern`, or `at_most` so many, for each row of terms for the variables `names`."""
    alone = f"SELECT {head} {{ {pattern} }} {f'LIMIT {at_most}' if at_most else tail}"
    one_by_one = at_most and not store.has_lateral  # standard SPARQL has no limit for each row
    pattern = f"{{ {alone} }}" if at_most else pattern
    queries, plain = [], []
    for row in rows:
        if one_by_one or any(isinstance(one, ox.BlankNode | ox.Triple) for one in row):  # not in VALUES
            queries.append(
                Query(alone, View.OWN, dict(zip(names.replace("?", "").split(), row, strict=True)))
            )
        else:
            plain.append(f"({' '.join(map(str, row))})")
    for some in batched(plain, _ROWS_PER_QUERY):
        values = f"VALUES ({names}) {{ {' '.join(some)} }}"
        queries.append(Query(f"SELECT {head} {{ {values} LATERAL {{ {pattern} }} }} {tail}", View.OWN))
    return [row for query in queries for row in solutions(store.query(query))[1]]


def follow(store: Store, pattern: str, iris: Iterable[str]) -> list[tuple[Any, Any]]:
    """Each `?from` among `iris` with each `?to` that `pattern` finds for it in the history."""
    rows = select_each(store, "?from ?to", in_history(pattern), "?from", _nodes(iris))
    return [(from_term(row[0]), from_term(row[1])) for row in rows]


def with_children(store: Store, runs: Iterable[str]) -> list[str]:
    found = dict.fromkeys(level := list(runs))
    while level := [child for _, child in follow(store, "?to trails:parentRun ?from", level)]:
        found |= dict.fromkeys(level)
    return list(found)


def roots_of(store: Store, runs: Collection[str]) -> dict[str, str]:
    """For each run, the one at the top of its delegations."""
    parents = dict(follow(store, "?from trails:parentRun ?to", runs))
    above = roots_of(store, set(parents.values())) if parents else {}
    return {run: above[parents[run]] if run in parents else run for run in runs}


def runs_of_batch(store: Store, batch: str) -> list[str]:
    return [run for _, run in follow(store, "?to trails:batch ?from LATERAL { ?to a trails:Run }", [batch])]


def describe_statement(one: Statement) -> str:
    facts = describe(
        one.iri,
        a=(term("rdf_Statement"), term("prov_Entity")),
        rdf_subject=one.quad.subject,
        rdf_predicate=one.quad.predicate,
        rdf_object=one.quad.object,
        graph=graph_iri(one.quad.graph_name),
        tripleKey=triple_key(one.quad.triple),
        inRun=IRI(one.run),
        completion=link(one.completion),
        foundIn=[IRI(call) for call in one.found_in],
    )
    if one.review_status is None:
        return facts
    return facts + describe(
        one.iri,
        a=term("Proposal"),
        proposedBy=IRI(one.call),
        removal=not one.adds,
        reviewStatus=term(one.review_status),
        requires=[IRI(iri) for iri in one.requires],
    )


def read_statements(store: Store, iris: Iterable[str]) -> list[Statement]:
    return _read(store, "?s ?p ?o", "?s", _nodes(iris))


def of_runs(store: Store, runs: Iterable[str]) -> list[Statement]:
    """In the order in which each run made them."""
    pattern = "?s trails:inRun ?run LATERAL { ?s ?p ?o }"
    return _read(store, pattern, "?run", _nodes(runs))


def of_triples(store: Store, triples: Iterable[ox.Triple]) -> list[Statement]:
    keys = [(ox.Literal(key),) for key in set(map(triple_key, triples))]
    return _read(store, "?s trails:tripleKey ?key LATERAL { ?s ?p ?o }", "?key", keys)


def chains(store: Store, quads: Collection[ox.Quad]) -> dict[ox.Quad, list[Statement]]:
    """For each quad, the statements that took effect and are not superseded, oldest first."""
    found: dict[ox.Quad, list[Statement]] = {quad: [] for quad in quads}
    for one in sorted(of_triples(store, (quad.triple for quad in quads)), key=lambda one: one.position or 0):
        if one.position and not one.is_superseded and one.quad in found:
            found[one.quad].append(one)
    return found


def contradicted(store: Store, predicates: Collection[str] | None) -> list[Statement]:
    """The chains, with these predicates or any, whose quad is not in the state in which they left it."""
    live = (
        "?s trails:position ?n FILTER NOT EXISTS { ?s trails:superseded true } "
        "FILTER NOT EXISTS { ?s trails:undoneBy ?undo }"
    )
    parts = in_history(
        "?s rdf:subject ?a ; rdf:predicate ?p ; rdf:object ?o ; trails:graph ?g "
        "OPTIONAL { ?s prov:wasInvalidatedBy ?remover }"
    )
    is_there = f"IF(?g = <{DEFAULT_GRAPH}>, EXISTS {{ ?a ?p ?o }}, EXISTS {{ GRAPH ?g {{ ?a ?p ?o }} }})"
    differs = f"LATERAL {{ {parts} }} FILTER({is_there} = BOUND(?remover))"
    if predicates is None:
        some = f"{{ SELECT ?s {{ {in_history(live)} }} LIMIT {MOST_CHECKED} }}"
        rows = solutions(store.query(Query(f"SELECT ?s {{ {some} {differs} }}", View.OWN)))[1]
    else:
        some = in_history(f"?s rdf:predicate ?p LATERAL {{ {live} }}")
        rows = select_each(store, "?s", f"{some} {differs}", "?p", _nodes(predicates))
    # A later statement of its chain may be why one differs.
    present = {one.quad: not one.adds for one in read_statements(store, (row[0].value for row in rows))}
    found = chains(store, present)
    return [
        one for quad, chain in found.items() if chain and expected(chain) != present[quad] for one in chain
    ]


def expected(chain: Sequence[Statement]) -> bool:
    """Whether the chain's quad should be there."""
    return next((one.adds for one in reversed(chain) if not one.undone_by), chain[0].was_there)


def supersede(chain: Iterable[Statement]) -> str:
    return "".join(describe(one.iri, superseded=True) for one in chain)


def take_effect(store: Store, statements: Sequence[Statement], present: Collection[ox.Quad]) -> Commit:
    """Apply the statements in order, with their record. `present` has those of their quads that are there."""
    known = chains(store, {one.quad for one in statements})
    state = {quad: quad in present for quad in known}
    facts = []
    for one in statements:
        chain = known[one.quad]
        if chain and expected(chain) != state[one.quad]:
            facts.append(supersede(chain))
            chain.clear()
        one.position, one.was_there = len(chain) + 1, state[one.quad]
        chain.append(one)
        state[one.quad] = one.adds
        verb = "prov_wasGeneratedBy" if one.adds else "prov_wasInvalidatedBy"
        already = (one.adds and one.was_there) or None
        facts.append(describe(one.iri, **{verb: IRI(one.call)}, position=one.position, alreadyThere=already))
    return Commit(
        "".join(facts),
        add=tuple(quad for quad, is_there in state.items() if is_there and quad not in present),
        remove=tuple(quad for quad, is_there in state.items() if not is_there and quad in present),
    )


def describe_undo(
    iri: str,
    principal: str,
    runs: Iterable[str],
    undone: Iterable[Statement],
    effect: Commit,
    dangling: Iterable[str],
) -> str:
    time = now()
    return (
        describe(principal, a=term("prov_Agent"))
        + "".join(describe(one.iri, undoneBy=IRI(iri)) for one in undone)
        + describe(
            iri,
            a=(term("Undo"), term("prov_Activity")),
            undoes=list(map(IRI, runs)),
            prov_wasAssociatedWith=IRI(principal),
            prov_startedAtTime=time,
            prov_endedAtTime=time,
            triplesAdded=len(effect.add),
            triplesRemoved=len(effect.remove),
            dangling=list(map(IRI, dangling)),
        )
    )


def describe_counts(store: Store, run_iri: str) -> str:
    """N-Triples with how many triples the run's own calls have added and removed."""
    return recount(store, [run_iri]).insert


def recount(store: Store, runs: Collection[str], more: Iterable[Statement] = ()) -> Commit:
    """The runs' counts, with `more` statements that are about to take effect."""
    counts = {run: {True: 0, False: 0} for run in runs}
    pattern = in_history(
        "?s trails:inRun ?run LATERAL { { ?s prov:wasInvalidatedBy ?call BIND(false AS ?adds) } UNION "
        "{ ?s prov:wasGeneratedBy ?call FILTER EXISTS { ?s trails:tripleKey ?key } "
        "FILTER NOT EXISTS { ?s trails:alreadyThere true } BIND(true AS ?adds) } }"
    )
    head, tail = "?run ?adds (COUNT(*) AS ?count)", "GROUP BY ?run ?adds"
    for row in select_each(store, head, pattern, "?run", _nodes(runs), tail):
        run, adds, count = map(from_term, row)
        counts[run][adds] = count
    for one in more:
        counts[one.run][one.adds] += one.adds != one.was_there
    return Commit(
        "".join(describe(run, triplesAdded=n[True], triplesRemoved=n[False]) for run, n in counts.items()),
        tuple(pair for run in runs for pair in unset(run, "triplesAdded", "triplesRemoved")),
    )


def combined(commits: Sequence[Commit], activity: str) -> Commit:
    return Commit(
        "".join(commit.insert for commit in commits),
        tuple(pair for commit in commits for pair in commit.unset),
        tuple(quad for commit in commits for quad in commit.add),
        tuple(quad for commit in commits for quad in commit.remove),
        activity,
    )


def graph_named(iri: str) -> GraphName:
    return ox.DefaultGraph() if iri == DEFAULT_GRAPH else ox.NamedNode(iri)


def statement_iri(call: str, index: int, number: int) -> str:
    """`index` is the call's place in its run, so these sort in the order in which the run made them."""
    return f"{call}#{index}.{number}"


def _order(one: Statement) -> tuple[str, list[int]]:
    return one.run, [int(part) for part in one.iri.rpartition("#")[2].split(".")]


def _nodes(iris: Iterable[str]) -> list[tuple[ox.NamedNode]]:
    return [(ox.NamedNode(iri),) for iri in iris]


def _read(store: Store, pattern: str, name: str, rows: Iterable[Sequence[Any]]) -> list[Statement]:
    found: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in select_each(store, "?s ?p ?o", in_history(pattern), name, rows):
        found[row[0].value][row[1].value].append(row[2])
    return sorted(
        (_statement(iri, values) for iri, values in found.items() if term("tripleKey") in values), key=_order
    )


def _statement(iri: str, values: Mapping[str, list[Any]]) -> Statement:
    def get(name: str) -> Any:
        return from_term(values[term(name)][0]) if term(name) in values else None

    subject, predicate, value = (
        values[term(f"rdf_{part}")][0] for part in ("subject", "predicate", "object")
    )
    adds = not (get("removal") or get("prov_wasInvalidatedBy"))
    return Statement(
        IRI(iri),
        ox.Quad(subject, predicate, value, graph_named(get("graph"))),
        adds,
        IRI(iri.rpartition("#")[0]),
        get("inRun"),
        get("position"),
        bool(get("alreadyThere")) or not adds,
        get("completion"),
        sorted(map(from_term, values[term("foundIn")])),
        (status := get("reviewStatus")) and local_name(status),
        get("reason"),
        get("decidedBy"),
        list(map(from_term, values[term("requires")])),
        get("undoneBy"),
        bool(get("superseded")),
    )
