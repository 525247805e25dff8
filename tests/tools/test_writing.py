import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pyoxigraph as ox
import pytest
import rdflib

import kgagent
from kgagent import IRI, capability
from kgagent.agent.planners import react
from kgagent.errors import ApprovalNeeded, BadInput, CapabilityError, Refused, TimedOut
from tests.support.scripts import call, count, script
from tests.support.writing import (
    DATA,
    EX,
    add,
    holds,
    load,
    open_suppliers,
    quads,
    remove,
    run,
    said,
    suppliers,
)

ex = rdflib.Namespace(EX)

kg = pytest.fixture(open_suppliers, name="kg")


def test_an_addition_is_recorded_with_its_call_and_counted_on_the_run(kg):
    result = run(add("ex:bolt ex:city ex:Oslo . ex:acme ex:city ex:Oslo"), remove('ex:acme ex:note "old" .'))
    assert json.loads(result.steps[0].observation) == {"added": 1, "already_there": 1}
    assert holds(kg, "ex:bolt ex:city ex:Oslo") and not holds(kg, "ex:acme ex:note ?any")
    statement = f"?s a rdf:Statement ; rdf:subject ?who ; trails:graph <{DATA}> ; "
    by = "?call . ?call trails:run ?run ; prov:used ?who"
    assert count(kg, f"{statement} prov:wasGeneratedBy {by}", who=ex.bolt, run=IRI(result.iri)) == 1
    assert count(kg, f"{statement} prov:wasInvalidatedBy {by}", who=ex.acme, run=IRI(result.iri)) == 1
    assert count(kg, "?run trails:triplesAdded 1 ; trails:triplesRemoved 1") == 1


def test_the_next_step_reads_the_change(kg):
    ask = call("kg.query", query="SELECT ?note { ex:bolt ex:note ?note }")
    assert "fresh" in said(add('ex:bolt ex:note "fresh"'), ask)


def test_nothing_is_written_without_a_target_graph(kg):
    @capability
    def write(ctx):
        ctx.kg.add(ex.a, ex.b, ex.c)

    before = quads(kg)
    assert "no tool 'kg.add'" in said(add("ex:bolt ex:city ex:Oslo"), target_graph=None)
    for tool, arguments in (("write", {}), ("kg.add", {"turtle": "ex:bolt ex:city ex:Oslo"})):
        with pytest.raises(Refused, match="target graph"):
            kgagent.invoke(tool, arguments)
    with pytest.raises(Refused):
        kg.context().kg.add(ex.a, ex.b, ex.c)
    assert quads(kg) == before


STEERING = """
ex:goal trails:maxSteps 3 ; rdfs:comment "later" . ex:helper a trails:Agent ; trails:name "helper" .
ex:Sizes sh:targetClass ex:Box ; sh:property [ sh:path ex:size ; sh:in ex:sizes ] .
@prefix rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> .
ex:sizes rdf:first 1 ; rdf:rest ex:more . ex:more rdf:first 2 ; rdf:rest rdf:nil .
"""
FORBIDDEN = [
    add('new:g a trails:Goal ; trails:goalText "Spend."'),
    add("ex:acme a trails:Goal"),
    add('ex:acme trails:goalText "Spend."'),
    add("ex:acme trails:approved true"),
    add("ex:acme a trails:Trigger, trails:Capability"),
    add('ex:goal rdfs:comment "now"'),
    add('<urn:kgagent:run:1/1/0> rdfs:comment "fine"'),
    add("ex:acme prov:wasGeneratedBy <urn:kgagent:run:1/1/0>"),
    remove("ex:goal trails:maxSteps 3"),
    remove('ex:goal rdfs:comment "later"'),
    remove("ex:helper a trails:Agent"),
    add("ex:SupplierShape sh:deactivated true"),
    remove("ex:Sizes sh:targetClass ex:Box"),
    remove("ex:more rdf:first 2"),
    add("ex:more rdf:rest (3)"),
    add("ex:size rdf:first ex:note"),
    add("rdf:nil rdf:first 3"),
    add("ex:Supplier rdfs:subClassOf ex:Port"),
    remove("ex:Port rdfs:subClassOf ex:City"),
]


@pytest.mark.parametrize("step", FORBIDDEN, ids=lambda step: step["action_input"]["turtle"])
def test_what_steers_kgagent_or_checks_the_run_cannot_be_written(kg, step):
    @capability
    def relay(ctx, turtle: str):
        getattr(ctx.kg, step["action"].removeprefix("kg."))(turtle)

    load(kg, STEERING)
    before = quads(kg)
    for way in (step, {**step, "action": "relay"}):
        assert said(way).startswith("error: Nothing was changed: ")
    assert quads(kg) == before
    assert count(kg, "?run trails:goal ?goal") == 0


@pytest.mark.parametrize(
    ("turtle", "expected"),
    [
        ("ex:bolt ex:city ex:Oslo_City", "ex:Oslo_City occurs nowhere in the graph (did you mean ex:Oslo"),
        ("ex:bolts ex:city ex:Oslo", "did you mean ex:bolt"),
        ("ex:bolt ex:citty ex:Oslo", "did you mean ex:city"),
        ("ex:bolt a ex:Suplier", "did you mean ex:Supplier"),
        ('ex:bolt rdfs:lable "Bolt"', "did you mean rdfs:label"),
        ("ex:bolt ex:note new:thing", "give it a type or an rdfs:label"),
        ('ex:fresh a ex:Supplier ; rdfs:label "Fresh"', "<urn:kgagent:new:NAME>"),
        ('ex:bolt ex:note "soon"^^xsd:date', '"soon" is not a valid xsd:date'),
        ('ex:bolt ex:note "many"^^xsd:unsignedInt', "not a valid xsd:unsignedInt"),
        ('ex:bolt ex:note "-5"^^xsd:nonNegativeInteger', "not a valid xsd:nonNegativeInteger"),
        ('ex:bolt ex:note "300"^^xsd:byte', "not a valid xsd:byte"),
        ('ex:bolt ex:note "5"^^ex:madeUp', "ex:madeUp occurs nowhere"),
        ('ex:bolt ex:note "P1Y"^^xsd:dayTimeDuration', "not a valid xsd:dayTimeDuration"),
        ('ex:bolt <http://schema.org/nmae> "Bolt"', "schema.org/name"),
        ("foo:bolt ex:city ex:Oslo", "prefix foo: has not been declared"),
        ("ex:bolt ex:city ex:Oslo .\nex:bolt ex:city", "line 2"),
        ("INSERT DATA { ex:bolt ex:city ex:Oslo }", "give only the triples"),
        (f"PREFIX ex: <{EX}>\nDROP ALL", "give only the triples"),
        ("GRAPH <urn:kgagent:history> { ex:bolt ex:city ex:Oslo }", "not valid"),
        ("ex:bolt ex:note <<( ex:a ex:b ex:c )>>", "Triple terms"),
        ("", "no triples"),
    ],
)
def test_a_wrong_addition_is_refused_with_the_fix(kg, turtle, expected):
    before = quads(kg)
    assert expected in said(add(turtle))
    assert quads(kg) == before


@pytest.mark.parametrize(
    "turtle",
    [
        'ex:bolt <http://schema.org/foundingDate> "1999"',
        "ex:bolt ex:note 123456789012345678901234567890",
        "ex:bolt ex:note 0.1234567890123456789012",
        'ex:bolt ex:note "--12-24"^^xsd:gMonthDay',
    ],
)
def test_an_unusual_but_legal_addition_is_taken(kg, turtle):
    assert said(add(turtle)) == '{"added":1}'


@pytest.mark.parametrize(
    ("named", "written", "is_taken"),
    [
        ("<https://example.net/Bolt_(firm)>", "<https://example.net/Bolt_(firm)>", True),
        ("(https://example.net/Bolt_Inc.),", "<https://example.net/Bolt_Inc.>", True),
        ("ex:outside!", "ex:outside", True),
        ("https://example.net/bolt.html", "<https://example.net/bolt>", False),
    ],
)
def test_an_outside_iri_is_allowed_if_the_goal_names_it(kg, named, written, is_taken):
    link = f"ex:bolt rdfs:seeAlso {written}"
    react.run(f"Link {named} to Bolt.", llm=script(add(link), "Done."), target_graph=DATA)
    assert holds(kg, link) == is_taken


def test_removing_an_unlabelled_blank_node_is_refused_with_the_fix(kg):
    load(kg, 'ex:bolt ex:note [ ex:note "x" ] .')
    assert "_:label" in said(remove('ex:bolt ex:note [ ex:note "x" ]'))
    assert "_:label" not in said(remove('ex:bolt ex:note "x"'))


def test_a_resource_is_created_under_the_base():
    with kgagent.open(base_iri=EX + "made/") as kg:
        suppliers(kg)
        turtle = (
            '```turtle\nnew:tromso a ex:City ; skos:prefLabel "Tromsø" . ex:bolt ex:city new:tromso .\n```'
        )
        assert len(json.loads(said(add(turtle)))["created"]) == 1
        assert holds(kg, f"ex:bolt ex:city <{EX}made/tromso>")
        assert "existed_before" in said(add("new:tromso a ex:City"))


def test_an_outside_iri_is_allowed_once_a_tool_gave_it_unprompted(kg):
    @capability
    def look_up(text: str):
        return {"asked": text, "page": "https://example.net/bolt"}

    assert "occurs nowhere" in said(add("ex:bolt rdfs:seeAlso <https://example.net/bolt>"))
    asked = call("look_up", text="https://example.net/made-up")
    assert "occurs nowhere" in said(asked, add("ex:bolt rdfs:seeAlso <https://example.net/made-up>"))
    assert "occurs nowhere" in said(asked, add("ex:bolt rdfs:seeAlso <https://example.net/b>"))
    assert said(asked, add("ex:bolt rdfs:seeAlso <https://example.net/bolt>")) == '{"added":1}'


def test_iris_in_graphs_that_the_run_cannot_read_are_unknown(kg):
    load(kg, "ex:secret a ex:City .", EX + "private")
    assert "occurs nowhere" in said(add("ex:bolt ex:city ex:secret"), source_graphs=[DATA])
    assert said(add("ex:bolt ex:city ex:secret")) == '{"added":1}'


def test_a_removal_names_what_it_cannot_find_and_removes_nothing(kg):
    load(kg, 'ex:acme ex:note "other" .', EX + "other")
    told = said(remove('ex:acme ex:note "old", "other", "none"'))
    assert (
        '"other" is in a graph that this run cannot change' in told and '"none" is not in the graph' in told
    )
    assert holds(kg, 'ex:acme ex:note "old"')


def test_a_blank_label_is_new_in_each_call_unless_the_store_gave_it(kg):
    run(add('ex:bolt ex:note _:b . _:b ex:note "one"'), add('ex:cog ex:note _:b . _:b ex:note "two"'))
    assert not holds(kg, '?b ex:note "one", "two"')
    (row,) = kg.query(f'SELECT ?b {{ GRAPH ?g {{ ?b <{EX}note> "one" }} FILTER(?g = <{DATA}>) }}')
    assert said(remove(f'{row["b"]} ex:note "one"')) == '{"removed":1}'


def test_removals_wait_for_approval_by_default():
    @capability
    def quiet(ctx):
        ctx.kg.remove(ex.acme, ex.staff, None)

    capability(id="gated", approval=True)(lambda ctx: quiet(ctx))
    with kgagent.open() as kg:
        suppliers(kg)
        waiting = run(remove('ex:acme ex:note "old"'))
        with pytest.raises(Refused, match="approval=True"):
            kgagent.invoke("quiet", target_graph=DATA)
        with pytest.raises(ApprovalNeeded) as asked:
            kgagent.invoke("gated", target_graph=DATA)
        assert holds(kg, 'ex:acme ex:note "old" ; ex:staff 12')
        for pending, its_run in ((waiting.pending[0], waiting.iri), (asked.value.iri, asked.value.run)):
            kg.approve(pending)
            kg.resume(its_run)
        assert not holds(kg, "ex:acme ex:note|ex:staff ?any")


def test_python_writes_any_terms_triples_and_graphs(kg):
    @capability
    def write(ctx):
        graph = rdflib.Graph().parse(data=f"<{EX}x> <{EX}address> [ <{EX}zip> '0150'@no ] .")
        ctx.kg.add(graph)
        ctx.kg.add(EX + "x", ex.size, rdflib.Literal("007", datatype=rdflib.XSD.int, normalize=False))
        ctx.kg.add((ex.x, ex.link, IRI(EX + "y")))
        ctx.kg.remove(ex.acme, ex.note, None)
        ctx.kg.add([(ex.acme, ex.note, "new")])

    before = quads(kg)
    done = kgagent.invoke("write", target_graph=DATA)
    assert holds(kg, "ex:x ex:address/ex:zip '0150'@no ; ex:size 7 ; ex:link ex:y . ex:acme ex:note 'new'")
    assert not holds(kg, "ex:acme ex:note 'old'")
    kg.undo(done.run)
    assert quads(kg) == before


@pytest.mark.parametrize("arguments", [(), (5,), (ex.a, ex.b), (ex.a, ex.b, None), (5, ex.b, 1), ([1, 2],)])
def test_python_is_told_what_is_not_a_triple(kg, arguments):
    capability(id="write")(lambda ctx: ctx.kg.add(*arguments))
    with pytest.raises(BadInput):
        kgagent.invoke("write", target_graph=DATA)


def test_only_the_attempt_that_succeeds_changes_the_graph(kg):
    attempts, release = [], threading.Event()

    @capability(idempotent=True)
    def flaky(ctx):
        attempts.append(1)
        ctx.kg.add(ex.bolt, ex.attempt, len(attempts))
        assert len(attempts) == 2

    @capability
    def failing(ctx):
        ctx.kg.add(ex.bolt, ex.attempt, "failed")
        raise OSError

    @capability(timeout=0.05)
    def slow(ctx):
        ctx.kg.add(ex.bolt, ex.attempt, "late")
        release.wait(5)

    kgagent.invoke("flaky", target_graph=DATA)
    for name, error in (("failing", CapabilityError), ("slow", TimedOut)):
        with pytest.raises(error):
            kgagent.invoke(name, target_graph=DATA)
    release.set()
    assert [quad.object for quad in quads(kg) if "attempt" in quad.predicate.value] == [ox.Literal(2)]


def test_writers_at_once_cannot_each_pass_a_shape_that_they_break_together(tmp_path):
    together, outcomes = threading.Barrier(4), []

    @capability
    def settle(ctx, city: int):
        ctx.kg.add([(ex.bolt, ex.city, ex[f"c{city}"]), (ex[f"c{city}"], rdflib.RDF.type, ex.City)])
        together.wait(10)

    def write(kg, city):
        try:
            outcomes.append(kgagent.invoke("settle", {"city": city}, target_graph=DATA, ctx=kg.context()).run)
        except Refused:
            outcomes.append(None)

    with kgagent.open(tmp_path) as holder, kgagent.open(tmp_path) as guest:
        suppliers(holder)
        threads = [threading.Thread(target=write, args=([holder, guest][n % 2], n)) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert outcomes.count(None) == 3
        assert count(holder, f"GRAPH <{DATA}> {{ <{EX}bolt> <{EX}city> ?city }}") == 1


def test_a_datatype_that_the_data_or_a_standard_has_is_allowed(kg):
    load(kg, 'ex:acme ex:weight "1"^^ex:kilograms .')
    values = '"5"^^ex:kilograms, "<b/>"^^rdf:HTML, "0"^^xsd:nonNegativeInteger, "x"@ar--rtl'
    assert said(add(f"ex:bolt ex:note {values}")) == '{"added":4}'


def test_standard_prefixes_are_supplied_unless_the_data_has_its_own(kg):
    load(kg, "@prefix org: <http://example.org/org/> . ex:acme org:unit 1 .")
    standard = "foaf:name 1 ; dc:title 1 ; dcterms:title 1 ; dcat:keyword 1 ; schema:name 1"
    assert said(add(f"ex:bolt {standard} ; org:unit 2")) == '{"added":6}'
    assert holds(kg, "ex:bolt <http://xmlns.com/foaf/0.1/name> 1 ; <http://example.org/org/unit> 2")


def test_threads_that_first_use_the_graph_at_once_keep_all_their_triples(kg, monkeypatch):
    together, view = threading.Barrier(2, timeout=20), kg.workspace.view

    @capability
    def write(ctx):
        with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
            patch.setattr(kg.workspace, "view", lambda run: [together.wait(), view(run)][1])
            list(pool.map(lambda who: ctx.kg.add(who, ex.note, "new"), (ex.acme, ex.bolt)))

    kgagent.invoke("write", target_graph=DATA)
    assert holds(kg, "ex:acme ex:note 'new' . ex:bolt ex:note 'new'")
