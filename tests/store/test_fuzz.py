"""Our reading of SPARQL against the engine's own, on texts mutated to fall between the two."""

import os
import random
import re

import pyoxigraph as ox

from kgagent.errors import KGAgentError, Refused
from kgagent.store import results
from kgagent.store.base import Commit, Query, Update, View
from kgagent.store.local import LocalStore
from kgagent.vocabulary import HISTORY, PREFIXES
from tests.support.stores import H, history, quads

ROUNDS = int(os.environ.get("KGAGENT_FUZZ_ROUNDS", "1500"))
PROLOGUE = "PREFIX : <x:> PREFIX k: <urn:kgagent:> BASE <x:/> "
DATA = PROLOGUE + "INSERT DATA { :s :p 1 , :o . :o :q 'a#b' GRAPH :a { :s :p 2 } GRAPH :b { :o :q 3 } }"
PATTERNS = [
    "?s ?p ?o",
    "GRAPH ?g { ?s ?p ?o }",
    "GRAPH k:history { ?s ?p ?o }",
    "?s :p true GRAPH ?g { ?s ?p ?o }",
    "?s :p ?o FILTER ( ?o < 2 ) #>\n GRAPH ?g { ?s ?p ?v }",
    "?s ?p ?o FILTER ( STR ( ?o ) < 'z>' ) OPTIONAL { GRAPH ?g { ?s :p ?v } }",
    "?s ?p ?o FILTER ( ?o < 3 && ?o > 0 || ?p IN ( <a#b> , :q ) )",
    "VALUES ( ?g ?s ) { ( k:history <a#b> ) ( :a :s ) } GRAPH ?g { ?s ?p ?o }",
    "GRAPH ?g { ?s ?p ?v { SELECT ( COUNT ( * ) AS ?o ) { ?a ?b ?c } } }",
    "GRAPH ?g { SELECT ?s ?o { ?s ?p ?o } }",
    "GRAPH ?g { ?s ?p ?v { BIND ( EXISTS { ?a ?b 'secret' } AS ?o ) } }",
    "GRAPH ?g { ?s ?p ?o MINUS { ?s :p 'secret' } }",
    "GRAPH ?g { OPTIONAL { ?s :p + ?o } }",
    "?s :graph ?g { ?s ?p '''a'b''' } UNION { GRAPH :a { ?s ?p ?o } }",
    "?s ?p ?o . SERVICE SILENT :nowhere { ?s ?p ?v }",
]
QUERIES = [
    f"SELECT * {dataset} {{ {p} }}"
    for p in PATTERNS
    for dataset in ("", "FROM :a FROM k:history FROM NAMED :b")
]
UPDATES = [
    *(f"INSERT {{ :s :found ?o . GRAPH ?g {{ :s :in ?g }} }} WHERE {{ {pattern} }}" for pattern in PATTERNS),
    "DELETE { GRAPH ?g { ?s ?p ?o } } USING NAMED k:history USING NAMED :a WHERE { GRAPH ?g { ?s ?p ?o } }",
    "WITH :a DELETE { ?s ?p ?o } INSERT { ?s :n ( ?o ) ; a [ :m ?o ] } WHERE { ?s ?p ?o }",
    "DELETE WHERE { GRAPH ?g { ?s ?p ?o } }",
    "DELETE DATA { :s :p 1 GRAPH :a { :s :p 2 } } ; INSERT DATA { :s :n '1' ^^ :t ; :m 'x' @en }",
    "CLEAR SILENT GRAPH :a ; DROP NAMED ; CREATE GRAPH :c",
    "MOVE :a TO :b ; COPY DEFAULT TO GRAPH :a ; ADD k:history TO :b",
    "CLEAR ALL",
]
PIECES = [
    *"{}();.,#'\"<>\\:a1",
    *["'''", "<<", ">>", "?g", ":a", "k:history", "GRAPH", "graph", "WITH", "USING", "ALL", "SILENT", "true"],
    *[H, "\n", "\r", "#>\n", "<a#b>", "<'>", ":a.b.", r"\u0023", "FILTER(1<2)", "SERVICE", "FROM", "{ }"],
]
#: Where we mean to differ: a name with two dots, a graph merged with itself, and a lone semicolon.
ENGINE_FAULTS = re.compile(r":a\.b\.|FROM\W*:a\W*FROM\W*:a|<x:/>\W*$")


def mutate(rng, text):
    words = text.split(" ")
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        at = rng.randrange(len(words))
        words[at : at + rng.randint(0, 1)] = rng.choice([[rng.choice(PIECES)], [rng.choice(words)], [""]])
    glue = rng.choice([0, 0.1, 0.5])
    gaps = [" ", " ", " ", "\t", " #'{\n"]
    return PROLOGUE + "".join(word + ("" if rng.random() < glue else rng.choice(gaps)) for word in words)


def stores():
    """Ours with a history, and a bare engine with the same data and none."""
    ours, bare = LocalStore(), ox.Store()
    ours.commit(Commit('<x:s> <x:p> "secret" .'))
    ours.update(Update(DATA))
    bare.update(DATA)
    return ours, bare


def attempt(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except (KGAgentError, SyntaxError, RuntimeError, OSError) as error:
        return error


def canonical(items):
    return sorted(re.sub(r"_:\w+", "_", str(item)) for item in items)


def table(solutions):
    variables = sorted(solutions.variables, key=str)
    return canonical([str(row[variable]) for variable in variables] for row in solutions)


def test_a_query_gives_what_an_engine_with_no_history_gives():
    rng, (ours, bare), compared = random.Random(1), stores(), 0
    for _ in range(ROUNDS):
        text = mutate(rng, rng.choice(QUERIES))
        found = attempt(ours.query, Query(text, View.DATA))
        if ENGINE_FAULTS.search(text):
            assert isinstance(found, Exception) or b"secret" not in b"".join(found.chunks), text
            continue
        expected = attempt(lambda text=text: table(bare.query(text, prefixes=PREFIXES)))
        misspelt = attempt(bare.query, re.sub("(?i)service", "servicx", text), prefixes=PREFIXES)
        if isinstance(expected, Exception):
            assert isinstance(found, Exception), text
        elif isinstance(misspelt, SyntaxError):  # so the word was a keyword
            assert isinstance(found, Refused), text
        elif HISTORY not in str(expected):  # the engine lists any graph that FROM NAMED gives
            assert not isinstance(found, Exception), (text, found)
            assert table(results._parse(found)) == expected, text
            compared += 1
    assert compared > ROUNDS / 4


def test_no_update_changes_the_history_and_each_reports_all_that_it_changed():
    rng, applied = random.Random(2), 0
    for _ in range(ROUNDS):
        text, (ours, _) = mutate(rng, rng.choice(UPDATES)), stores()
        history_before, data_before = history(ours), quads(ours)
        change = attempt(ours.update, Update(text))
        assert history(ours) == history_before, text
        changed = quads(ours) ^ data_before
        if isinstance(change, Exception):
            assert not changed, text
            continue
        assert ours.last_change().number == 2
        assert change.quads is None or changed <= set(change.quads), text
        assert change.predicates is None or {quad.predicate.value for quad in changed} <= change.predicates, (
            text
        )
        applied += 1
    assert applied > ROUNDS / 4


def test_an_update_of_the_data_does_what_an_engine_with_no_history_does():
    rng, compared = random.Random(3), 0
    for _ in range(ROUNDS):
        text, (ours, bare) = mutate(rng, rng.choice(UPDATES)), stores()
        change = attempt(ours.update, Update(text, View.DATA))
        assert "secret" not in str(quads(ours)), text
        if isinstance(change, Refused) or ENGINE_FAULTS.search(text):
            continue
        failure = attempt(bare.update, text, prefixes=PREFIXES)
        assert isinstance(change, Exception) == bool(failure), (text, change, failure)
        assert canonical(quads(ours)) == canonical(quad for quad in bare if str(quad.graph_name) != H), text
        compared += not failure
    assert compared > ROUNDS / 4
