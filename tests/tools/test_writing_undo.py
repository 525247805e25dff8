import pyoxigraph as ox
import pytest
import rdflib
from hypothesis import given, settings
from hypothesis import strategies as st

import kgagent
from kgagent import IRI, Agent, capability
from kgagent.errors import BadInput, NotFound, Refused
from kgagent.history.queries import named_queries
from kgagent.tools.rows import to_python
from tests.support.scripts import call, count, script
from tests.support.writing import DATA, EX, add, holds, load, open_suppliers, quads, remove, run

ex = rdflib.Namespace(EX)
LINK = "ex:bolt ex:city ex:Oslo"

kg = pytest.fixture(open_suppliers, name="kg")


@pytest.fixture
def look_up():
    capability(id="look_up")(
        lambda name: {"text": "Founded in 2015 by 40.5 people.", "staff": 15, "city": EX + "Oslo"}
    )
    return call("look_up", name="bolt")


def test_why_leads_to_the_step_model_goal_principal_and_source(kg, look_up):
    kg.serve_goals(script(look_up, add(f"{LINK} ; ex:staff 15"), "Done."))
    goal = kg.submit("Enrich Bolt.", target_graph=DATA, principal="did:local:ann")
    done = kg.wait(goal, 10)
    (origin,) = kg.why("ex:bolt", "ex:staff", 15).origins
    assert (origin.change, origin.step, origin.tool) == ("added", f"{done.iri}/2/0", "kg.add")
    assert (origin.completion, origin.goal, origin.principal) == (f"{done.iri}/2", goal, "did:local:ann")
    assert origin.model and [source.tool for source in origin.sources] == ["look_up"]
    assert "look_up" in str(kg.why(ex.bolt, ex.city, "ex:Oslo"))

    query = named_queries()["why"].query(subject=EX + "bolt", predicate=EX + "staff", object="15")
    (row,) = to_python(kg.store.query(query))
    assert (row["step"], row["model"], row["goal"]) == (origin.step, origin.model, goal)
    assert (row["user"], row["foundIn"]) == ("did:local:ann", origin.sources[0].step)


@pytest.mark.parametrize(("staff", "is_found"), [(2015, True), (201, False), (40, False), (5, False)])
def test_why_says_when_no_tool_result_held_the_whole_value(kg, look_up, staff, is_found):
    run(look_up, add(f"ex:bolt ex:staff {staff}"))
    assert ("no tool result held it" not in str(kg.why("ex:bolt", "ex:staff", str(staff)))) == is_found


def test_a_value_that_the_model_put_in_its_own_query_has_no_source(kg):
    run(call("kg.query", query='SELECT ("made up" AS ?x) {}'), add('ex:bolt ex:note "made up"@en'))
    assert kg.why("ex:bolt", "ex:note", "made up").origins[0].sources == ()


def test_a_capability_is_a_source_of_what_it_found_but_not_of_what_it_was_given(kg):
    @capability
    def annotate(ctx, note: str):
        ctx.kg.add([(ex.bolt, ex.note, note), (ex.bolt, ex.note, "found")])
        return [note, "found"]

    run(call("annotate", note="given"))
    assert [len(kg.why(ex.bolt, ex.note, note).origins[0].sources) for note in ("given", "found")] == [0, 1]


def test_why_says_when_no_run_added_a_triple(kg):
    run(add("ex:acme ex:city ex:Oslo"))
    assert "No run added it." in str(kg.why("ex:acme", "ex:city", "ex:Oslo"))
    assert kg.why("ex:acme", "a", "ex:Supplier").graphs == (DATA,)
    assert "is in no graph" in str(kg.why("ex:acme", "ex:note", "never"))


def test_undo_takes_back_a_failed_run_with_its_children_and_is_recorded(kg):
    before = quads(kg)
    helper = Agent(name="helper", llm=script(add(LINK), "Done."))

    def fail(messages):
        raise RuntimeError

    task = call("agent.helper", task="Link Bolt.")
    failed = run(task, remove('ex:acme ex:note "old"'), fail, tools=[helper.as_tool(), "kg.remove"])
    changed = quads(kg)
    assert failed.stopped == "error" and len(changed ^ before) == 2

    planned = kg.undo(failed.iri, dry_run=True)
    assert quads(kg) == changed and planned.iri is None and count(kg, "?undo a trails:Undo") == 0
    done = kg.undo(failed.iri, principal="did:local:bo")
    assert quads(kg) == before and (done.removed, done.restored) == (planned.removed, planned.restored)
    record = "?undo a trails:Undo ; trails:undoes ?run ; prov:wasAssociatedWith <did:local:bo>"
    assert count(kg, record, run=IRI(failed.iri)) == 1
    assert kg.why(*LINK.split()).origins[0].undone_by == done.iri
    assert kg.undo(failed.iri).iri is None


def test_a_triple_stays_while_it_was_there_before_or_another_run_asserts_it(kg):
    first, second = run(add(f"{LINK} . ex:acme ex:staff 12")), run(add(LINK))
    reasons = sorted(reason for _, reason in kg.undo(first.iri).kept)
    assert second.iri in reasons[0] and reasons[1] == "it was there before"
    assert holds(kg, LINK)
    kg.undo(second.iri)
    assert not holds(kg, LINK) and holds(kg, "ex:acme ex:staff 12")


def test_a_triple_that_the_user_has_since_asserted_stays(kg):
    done = run(add(LINK))
    kg.update(f"PREFIX ex: <{EX}> INSERT DATA {{ GRAPH <{DATA}> {{ {LINK} }} }}")
    assert "outside any run" in kg.undo(done.iri).kept[0][1]
    assert holds(kg, LINK)


def test_a_triple_that_the_user_put_back_by_a_pattern_stays_whatever_is_undone(kg):
    added, removed = run(add(LINK)), run(remove(LINK))
    kg.update(f"PREFIX ex: <{EX}> INSERT {{ GRAPH <{DATA}> {{ {LINK} }} }} WHERE {{}}")
    kg.undo(removed.iri)
    kg.undo(added.iri)
    assert holds(kg, LINK)


def test_undo_reports_links_left_dangling(kg):
    made = run(add("new:town a ex:City . ex:cog ex:city new:town"))
    run(add("ex:bolt ex:city new:town"))
    assert [link.subject.value for link in kg.undo(made.iri).dangling] == [EX + "bolt"]
    assert count(kg, "?undo trails:dangling <urn:kgagent:new:town>") == 1


def test_undo_refuses_a_live_run_and_unknown_names(kg):
    capability(id="gated", approval=True)(lambda: None)
    waiting = run(add(LINK), call("gated"))
    with pytest.raises(Refused, match="still Waiting"):
        kg.undo(waiting.iri)
    for error, options in ((NotFound, {"runs": "nope"}), (NotFound, {"batch": "urn:none"}), (BadInput, {})):
        with pytest.raises(error):
            kg.undo(**options)
    assert holds(kg, LINK)


STEPS = st.lists(st.dictionaries(st.integers(0, 2), st.booleans(), min_size=1), min_size=1, max_size=5)


@settings(max_examples=20)
@given(st.sets(st.integers(0, 2)), STEPS, st.data())
def test_undoing_in_any_order_leaves_what_the_other_runs_made(original, steps, data):
    @capability
    def change(ctx, number: int):
        for value, adds in steps[number].items():
            (ctx.kg.add if adds else ctx.kg.remove)(ex.s, ex.p, value)

    def values():
        return {int(quad.object.value) for quad in quads(kg)}

    def undo_one():
        kg.undo(live.pop(data.draw(st.integers(0, len(live) - 1)))[0])
        wanted = dict.fromkeys(original, True)
        for _, effect in live:
            wanted |= effect
        assert values() == {value for value, is_there in wanted.items() if is_there}

    with kgagent.open(approve_removals=False) as kg:
        load(kg, "".join(f"ex:s ex:p {value} ." for value in original))
        live = []
        for number, step in enumerate(steps):
            effect = {value: adds for value, adds in step.items() if adds or value in values()}
            live.append((kgagent.invoke("change", {"number": number}, target_graph=DATA).run, effect))
            if data.draw(st.integers(0, 3)) == 3:
                undo_one()
        while live:
            undo_one()
        assert values() == original


@pytest.mark.parametrize("format", ["trig", "jsonld"])
def test_an_exported_run_loads_elsewhere_with_its_provenance_and_starts_nothing(kg, look_up, format):
    kg.serve_goals(script(look_up, add(f"{LINK} ; ex:note [ ex:staff 15 ]"), "Done."))
    goal = kg.submit("Enrich Bolt.", target_graph=DATA)
    kg.wait(goal, 10)
    text = kg.export(goal, format=format)
    with kgagent.open() as other:
        other.load(data=text, format=format)
        assert holds(other, f"{LINK} ; ex:note/ex:staff 15") and not holds(other, "ex:acme ?p ?o")
        trace = f"""GRAPH <{DATA}> {{ ?s ?p ?o }} GRAPH <urn:kgagent:provenance> {{
            ?it rdf:subject ?s ; rdf:object ?o ; prov:wasGeneratedBy ?call .
            ?it trails:completion/trails:model ?model .
            ?call trails:capability/trails:id "kg.add" ; trails:run/trails:goalText "Enrich Bolt." }}"""
        assert count(other, trace) == 3
        assert count(other, "GRAPH <urn:kgagent:history> { ?run a trails:Run }") == 0
        assert count(other, "GRAPH <urn:kgagent:provenance> { ?it a trails:Capability }") == 0


def test_the_whole_dataset_is_exported_with_the_history_only_on_request(kg):
    run(add(LINK))
    for history in (False, True):
        graphs = {quad.graph_name.value for quad in ox.parse(kg.export(history=history), ox.RdfFormat.TRIG)}
        assert graphs == {DATA, EX + "shapes", *["urn:kgagent:history"] * history}


@pytest.mark.parametrize("graph", [DATA, "urn:kgagent:trails#DefaultGraph"])
@pytest.mark.parametrize("predicate", ["ex:note", "?p"])
def test_a_triple_deleted_and_put_back_by_patterns_is_the_users(kg, graph, predicate):
    done = run(add("ex:bolt ex:note 1 . ex:cog ex:note 2"), target_graph=graph)
    within = f"GRAPH <{DATA}> {{ %s }}" if graph == DATA else "%s"
    kg.update(f"PREFIX ex: <{EX}> DELETE WHERE {{ {within % f'ex:bolt {predicate} 1'} }}")
    kg.update(f"PREFIX ex: <{EX}> INSERT {{ {within % 'ex:bolt ex:note 1'} }} WHERE {{}}")
    assert len(kg.undo(done.iri).removed) == 1
    assert kg.query(f"PREFIX ex: <{EX}> ASK {{ {within % 'ex:bolt ex:note 1'} }}")


def test_a_pattern_update_leaves_a_triple_that_runs_added_and_removed_to_them(kg):
    run(add("ex:bolt ex:note 1"))
    removing = run(remove("ex:bolt ex:note 1"))
    kg.update(f"PREFIX ex: <{EX}> DELETE WHERE {{ GRAPH ?g {{ ex:acme ex:note ?o }} }}")
    kg.undo(removing.iri)
    assert holds(kg, "ex:bolt ex:note 1")
