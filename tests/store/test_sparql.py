"""Bindings, casts, limits and error messages."""

import pyoxigraph as ox
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgagent.errors import BadInput, TooLarge
from kgagent.store import limits, results
from kgagent.store.base import Commit, Query, Update, View
from kgagent.store.local import LocalStore
from tests.support.stores import iri, quads, rows


def store_about(subject):
    store, other = LocalStore(), iri("other")
    facts = [(subject, "p", 1), (subject, "p", 2), (subject, "q", 1), (other, "p", 3)]
    store.commit(Commit(add=tuple(ox.Quad(s, iri(p), ox.Literal(o)) for s, p, o in facts)))
    return store


@pytest.mark.parametrize("subject", [iri("s"), ox.BlankNode("s")], ids=["iri", "blank"])
class TestBindings:
    @pytest.mark.parametrize(
        ("text", "expected"),
        [
            ("SELECT ?o { ?x <x:p> ?o }", "1,2"),
            ("SELECT $x ?o { ?x <x:p> ?o } ORDER BY ?x", "X 1,X 2"),
            ("SELECT * { ?x <x:q> [] }", "X"),
            ("SELECT ?o { ?s <x:p> ?o FILTER(?s = ?x && BOUND(?x)) }", "1,2"),
            ("SELECT ?o { ?s <x:p> ?o FILTER(?o<3&&?s=?x&&?o>1) }", "2"),
            ("SELECT ?o ?v { ?s <x:p> ?o OPTIONAL { ?x <x:p> ?v FILTER(?v > ?o) } }", "1 2,2 -,3 -"),
            ("SELECT (SUM(?o) AS ?sum) { ?x <x:p> ?o }", "3"),
            ("SELECT ?x (COUNT(*) AS ?n) { ?x <x:p> ?o } GROUP BY ?x HAVING(BOUND(?x))", "X 2"),
            ("SELECT ?x ?n { SELECT (COUNT(*) AS ?n) { ?x <x:p> ?o } }", "X 2"),
            ("SELECT ?x ?n { { SELECT ?x (MAX(?o) AS ?n) { ?x <x:p> ?o } GROUP BY ?x } }", "X 2"),
            ("SELECT ?o { { ?x <x:q> ?o } UNION { ?x <x:p>+ ?o } }", "1,1,2"),
            ("SELECT ?o { ?s <x:p> ?o FILTER NOT EXISTS { ?x <x:p> ?o } }", "3"),
            ("SELECT ?o { ?x <x:p> ?o MINUS { ?x <x:q> [] } }", ""),
        ],
    )
    def test_a_value_reaches_every_part_of_a_query(self, subject, text, expected):
        found = rows(store_about(subject), text, bindings={"x": subject})
        assert ",".join(found) == expected.replace("X", subject.value)

    @pytest.mark.parametrize(
        "text", ["CONSTRUCT WHERE { ?x <x:p> ?o }", "CONSTRUCT { ?x <x:p> 1, 2 } {}", "DESCRIBE ?x {}"]
    )
    def test_a_value_reaches_a_graph_query(self, subject, text):
        found = results.triples(store_about(subject).query(Query(text, bindings={"x": subject})))
        assert len(found) >= 2
        assert {triple.subject for triple in found} == {subject}

    def test_a_value_reaches_an_update(self, subject):
        store = store_about(subject)
        text = "DELETE WHERE { ?x <x:p> ?o }; INSERT { ?x <x:p> ?new } WHERE {}"
        store.update(Update(text, bindings={"x": subject, "new": ox.Literal(9)}))
        assert rows(store, "SELECT ?s ?o { ?s <x:p> ?o }") == sorted([f"{subject.value} 9", "x:other 3"])


@given(
    st.lists(st.sampled_from(['"', "'", "\\", "\\u0022", "}", "\n", "\r", "#", "?x", "\0", ";DROP ALL", "é"]))
)
def test_a_bound_string_stays_a_string(pieces):
    store, value = LocalStore(), ox.Literal("".join(pieces))
    store.update(Update("INSERT DATA { <x:s> <x:p> ?x }", bindings={"x": value}))
    assert quads(store) == {ox.Quad(iri("s"), iri("p"), value)}
    assert rows(store, "SELECT ?s ?x { ?s ?p ?x }", bindings={"x": value}, max_rows=5) == [
        f"x:s {value.value}"
    ]


@pytest.mark.parametrize(
    "text", ["ASK { ?s ?p '?x' } # ?x", "ASK { BIND(1 AS ?x) }", "ASK { VALUES (?y ?x) { (1 2) } }"]
)
def test_a_binding_needs_a_free_variable_in_the_text(text):
    with pytest.raises(BadInput, match=r"\?x"):
        LocalStore().query(Query(text, bindings={"x": iri("s")}))


def test_casts_to_derived_integer_types_keep_to_their_ranges():
    casts = ['int(" 7")', "short(-2.9)", "long(1e3)", "byte(200)", 'int("1.5")', "positiveInteger(true)"]
    text = "SELECT " + " ".join(f"(xsd:{cast} AS ?v{n})" for n, cast in enumerate(casts)) + " {}"
    assert rows(LocalStore(), text) == ["7 -2 1000 - - 1"]


def test_prefixes_may_be_declared_again_between_operations():
    store = LocalStore()
    store.update(
        Update("PREFIX e: <x:a> INSERT DATA { e: e: 1 }; PREFIX e: <x:b> INSERT DATA { e: e:v1.2.3 2 }")
    )
    assert rows(store, "SELECT ?s ?p { ?s ?p ?o }", View.DATA) == ["x:a x:a", "x:b x:bv1.2.3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# one\nSELECT * {\n  ?s ?p ?o ?extra }\n", "line 3, column 12"),
        ("SELECT * { ?s ?p ?o", "has no partner"),
        ("SELECT * { ?s <relative> ?o }", "no BASE"),
        ("SELECT ?s { ?s ?p ?o } GROUP BY ?p", "GROUP BY"),
        ("SELECT * { ?s service:name ?o }", "prefix service:"),
        ("SELECT (<x:f>(1) AS ?v) {}", "<x:f> is not supported"),
        ("ASK { ?s ?p '\ud800' }", "surrogate"),
        ("", "empty"),
    ],
)
def test_a_bad_query_gets_a_short_reason(text, message):
    with pytest.raises(BadInput, match=message) as caught:
        LocalStore().query(Query(text))
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize("where", ["{ GRAPH ?g { ?s ?p ?o ) }", "{ OPTIONAL GRAPH ?g { ?s ?p ?o } }"])
def test_fencing_a_graph_does_not_make_a_bad_update_valid(where):
    with pytest.raises(BadInput, match="Syntax error"):
        LocalStore().update(Update(f"INSERT {{ ?s ?p ?o }} WHERE {where}", View.DATA))


def test_an_updates_error_is_placed_in_the_users_own_text():
    with pytest.raises(BadInput, match="line 4"):
        LocalStore().update(
            Update("CLEAR ALL;\n\n# why\nINSERT DATA { <x:s> <x:p> } ;\nCLEAR ALL;\nCLEAR ALL")
        )


CHAINS = {
    "sum": lambda n: "ASK { FILTER(?a" + "+?a" * n + ") }",
    "signed numbers": lambda n: "ASK { FILTER(?a" + " -1" * n + ") }",
    "union": lambda n: "ASK { {}" + " UNION {}" * n + " }",
    "path": lambda n: "ASK { ?s a" + "|a" * n + " ?o }",
    "bind": lambda n: "ASK {" + "".join(f" BIND(1 AS ?v{i})" for i in range(n)) + " }",
    "projection": lambda n: "SELECT" + "".join(f" (1 AS ?v{i})" for i in range(n)) + " {}",
    "having": lambda n: "SELECT (COUNT(*) AS ?n) {} HAVING" + " (true)" * n,
    "collection": lambda n: "ASK { ?s ?p (" + " 1" * n + ") }",
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_chain_that_would_overflow_the_engines_stack_is_refused(chain):
    with pytest.raises(TooLarge):
        LocalStore().query(Query(CHAINS[chain](50_000)))


def test_the_engine_survives_text_at_the_limits():
    depth = limits.NESTING - 2
    nested = "ASK { FILTER(" + "STR(" * depth + "1" + ")" * depth + ") }"
    for text in (nested, CHAINS["sum"](limits.OPERATORS - 5), CHAINS["bind"](limits.OPERATORS - 5)):
        assert b"".join(LocalStore().query(Query(text)).chunks) in (b"true", b"false")


def test_long_data_is_not_held_to_the_limit_on_operators():
    store, numbers = LocalStore(), range(2 * limits.OPERATORS)
    change = store.update(Update("INSERT DATA {" + "".join(f"<x:s> <x:p> -{n} ." for n in numbers) + "}"))
    assert (change.quads, change.predicates) == (None, {"x:p"})
    values, members = " ".join(f"(-{n})" for n in numbers), ",".join(f"-{n}" for n in numbers)
    text = f"SELECT ?o {{ VALUES (?o) {{ {values} }} ?s <x:p> ?o FILTER(?o = 0 && ?o IN ({members})) }}"
    assert rows(store, text) == ["0"]
