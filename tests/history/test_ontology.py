import ast
import re
from pathlib import Path

import pyshacl
import pytest
from prov import model as prov
from rdflib import OWL, PROV, RDF, RDFS, SH, BNode, Graph, Literal, Namespace, URIRef

import kgagent
from kgagent import shipped
from kgagent.history import proposals, runs
from kgagent.history.catalogue import HISTORY_TERMS
from kgagent.history.records import Status
from kgagent.runtime.goals import PROPERTIES
from kgagent.vocabulary import HISTORY, PREFIXES, TRAILS
from tests.support.histories import BOOK, record_every_path

T = Namespace(TRAILS)
ONTOLOGY = Graph().parse(shipped.ONTOLOGY)
SHAPES = Graph().parse(shipped.SHAPES)
TERMS = set(ONTOLOGY.subjects()) - {URIRef("urn:kgagent:trails")}
DECLARED = {term.removeprefix(TRAILS) for term in TERMS}
PROLOGUE = "".join(f"@prefix {prefix}: <{iri}> .\n" for prefix, iri in PREFIXES.items())


class Recorded:
    def __init__(self):
        with kgagent.open() as kg:
            self.runs = {name: URIRef(iri) for name, iri in record_every_path(kg).items()}
            self.history = kg.query(f"CONSTRUCT {{ ?s ?p ?o }} {{ GRAPH <{HISTORY}> {{ ?s ?p ?o }} }}")
            everything = kg.query("CONSTRUCT { ?s ?p ?o } { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }")
            self.data = everything - self.history
            self.export = kg.query(EXPORT, run=self.runs["react"])


EXPORT = re.search(
    r"```sparql\n(CONSTRUCT.*?)```", (Path(__file__).parents[2] / "docs/ontology.md").read_text(), re.DOTALL
)[1].replace("<urn:kgagent:run:ID>", "?run")


@pytest.fixture(scope="module")
def recorded():
    return Recorded()


def violations(graph):
    """The resource and the property of each, and the report as text."""
    _, report, text = pyshacl.validate(graph, shacl_graph=SHAPES)
    results = report.objects(None, SH.result)
    return {(report.value(one, SH.focusNode), report.value(one, SH.resultPath)) for one in results}, text


def test_the_recorded_paths_end_as_intended(recorded):
    ends = {name: recorded.history.value(run, T.status) for name, run in recorded.runs.items()}
    stops = {term.removeprefix(TRAILS) for term in ONTOLOGY.subjects(RDF.type, T.Termination)}
    assert {name: end for name, end in ends.items() if end != T.Succeeded} == {
        **dict.fromkeys(stops, T.Stopped),
        **dict.fromkeys(("rejected request", "wrong goal"), T.Failed),
        **dict.fromkeys(("cancelled", "cancelled goal"), T.Cancelled),
        "waiting": T.Waiting,
        "paused goal": T.Queued,
    }
    for name in stops:
        assert recorded.history.value(recorded.runs[name], T.wasTerminatedBy) == T[name]


def test_the_recorded_paths_give_each_shape_something_to_check(recorded):
    graph = recorded.history + recorded.data
    assert all((None, RDF.type, kind) in graph for kind in SHAPES.objects(None, SH.targetClass))
    assert all(
        (None, one, None) in graph for one in SHAPES.objects(None, SH.targetSubjectsOf | SH.targetObjectsOf)
    )


def test_recorded_histories_conform(recorded):
    found, text = violations(recorded.history)
    assert not found, text


def test_goals_that_ran_conform(recorded):
    assert len(set(recorded.data.subjects(RDF.type, T.Goal))) == 7
    found, text = violations(recorded.data)
    assert not found, text


def test_a_broken_history_does_not_conform(recorded):
    run = recorded.runs["react"]
    ask, call, answer = (run + key for key in ("/1", "/1/0", "/2"))
    graph = Graph() + recorded.export
    assert not violations(graph)[0]
    graph.add((run, T.status, T.Failed))
    graph.remove((run, T.answer, None))
    graph.remove((ask, T.model, None))
    graph.set((ask, T.costUsd, Literal("free")))
    graph.add((call, T.error, Literal("It has an output too.")))
    graph.set((answer, T.run, URIRef("urn:ex:nothing")))
    graph.set(
        (answer, PROV.startedAtTime, Literal("2999-01-01T00:00:00Z", datatype=PREFIXES["xsd"] + "dateTime"))
    )
    assert violations(graph)[0] == {
        *((run, T.status), (run, None), (ask, T.model), (ask, T.costUsd), (call, None)),
        *((answer, T.run), (answer, PROV.startedAtTime)),
    }


def test_each_wrong_goal_is_reported():
    wrong = [
        'trails:tool "a.b"',
        'trails:goalText "one", "two"',
        'trails:goalText " "',
        'trails:goalText "x" ; trails:maxSteps -1',
        'trails:goalText "x" ; trails:maxCostUsd "cheap"',
        'trails:goalText "x" ; trails:about "a literal"',
        'trails:goalText "x" ; trails:after <urn:ex:no-goal>',
        f'trails:goalText "x" ; trails:targetGraph <{HISTORY}>',
    ]
    goals = "".join(f"<urn:goal:{n}> a trails:Goal ; {text} ." for n, text in enumerate(wrong))
    plans = """<urn:goal:empty> a trails:Goal ; trails:plan <urn:plan:empty> .
               <urn:goal:idle> a trails:Goal ; trails:plan [ trails:step <urn:step:idle> ] ."""
    found, _ = violations(Graph().parse(data=PROLOGUE + goals + plans))
    expected = {f"urn:goal:{n}" for n in range(len(wrong))} | {"urn:plan:empty", "urn:step:idle"}
    assert {str(focus) for focus, _ in found} == expected


def test_the_goal_shape_covers_the_properties_that_a_goal_may_have():
    shapes = SHAPES.objects(URIRef("urn:kgagent:shapes#Goal"), SH.property)
    assert trails_names(SHAPES.value(shape, SH.path) for shape in shapes) == set(PROPERTIES)


def trails_names(terms):
    return {
        term.removeprefix(TRAILS) for term in terms if isinstance(term, URIRef) and term.startswith(TRAILS)
    }


def test_recorded_histories_and_the_shapes_use_only_declared_terms(recorded):
    for graph in (recorded.history, SHAPES):
        assert trails_names(term for triple in graph for term in triple) - DECLARED == set()


#: The functions whose keywords, and those whose text arguments, are local names of the vocabulary.
BY_KEYWORD = {"describe", "quads", "_say", "_set"}
BY_TEXT = {
    "term",
    "unset",
    "single",
    "declared",
    "resources_at",
    "iri_at",
    "count_at",
    "terms",
    "all",
    "is_a",
    "stop",
    "exhausted",
}
IN_TEXT = re.compile(r"\btrails[:#]([A-Za-z]\w*)")


def names_in_python(source):
    names = set(IN_TEXT.findall(source)) | set(re.findall(r'TRAILS \+ "(\w+)"', source))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            function = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            if function in BY_KEYWORD:
                names |= {keyword.arg for keyword in node.keywords if keyword.arg}
            elif function in BY_TEXT:
                names |= {arg.value for arg in node.args if isinstance(getattr(arg, "value", None), str)}
    return {name for name in names if name != "a" and name.partition("_")[0] not in PREFIXES}


def test_the_scan_of_the_source_sees_each_way_to_name_a_term():
    source = (
        'describe(s, a=term("One"), two=2, prov_used=x); run.stop("Three"); TRAILS + "four"; "trails:five"'
    )
    assert names_in_python(source) == {"One", "two", "Three", "four", "five"}


def test_the_source_and_the_queries_name_only_declared_terms():
    package = Path(kgagent.__file__).parent
    used = {path: names_in_python(path.read_text()) for path in package.rglob("*.py")}
    for path in (*shipped.QUERIES.glob("*.rq"), *package.rglob("*.rq")):
        used[path] = set(IN_TEXT.findall(path.read_text()))
    used["tables"] = {
        *Status,
        *(value for name, value in vars(proposals).items() if name.isupper() and type(value) is str),
        *runs.LIMITS,
        *PROPERTIES,
        *(iri.removeprefix(TRAILS) for iri in HISTORY_TERMS),
    }
    assert {str(where): names - DECLARED for where, names in used.items() if names - DECLARED} == {}


def test_every_term_has_a_type_a_label_and_a_comment():
    wanted = (RDF.type, RDFS.label, RDFS.comment)
    assert [
        (term, one) for term in TERMS for one in wanted if len(list(ONTOLOGY.objects(term, one))) != 1
    ] == []


def test_the_ontology_can_be_replaced_in_a_history_and_overlaps_no_other():
    assert all(term.startswith(TRAILS) for term in TERMS)
    assert not any(isinstance(term, BNode) for term in ONTOLOGY.all_nodes())
    assert (None, OWL.versionInfo, None) not in ONTOLOGY


def test_domains_ranges_and_superclasses_hold_in_what_was_recorded(recorded):
    graph = recorded.history + recorded.data

    def classes(node):
        return {above for kind in graph.objects(node, RDF.type) for above in supers(kind)}

    def supers(kind):
        return set(ONTOLOGY.transitive_objects(kind, RDFS.subClassOf))

    for predicate, domain in ONTOLOGY.subject_objects(RDFS.domain):
        for subject in recorded.history.subjects(predicate):
            assert domain in classes(subject), (subject, predicate)
    for predicate, kind in ONTOLOGY.subject_objects(RDFS.range):
        for value in recorded.history.objects(None, predicate):
            is_literal = isinstance(value, Literal)
            found = {value.datatype or URIRef(PREFIXES["xsd"] + "string")} if is_literal else classes(value)
            assert kind in found, (predicate, value)
    for subject, kind in recorded.history.subject_objects(RDF.type):  # so that PROV clients need no reasoner
        stated = set(recorded.history.objects(subject, RDF.type))
        assert {above for above in supers(kind) if above.startswith(str(PROV))} <= stated, subject


@pytest.mark.filterwarnings("ignore:Dataset.default_context")
def test_the_prov_package_reads_an_exported_run(recorded):
    run = str(recorded.runs["react"])
    turtle = recorded.export.serialize(format="turtle")
    document = prov.ProvDocument.deserialize(content=turtle, format="rdf", rdf_format="turtle")

    def relations(kind):
        return {tuple(end.uri for end in record.args[:2]) for record in document.get_records(kind)}

    activities = {one.identifier.uri: one for one in document.get_records(prov.ProvActivity)}
    assert set(activities) == {run, f"{run}/1", f"{run}/1/0", f"{run}/2"}
    assert all(one.get_startTime() <= one.get_endTime() for one in activities.values())
    assert [one.identifier.uri for one in document.get_records(prov.ProvAgent)] == [
        "urn:kgagent:principal:ann"
    ]
    assert relations(prov.ProvAssociation) == {(run, "urn:kgagent:principal:ann")}
    assert relations(prov.ProvCommunication) == {(f"{run}/1/0", f"{run}/1"), (f"{run}/2", f"{run}/1/0")}
    assert relations(prov.ProvUsage) == {(f"{run}/1/0", BOOK)}
