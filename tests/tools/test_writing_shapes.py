import socket

import pyoxigraph as ox
import pyshacl
import pytest
import rdflib
from hypothesis import given, settings
from hypothesis import strategies as st

import kgagent
from kgagent import capability
from kgagent.errors import Refused
from kgagent.tools.writing import data as reading
from tests.support.writing import (
    DATA,
    EX,
    PREFIXES,
    SHAPE,
    SUPPLIERS,
    add,
    holds,
    load,
    open_suppliers,
    said,
)

ex = rdflib.Namespace(EX)
BROKEN = "would break the graph's shapes"

kg = pytest.fixture(open_suppliers, name="kg")


def refusal(adding="", removing=""):
    """Why a Python capability's change is refused; empty if it is not."""

    def change(ctx):
        ctx.kg.remove(removing)
        ctx.kg.add(adding)

    try:
        kgagent.invoke(change, target_graph=DATA)
    except Refused as error:
        return str(error)
    return ""


def test_a_violation_goes_back_to_the_model_and_nothing_of_the_call_is_kept(kg):
    told = said(add('ex:bolt ex:note "kept?" ; ex:city ex:cog'))
    assert BROKEN in told and "ex:bolt ex:city ex:cog" in told
    assert not holds(kg, "ex:bolt ex:note ?any")


def test_shapes_and_subclasses_apply_from_graphs_that_the_run_does_not_read(kg):
    load(kg, "ex:Maker rdfs:subClassOf ex:Supplier . ex:Town rdfs:subClassOf ex:City .", EX + "ontology")
    load(kg, "ex:m a ex:Maker . ex:Hamar a ex:Town .")
    assert BROKEN in said(add("ex:m ex:city ex:cog"), source_graphs=[DATA])
    assert said(add("ex:m ex:city ex:Hamar"), source_graphs=[DATA]) == '{"added":1}'


def test_an_old_violation_does_not_block_an_improvement_but_cannot_get_worse(kg):
    load(kg, "ex:bolt ex:city ex:Oslo, ex:Bergen, ex:cog . ex:Hamar a ex:City .")
    assert not refusal("ex:bolt ex:staff 3")
    assert BROKEN in refusal("ex:bolt ex:city ex:Hamar")
    assert not refusal(removing="ex:bolt ex:city ex:Bergen")


@pytest.mark.parametrize(
    ("value", "conforms"), [('"007"^^xsd:int', True), ("7", True), ("3000000000", False), ('"7"', False)]
)
def test_a_derived_integer_type_is_checked_by_its_range(kg, value, conforms):
    assert (not refusal(f"ex:bolt ex:staff {value}")) == conforms


def test_a_change_is_refused_for_what_it_breaks_elsewhere(kg):
    assert "ex:acme ex:city ex:Oslo" in refusal(removing="ex:Oslo a ex:City")


def test_dropping_a_type_for_a_while_does_not_get_round_its_shape(kg):
    assert not refusal(removing="ex:bolt a ex:Supplier")
    assert not refusal("ex:bolt ex:city ex:cog")
    assert BROKEN in refusal("ex:bolt a ex:Supplier")


def test_warnings_and_deactivated_shapes_do_not_block(kg):
    load(kg, "[] sh:targetClass ex:Supplier ; sh:path ex:note ; sh:maxCount 0 ; sh:severity sh:Warning .")
    load(kg, "[] sh:targetClass ex:Supplier ; sh:path ex:note ; sh:maxCount 0 ; sh:deactivated true .")
    assert not refusal('ex:bolt ex:note "x"')


def test_a_changed_shape_applies_at_once(kg):
    assert BROKEN in refusal("ex:acme ex:city ex:Bergen")
    kg.update("DELETE WHERE { GRAPH ?g { ?shape sh:maxCount 1 } }")
    assert not refusal("ex:acme ex:city ex:Bergen")
    load(kg, "ex:Notes sh:targetSubjectsOf ex:note ; sh:path ex:note ; sh:minLength 3 .")
    assert BROKEN in refusal('ex:cog ex:note "x"')


def test_shapes_that_a_host_application_adds_to_its_own_store_apply():
    store = ox.Store()
    store.load(PREFIXES + SUPPLIERS, ox.RdfFormat.TURTLE)
    with kgagent.open(store, approve_removals=False):
        assert not refusal(f"<{EX}bolt> <{EX}city> 1")
        store.load(PREFIXES + SHAPE, ox.RdfFormat.TURTLE)
        assert BROKEN in refusal(f"<{EX}cog> <{EX}city> 1")


def test_an_ill_formed_shape_stops_the_write_and_says_so(kg):
    load(kg, '[] sh:targetClass ex:Supplier ; sh:path ex:note ; sh:maxCount "many" .')
    told = refusal('ex:bolt ex:note "x"')
    assert "shapes cannot be used" in told and f"correct the shape for <{EX}Supplier>" in told


def test_a_qualified_count_that_is_wrong_cannot_get_worse(kg):
    rule = "sh:path ex:note ; sh:qualifiedValueShape [ sh:datatype xsd:integer ] ; sh:qualifiedMaxCount 1"
    load(kg, f"ex:bolt ex:note 1, 2 . ex:Notes sh:targetClass ex:Supplier ; sh:property [ {rule} ] .")
    assert BROKEN in refusal("ex:bolt ex:note 3")
    assert not refusal('ex:bolt ex:note "text"')


def sparql_shape(query):
    return f'[] sh:targetClass ex:Supplier ; sh:sparql [ sh:message "No." ; sh:select """{query}""" ] .'


def test_a_sparql_constraint_sees_the_change(kg):
    load(kg, sparql_shape(f"SELECT $this {{ $this <{EX}staff> ?n FILTER(?n < 0) }}"))
    assert not refusal("ex:bolt ex:staff 1")
    assert "ex:cog: No" in refusal("ex:cog ex:staff -1")


@pytest.mark.parametrize(
    "query", ["SELECT $this FROM <URL> { $this ?p ?o }", "SELECT $this {$this ?p ?o.SERVICE<URL>{?a ?b ?c}}"]
)
def test_a_shape_fetches_nothing(kg, query):
    with socket.create_server(("127.0.0.1", 0)) as mock:
        url = f"http://127.0.0.1:{mock.getsockname()[1]}/"
        load(kg, sparql_shape(query.replace("URL", url)))
        load(kg, f"ex:SupplierShape <http://www.w3.org/2002/07/owl#imports> <{url}> .")
        assert "SERVICE" in refusal("ex:bolt ex:staff 1") or "ederated" in refusal("ex:bolt ex:staff 1")
        mock.setblocking(False)
        with pytest.raises(BlockingIOError):
            mock.accept()


def test_a_check_reads_as_much_in_a_large_graph_as_in_a_small_one(kg, monkeypatch):
    load(
        kg, "[] sh:targetClass ex:City ; sh:property [ sh:path [ sh:inversePath ex:near ] ; sh:minCount 1 ] ."
    )
    real, rows = reading.select_each, []

    def counting(*arguments, **options):
        rows.extend(found := real(*arguments, **options))
        return found

    def reads(supplier):
        rows.clear()
        assert not refusal(f'ex:{supplier} ex:city ex:Oslo . ex:Oslo ex:note "{supplier}"')
        return len(rows)

    monkeypatch.setattr(reading, "select_each", counting)
    small = reads("bolt")
    load(kg, "".join(f"ex:s{n} a ex:Supplier ; ex:city ex:Oslo ; ex:near ex:Oslo ." for n in range(500)))
    assert reads("cog") <= small


NODES = st.sampled_from([ex.a, ex.b, ex.c])
TRIPLES = st.one_of(
    st.tuples(NODES, st.sampled_from([ex.p, ex.q]), NODES),
    st.tuples(NODES, st.just(rdflib.RDF.type), st.sampled_from([ex.A, ex.B])),
)
PATHS = st.recursive(
    st.sampled_from(["ex:p", "ex:q"]),
    lambda inner: st.one_of(
        st.builds("[ sh:inversePath {} ]".format, st.sampled_from(["ex:p", "ex:q"])),
        st.builds("( {} {} )".format, inner, inner),
        st.builds("[ sh:alternativePath ( {} {} ) ]".format, inner, inner),
        st.builds(
            "[ sh:{}Path {} ]".format, st.sampled_from(["zeroOrMore", "oneOrMore", "zeroOrOne"]), inner
        ),
    ),
    max_leaves=3,
)
RULES = st.sampled_from(
    [
        *("sh:class ex:B", "sh:maxCount 1", "sh:minCount 2", "sh:disjoint ex:q", "sh:not [ sh:class ex:B ]"),
        "sh:node [ sh:property [ sh:path ex:q ; sh:minCount 1 ] ]",
        "sh:or ( [ sh:class ex:A ] [ sh:path ex:p ; sh:maxCount 0 ] )",
    ]
)
TARGETS = st.sampled_from(["Class ex:A", "Node ex:a", "SubjectsOf ex:q", "ObjectsOf ex:p"])


def violations(triples, shapes):
    graph = rdflib.Graph()
    graph += triples
    report = pyshacl.validate(graph, shacl_graph=rdflib.Graph().parse(data=PREFIXES + shapes))[1]
    names = (rdflib.SH.focusNode, rdflib.SH.value, rdflib.SH.sourceConstraintComponent)
    return {
        tuple(report.value(one, name) for name in names) for one in report.objects(None, rdflib.SH.result)
    }


@settings(max_examples=30)
@given(
    st.sets(TRIPLES, min_size=3, max_size=9), st.sets(TRIPLES, min_size=1, max_size=3), TARGETS, PATHS, RULES
)
def test_the_neighbourhood_check_agrees_with_validating_the_whole_graph(triples, flips, target, path, rule):
    @capability
    def change(ctx):
        ctx.kg.remove(flips & triples)
        ctx.kg.add(flips - triples)

    shapes = f"ex:S sh:target{target} ; sh:property [ sh:path {path} ; {rule} ] ."
    before, after = violations(triples, shapes), violations(triples ^ flips, shapes)
    with kgagent.open(approve_removals=False) as kg:
        load(kg, shapes + "".join(f"<{s}> <{p}> <{o}> ." for s, p, o in triples))
        try:
            kgagent.invoke("change", target_graph=DATA)
        except Refused as error:
            assert BROKEN in str(error)
            assert after - before or (after and "Count" in rule)  # a count that was wrong may have got worse
        else:
            assert not after - before
