"""Capabilities declared as queries. The store is real; the model is scripted."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgagent
from kgagent.agent.planners import react
from kgagent.errors import BadInput, CapabilityError, KGAgentError
from kgagent.llm import LLMClient
from kgagent.store.local import LocalStore

EXAMPLES = Path(__file__).parents[2] / "capabilities"
HEAD = """@prefix ex: <urn:ex:> . @prefix trails: <urn:kgagent:trails#> .
@prefix sh: <http://www.w3.org/ns/shacl#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
"""
BOOKS = """ex:Novel rdfs:subClassOf ex:Book . ex:ursula a ex:Person .
ex:earthsea a ex:Novel ; ex:author "Le Guin" ; ex:by ex:ursula ; ex:year 1968 .
ex:lathe a ex:Novel ; ex:author "Le Guin" ; ex:year 1971 ; ex:after ex:earthsea . ex:odd a ex:Book ."""
BY_AUTHOR = "SELECT ?book { ?book ex:author ?author } ORDER BY ?book"
AUTHOR = "sh:parameter [ sh:path ex:author ] ;"


def declaration(query=BY_AUTHOR, more=AUTHOR, id="books.find", iri="ex:find"):
    said = f'a trails:Capability ; trails:id "{id}" ; trails:description "Books."'
    return f"{iri} {said} ; {more} trails:query {json.dumps(query)} ."


def declare(kg, *args, **options):
    kg.update(f"PREFIX ex: <urn:ex:> INSERT DATA {{ {declaration(*args, **options)} }}")


def call(id="books.find", target_graph=None, **arguments):
    return kgagent.invoke(id, arguments, target_graph=target_graph).result


def problems(kg):
    rows = kg.query("SELECT * { ?problem trails:problemWith ?what ; trails:error ?error }")
    return {row["what"]: row["error"] for row in rows}


def echo(kg, parameter):
    declare(kg, "SELECT ?x (DATATYPE(?x) AS ?type) {}", f"sh:parameter [ sh:path ex:x ; {parameter} ] ;")


@pytest.fixture
def books(kg):
    kg.load(data=HEAD + BOOKS)
    return kg


def test_an_inserted_capability_is_offered_to_the_next_run_and_records_what_it_touched(books):
    declare(books)
    llm = LLMClient.mock([{"action": "books.find", "action_input": {"author": "Le Guin"}}, "Two."])
    result = react.run("Which?", llm=llm)
    rows = [{"book": "urn:ex:earthsea"}, {"book": "urn:ex:lathe"}]
    assert json.loads(result.steps[0].observation) == {"rows": rows}
    assert books.query("ASK { ?call trails:capability/trails:id 'books.find' ; prov:used <urn:ex:lathe> }")


def test_a_change_gives_a_new_version_and_a_deletion_withdraws_it(books):
    versions = "SELECT ?c { GRAPH <urn:kgagent:history> { ?c trails:id 'books.find' } }"
    declare(books)
    assert len(books.query(versions)) == 1
    books.update("INSERT DATA { <urn:ex:find> trails:maxRows 1 }")
    assert call(author="Le Guin") == {"rows": [{"book": "urn:ex:earthsea"}], "truncated": True}
    books.update("INSERT { ?p sh:defaultValue 'Le Guin' } WHERE { ?c sh:parameter ?p }")
    assert call()["rows"] and len(books.query(versions)) == 3
    books.update("DELETE DATA { <urn:ex:find> a trails:Capability }")
    with pytest.raises(BadInput, match="no capability"):
        call()
    assert not books.query("ASK { ?record a trails:Declaration }")


def test_the_store_is_not_asked_again_until_a_declaration_changes(books, monkeypatch):
    declare(books)
    declared = books.workspace.declared
    before = declared.capabilities()
    books.update("INSERT DATA { <urn:ex:new> a <urn:ex:Book> . <urn:ex:find> rdfs:label 'Find' }")
    books.update("INSERT { ?book a <urn:ex:Thing> } WHERE { ?book a <urn:ex:Book> }")
    with monkeypatch.context() as patch:  # closing the store asks it
        patch.setattr(LocalStore, "query", None)
        assert declared.capabilities() is before


def test_any_text_is_bound_as_one_value(books):
    echo(books, "")

    @given(st.text(st.sampled_from("a\"'\\{}<>#?$ .\n\u0022é")) | st.just('" } UNION { ?book ?p ?o } #'))
    def check(text):
        assert [row["x"] for row in call(x=text)["rows"]] == [text]

    check()


@pytest.mark.parametrize(
    ("parameter", "value", "bound", "datatype"),
    [
        ("sh:datatype xsd:integer", 3.0, 3, "integer"),
        ("sh:datatype xsd:decimal", 1e-7, 1e-7, "decimal"),
        ("sh:datatype xsd:boolean", False, False, "boolean"),
        ("sh:datatype xsd:date", "2020-02-29", "2020-02-29", "date"),
        ("sh:datatype xsd:gYear", "1968", "1968", "gYear"),
        ("sh:nodeKind sh:IRI", "ex:lathe", "urn:ex:lathe", None),
        ("sh:class ex:Book", "<urn:ex:lathe>", "urn:ex:lathe", None),
        ("sh:in ('a'@en 'b'@de)", "b", "b", "langString"),
        ("sh:defaultValue '2020-01-01'^^xsd:date ; sh:datatype xsd:date", None, "2020-01-01", "date"),
        ("sh:optional true", None, None, None),
        ("sh:minCount 0 ; sh:maxCount 1", None, None, None),
        ("sh:minCount 1 ; sh:maxCount 1", "a", "a", "string"),
    ],
)
def test_an_argument_becomes_the_declared_kind_of_term(books, parameter, value, bound, datatype):
    echo(books, parameter)
    (row,) = call(x=value)["rows"]
    assert (row["x"], row["type"] and row["type"].rpartition("#")[2]) == (bound, datatype)


@pytest.mark.parametrize(
    ("parameter", "arguments", "message"),
    [
        ("", {}, "'x' is a required"),
        ("", {"x": "a", "y": 1}, "'y' was unexpected"),
        ("sh:datatype xsd:integer", {"x": "3"}, "not of type 'integer'"),
        ("sh:datatype xsd:integer ; sh:maxInclusive 5", {"x": 6}, "maximum of 5"),
        ("sh:datatype xsd:date", {"x": "2021-02-29"}, "not an ISO 8601 date"),
        ("sh:pattern '^[A-Z]+$'", {"x": "de"}, "does not match"),
        ("sh:in (1 2)", {"x": 3}, "not one of"),
        ("sh:nodeKind sh:IRI", {"x": "urn:a> } <urn:b"}, "not a full IRI"),
        ("sh:class ex:Book", {"x": "ex:ursula"}, "as a <urn:ex:Book>"),
    ],
)
def test_a_wrong_argument_is_refused_with_the_reason(books, parameter, arguments, message):
    echo(books, parameter)
    with pytest.raises(BadInput, match=message):
        call(**arguments)


def test_a_query_sees_only_the_source_graphs_of_its_run(kg):
    for name in "ab":
        kg.load(data=HEAD + f"ex:{name} ex:author 'A' .", graph=f"urn:graph:{name}")
    declare(kg, "SELECT DISTINCT ?s { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } }", "")
    llm = LLMClient.mock([{"action": "books.find", "action_input": {}}, "One."])
    result = react.run("Which?", llm=llm, source_graphs=["urn:graph:b"])
    assert json.loads(result.steps[0].observation) == {"rows": [{"s": "urn:ex:b"}]}


WRITER = "CONSTRUCT { ?book ex:writer ?author } WHERE { ?book ex:author ?author }"
COPY = WRITER.replace("ex:writer", "rdfs:comment")


def test_a_construct_returns_its_triples_and_changes_nothing(books):
    declare(books, WRITER)
    assert '<urn:ex:lathe> <urn:ex:writer> "Le Guin"' in call(author="Le Guin")["turtle"]
    assert not books.query("ASK { ?s <urn:ex:writer> ?o }")


def test_a_writing_construct_needs_a_target_and_adds_there_with_provenance(books):
    declare(books, COPY, AUTHOR + "trails:writes true ;")
    assert books.workspace.capabilities()["books.find"].offered == "with_target"
    with pytest.raises(KGAgentError, match="target"):
        call(author="Le Guin")
    assert call(author="Nobody", target_graph="urn:out") == {"added": 0}
    assert call(author="Le Guin", target_graph="urn:out") == {"added": 2}
    assert len(books.query("SELECT * { GRAPH <urn:out> { ?s rdfs:comment 'Le Guin' } }")) == 2
    assert books.query("ASK { ?s rdf:subject <urn:ex:lathe> ; prov:wasGeneratedBy/trails:capability ?c }")


def test_a_writing_construct_cannot_make_a_goal(books):
    query = "CONSTRUCT { ex:new a trails:Goal ; trails:goalText ?author } WHERE {}"
    declare(books, query, AUTHOR + "trails:writes true ;")
    with pytest.raises(KGAgentError, match="for people to write"):
        call(author="Spend.", target_graph="urn:out")
    assert not books.query("ASK { GRAPH <urn:out> { ?s ?p ?o } }")


def test_a_writing_construct_past_its_cap_adds_nothing(books):
    declare(books, COPY, AUTHOR + "trails:writes true ; trails:maxRows 1 ;")
    with pytest.raises(CapabilityError, match="added none"):
        call(author="Le Guin", target_graph="urn:out")
    assert not books.query("ASK { GRAPH <urn:out> { ?s ?p ?o } }")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "SELECT ?book { ?book ex:author }", "more": ""}, "Syntax error at line 1"),
        ({"query": "DROP ALL", "more": ""}, "starts an update"),
        ({"query": "ASK { ?s no:p ?author }"}, "prefix no:"),
        ({"query": "ASK {}"}, "?author, which the text does not use"),
        ({"query": "ASK { SERVICE <http://127.0.0.1:1/> { ?s ?p ?author } }"}, "allow_hosts"),
        ({"more": AUTHOR + "trails:writes true ;"}, "Only a CONSTRUCT"),
        ({"more": AUTHOR + "trails:maxRow 3 ;"}, "did you mean trails:maxRows?"),
        ({"more": AUTHOR + AUTHOR}, "same name"),
        ({"more": "sh:parameter 'author' ;"}, "needs an sh:path"),
        ({"more": "sh:parameter [ sh:path ex:author ; sh:node ex:Shape ] ;"}, "cannot have sh:node"),
        ({"more": "sh:parameter [ sh:path ex:author ; sh:in ex:Authors ] ;"}, "takes a list"),
        ({"more": "sh:parameter [ sh:path ex:author ; sh:pattern '(' ] ;"}, "not a regular expression"),
        ({"id": "kg.query"}, "namespace that kgagent keeps"),
        ({"id": "two words"}, "cannot be a capability's id"),
    ],
)
def test_a_broken_declaration_is_visible_with_its_reason_and_harms_no_other(books, options, message):
    declare(books)
    declare(books, **{"id": "other", **options}, iri="ex:broken")
    assert message in problems(books)["urn:ex:broken"]
    assert call(author="Le Guin")["rows"] and "other" not in books.workspace.capabilities()
    books.update("DELETE WHERE { <urn:ex:broken> ?p ?o }")
    assert problems(books) == {}


def test_python_keeps_its_id_whichever_came_first(books):
    declare(books)
    kgagent.capability(id="books.find")(lambda author: "Python's")
    assert call(author="Le Guin") == "Python's"
    assert "A Python capability has the id" in problems(books)["urn:ex:find"]


def test_two_declarations_of_one_id_are_both_refused(books):
    declare(books)
    declare(books, iri="ex:rival")
    assert "books.find" not in books.workspace.capabilities()
    assert problems(books).keys() == {"urn:ex:find", "urn:ex:rival"}


def test_a_declaration_that_lacked_a_prefix_works_once_the_data_declares_it(kg):
    kg.update(f"INSERT DATA {{ {declaration(more='', iri='<urn:c>')} }}")
    assert "prefix ex:" in problems(kg)["urn:c"]
    kg.load(data=HEAD + BOOKS)
    assert problems(kg) == {} and len(call()["rows"]) == 2


def test_each_file_keeps_its_own_prefixes_and_its_id(tmp_path):
    for name in "ab":
        text = declaration("SELECT (ex:it AS ?it) {}", "", id=name)
        (tmp_path / f"{name}.ttl").write_text(HEAD.replace("urn:ex:", f"urn:{name}:") + text)
    with kgagent.open(capabilities=tmp_path) as kg:
        declare(kg, id="a")
        assert [call(name)["rows"] for name in "ab"] == [[{"it": "urn:a:it"}], [{"it": "urn:b:it"}]]
        assert list(problems(kg)) == ["urn:ex:find"]


def test_a_broken_file_stops_the_start(tmp_path):
    (tmp_path / "bad.ttl").write_text(HEAD + declaration("SELECT {"))
    message = "books.find in the capabilities folder is wrong: Syntax error"
    with kgagent.open(capabilities=tmp_path) as kg, pytest.raises(BadInput, match=message):
        kg.serve_goals(LLMClient.mock("Done."))


def test_a_folder_keeps_a_declarations_prefixes_and_shares_it_at_once(tmp_path):
    with kgagent.open(tmp_path) as holder:
        holder.update("PREFIX ex: <urn:first:> INSERT DATA { ex:a ex:b 1 }")
        with kgagent.open(tmp_path) as guest:
            declare(guest, "SELECT (ex:it AS ?it) {}", "")
            version = guest.workspace.capabilities()["books.find"].version
    with kgagent.open(tmp_path) as kg:
        assert call() == {"rows": [{"it": "urn:ex:it"}]}
        assert kg.workspace.capabilities()["books.find"].version == version


def test_the_shipped_examples_work(books):
    for path in EXAMPLES.glob("[!_]*.ttl"):
        books.load(path)
    missing = call("graph.missing", property="ex:by", **{"class": "ex:Book"})
    assert [row["resource"] for row in missing["rows"]] == ["urn:ex:lathe", "urn:ex:odd"]
    assert call("graph.values", property="ex:author", least=2) == {"rows": [{"value": "Le Guin", "count": 2}]}
    assert call("graph.values", property="ex:year", least=2) == {"rows": []}
    assert call("graph.is_a", resource="ex:lathe", **{"class": "ex:Book"}) is True
    links = call("graph.links", first="ex:lathe", second="ex:ursula")["turtle"]
    assert links.count("<urn:ex:earthsea>") == 2
    call("graph.infer_types", resource="ex:lathe", target_graph="urn:out")
    assert books.query("ASK { GRAPH <urn:out> { <urn:ex:lathe> a <urn:ex:Book> } }")
    assert list(problems(books)) == ["urn:kgagent:example:wikidata"]
    assert "allow_hosts" in problems(books)["urn:kgagent:example:wikidata"]
