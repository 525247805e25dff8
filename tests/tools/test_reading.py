import json
import os
import re
from pathlib import Path

import pyoxigraph as ox
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgagent
from benchmarks import ck25
from kgagent import IRI
from kgagent.agent.planners import react
from kgagent.errors import BadInput, Refused, TimedOut
from kgagent.llm import LLMClient
from kgagent.tools import schema
from kgagent.tools.prefixes import Prefixes
from tests.support.reading import EX, LIBRARY, asks, call


@pytest.fixture
def library(kg):
    kg.load(data=LIBRARY)
    return kg


def query(text, **options):
    return call("kg.query", query=text, **options)


def used(kg, envelope):
    return {row["x"] for row in kg.query("SELECT ?x { ?call prov:used ?x }", call=IRI(envelope.iri))}


def test_the_query_tool_refuses_an_update(library):
    with pytest.raises(Refused, match="only reads"):
        query("DROP ALL")
    assert query("ASK { ex:b1 ex:author ex:ursula }") == {"answer": True}


def test_the_datas_prefixes_are_supplied_and_an_unknown_one_is_named(library):
    assert query("SELECT ?who { ex:b1 ex:author ?who }") == {
        "rows": [{"who": "ex:ursula"}],
        "prefixes": {"ex": EX},
    }
    with pytest.raises(BadInput, match="prefix dbo: is not declared"):
        query("SELECT * { ?s dbo:author ?o }")
    with pytest.raises(BadInput, match="prefix dbo: is not declared"):
        call("kg.describe", iri="dbo:Book")
    with pytest.raises(BadInput, match="line 2"):
        query("SELECT * {\n?s ex:author }")


def test_a_prefix_keeps_its_first_meaning_and_yields_to_the_querys_own(library):
    library.load(data="@prefix ex: <urn:other:> . ex:a ex:b ex:c .")
    assert query("SELECT ?o { ex2:a ?p ?o }")["rows"] == [{"o": "ex2:c"}]
    shadowed = query('PREFIX ex: <urn:mine:> SELECT ?s { ?s rdfs:label "Sult" }')
    assert shadowed == {"rows": [{"s": f"<{EX}b2>"}]}


@given(st.text("ab1.-_%40(/:é²~#", max_size=6))
def test_a_compact_name_means_its_iri_in_turtle_and_to_the_tools(local):
    names, iri = Prefixes({"ex": EX}), EX + local
    try:
        ox.NamedNode(iri)
    except ValueError:
        return
    (quad,) = ox.parse(f"@prefix ex: <{EX}> . {names.compact(iri)} a 1 .", ox.RdfFormat.TURTLE)
    assert quad.subject.value == names.expand(names.compact(iri)) == iri


def test_a_name_from_a_result_works_in_a_query_a_call_and_a_capability(library):
    name = query('SELECT ?s { ?s rdfs:label "Ada Cole" }')["rows"][0]["s"]
    assert name == "ex:empl-A.B.Cole%40example.org"
    assert query(f"SELECT ?l {{ {name} rdfs:label ?l. }}")["rows"] == [{"l": "Ada Cole"}]
    assert "Ada Cole" in call("kg.describe", iri=name)
    assert library.context().kg.query("ASK { ?s rdfs:label [] }", s=IRI(name))


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        ("?b ex:writer ?a", "ex:writer occurs nowhere; the data uses .*ex:author"),
        ("?b ex:setIn ex:Oslo_City", r"ex:Oslo_City occurs nowhere; did you mean ex:Oslo\b"),
        ("?b a ex:Book", r"a/rdfs:subClassOf\* ex:Book"),
        ("?b a ex:Novels", "ex:Novels occurs nowhere; the data uses ex:Novel"),
        ('?b rdfs:label "the dispossessed"', 'the data has rdfs:label "The Dispossessed"@en'),
    ],
)
def test_an_empty_result_says_what_occurs_nowhere_and_what_does(library, pattern, hint):
    (said,) = query(f"SELECT (COUNT(*) AS ?n) {{ {pattern} }}")["hints"]
    assert re.search(hint, said)


@pytest.mark.parametrize(
    ("text", "example"),
    [
        ("SELECT * { ?b ex:copies 35 }", '"35"'),
        ("SELECT * { ?b ex:copies ?n FILTER(?n >= 5) }", '"35"'),
        ("SELECT (SUM(?n) AS ?all) { ?b ex:copies ?n }", '"35"'),
        ('SELECT * { ?b ex:setIn "Oslo" }', "ex:Oslo"),
        ('SELECT * { ?b ex:out ?day FILTER(?day > "1889-01-01") }', '"1890-05-01"^^xsd:date'),
    ],
)
def test_a_value_of_the_wrong_kind_gets_an_example(library, text, example):
    library.update(f'PREFIX ex: <{EX}> INSERT DATA {{ ex:b2 ex:copies "35"; ex:out "1890-05-01"^^xsd:date }}')
    (said,) = query(text)["hints"]
    assert f"has values such as {example};" in said
    assert query("SELECT * { ?b ex:copies ?n FILTER(xsd:integer(?n) > 50) }") == {"rows": []}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("```sparql\nASK {}\n```", "no ``` around it"),
        ("SELECT ?s, ?p { ?s ?p ?o }", "not commas"),
        ("SELECT * { { SELECT count(?s) { ?s ?p ?o } } }", r"\(COUNT\(\?x\) AS"),
    ],
)
def test_a_common_slip_is_named(kg, text, advice):
    with pytest.raises(BadInput, match=advice):
        query(text)


def test_arguments_as_models_give_them(library):
    assert call("kg.search", text="Hamsun", type=None, endpoint=None) == call("kg.search", text="Hamsun")
    assert call("kg.schema", type=None) == call("kg.schema")
    with pytest.raises(BadInput, match="search finds the IRI"):
        call("kg.describe", iri="Knut Hamsun")


def test_a_true_negative_gets_no_hint(library):
    assert query("SELECT * { ?b ex:author ex:soren OPTIONAL { ?b ex:isbn ?i } }") == {"rows": []}
    assert query('SELECT * { ?p a/owl:sameAs* ex:Person ; ex:city "Atlantis" }') == {"rows": []}


def test_5000_rows_come_as_50_and_a_flag_and_long_text_is_cut(kg):
    kg.load(
        data="".join(f"<urn:s{n}> <urn:p> {n} ." for n in range(5000)) + f'<urn:a> <urn:t> "{"x" * 9000}" .'
    )
    result = query("SELECT * { ?s <urn:p> ?o }")
    assert len(result["rows"]) == 50 and result["truncated"]
    assert "truncated" not in query("SELECT * { ?s <urn:p> ?o } LIMIT 50")
    assert query("SELECT ?o { ?s <urn:t> ?o }")["rows"][0]["o"].endswith("… [cut; 9,000 characters]")


def test_500_properties_in_three_languages_fit_the_schemas_cap(kg):
    text = '<urn:s> <urn:p{0}> 1 . <urn:p{0}> rdfs:comment "Größe"@de, "size"@en, "taille"@fr .'
    kg.update("INSERT DATA {" + "".join(map(text.format, range(500))) + "}")
    summary = call("kg.schema")
    counts = [summary.count(f"<urn:p{n}>") for n in range(500)]
    assert len(summary) <= schema.MAX_CHARACTERS and max(counts) == 1
    assert f"and {counts.count(0)} more left out" in summary


def test_the_schema_leaves_out_goals_and_is_kept_until_the_data_changes(library, monkeypatch):
    library.update(
        'INSERT DATA { <urn:g> a trails:Goal, <urn:Secret> ; <urn:secret> "x" ; trails:about <urn:a> }'
    )
    summary = call("kg.schema")
    assert "ex:Novel (2) subclass of ex:Book" in summary and "ex:author (2) ex:Novel -> ex:Person" in summary
    assert 'e.g. "K-367"' in summary and "trails" not in summary and "secret" not in summary.lower()
    assert "ex:city" not in call("kg.schema", type="ex:Book")
    with monkeypatch.context() as patch:
        patch.delattr(schema, "summarise")
        library.submit("Another goal")
        assert call("kg.schema") == summary
    library.update("INSERT DATA { GRAPH <urn:more> { <urn:a> <urn:new> 1 } }")
    assert "<urn:more> (1)" in call("kg.schema")


def test_a_classs_schema_counts_a_resource_once_though_it_also_has_a_subclass(library):
    library.update(f"INSERT DATA {{ <{EX}b1> a <{EX}Book> }}")
    summary = call("kg.schema", type="ex:Book")
    assert all(count in summary for count in ("ex:Book (1)", "ex:Novel (2)", "ex:author (2)"))


def test_more_schemas_than_are_kept(library, monkeypatch):
    monkeypatch.setattr(schema, "_KEPT", 1)
    assert call("kg.schema", type="ex:Book") != call("kg.schema", type="ex:Person")


def test_describe_shows_both_directions_caps_a_hub_and_hides_goals(library):
    library.load(data="".join(f"<urn:fan{n}> <urn:likes> <{EX}knut> ." for n in range(1000)))
    library.update(
        f"INSERT DATA {{ <urn:g> a trails:Goal ; trails:about <{EX}knut> ; <urn:for> <{EX}knut> }}"
    )
    text = call("kg.describe", iri="ex:knut")
    assert "is ex:author of: ex:b2 (Sult)" in text and '[ex:street "Nørholm"]' in text
    assert "1,000 in all" in text and text.count("urn:fan") == 10 and "urn:g>" not in text
    with pytest.raises(kgagent.KGAgentError, match="occurs nowhere"):
        call("kg.describe", iri="urn:g")


def test_a_call_used_what_it_named_and_found_but_nothing_invented(library):
    text = "SELECT ?a { { ex:b1 ex:author ?a } UNION { ex:invented ex:author ?a } }"
    assert used(library, kgagent.invoke("kg.query", {"query": text})) == {EX + "b1", EX + "ursula"}


def test_a_cut_is_flagged_and_loses_neither_about_nor_a_citation(kg):
    kg.load(data="".join(f"<urn:s{n}> <urn:p> <urn:o{n}> ; <urn:n> {n} ." for n in range(50)))
    llm = LLMClient.mock(
        [asks("kg.query", query="SELECT * { ?s <urn:p> ?o ; <urn:n> ?n } ORDER BY ?n"), "urn:o48."]
    )
    result = react.run("Which?", llm=llm, about="urn:o49")
    rows = kg.query("SELECT ?x { ?call trails:usedTruncated true ; prov:used ?x }")
    assert len(rows) == 51 and {"x": "urn:o49"} in rows
    assert kg.run(result.iri).cites == ("urn:o48",)


@pytest.mark.parametrize(
    ("answer", "cites"),
    [
        ("KNUT HAMSUN did, not Søren Müller (ex:soren).", {"knut"}),
        (f"See ex:b2, and {EX}ursula.", {"b2", "ursula"}),
        ("It is ex:b22, in Portland.", {"ursula"}),
        ("Nobody.", set()),
    ],
)
def test_a_run_cites_what_its_answer_names_of_what_it_saw(library, answer, cites):
    llm = LLMClient.mock([asks("kg.query", query="SELECT * { ?b ex:author ?a . ?p a ex:Publisher }"), answer])
    assert set(library.run(react.run("Who?", llm=llm).iri).cites) == {EX + name for name in cites}


def test_a_run_cites_no_class_or_property_unless_it_is_about_one(library):
    library.load(data=f"<{EX}Poem> <http://www.w3.org/2000/01/rdf-schema#subClassOf> <{EX}Book> .")
    look = asks("kg.query", query="SELECT * { ?s ?p ?o FILTER(?s IN (ex:b2, ex:Poem)) }")
    answer = "Sult is a book, a novel and no poem; its ex:author is Knut Hamsun."
    for about, more in ((None, []), (EX + "Novel", ["Novel"])):
        result = react.run("What is Sult?", llm=LLMClient.mock([look, answer]), about=about)
        assert set(result.cites) == {EX + name for name in ("b2", "knut", "Poem", *more)}


def test_about_puts_a_description_in_front_of_the_model(library):
    def model(messages):
        assert "ex:author: ex:knut (Knut Hamsun)" in "".join(message.content for message in messages)
        return "The author is Knut Hamsun."

    result = react.run("Who wrote it?", llm=LLMClient.mock(model), about=EX + "b2")
    assert library.run(result.iri).cites == (EX + "knut",)


def test_history_is_only_on_request_and_only_ones_own(library):
    for name in ("ann", "bob"):
        react.run(f"{name}'s secret", llm=LLMClient.mock("Done."), ctx=library.context(name))
    everything = (
        "SELECT ?o { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } FILTER STRENDS(STR(?o), 's secret') }"
    )
    assert call("history.query", principal="ann", query=everything)["rows"] == [{"o": "ann's secret"}]
    assert (
        query(everything)["rows"] == query("SELECT * FROM <urn:kgagent:history> { ?s ?p ?o }")["rows"] == []
    )
    result = react.run("Look", llm=LLMClient.mock([asks("history.query", query=everything), "No."]))
    assert "there is no tool 'history.query'" in result.steps[0].observation


def test_a_runaway_query_is_stopped_in_the_copy_of_the_history_too(tmp_path):
    product = "SELECT (COUNT(*) AS ?n) {" + "".join(f"?s{n} ?p{n} ?o{n} ." for n in range(9)) + "}"
    with kgagent.open(tmp_path, query_timeout=1):
        with pytest.raises(TimedOut) as raised:
            call("history.query", query=product)
        assert "history.query timed out" not in str(raised.value)  # it was stopped, not abandoned


def test_ck25s_queries_agree_over_overlapping_graphs_and_its_entities_are_found():
    if not os.environ.get("KGAGENT_TEST_SHARED"):
        pytest.skip("KGAGENT_TEST_SHARED does not name the folder that holds ck25")
    folder = Path(os.environ["KGAGENT_TEST_SHARED"], "ck25")
    questions = json.loads((folder / "questions.json").read_text())
    triples = [str(quad.triple) for quad in ox.parse(path=folder / "prod-inst.ttl")]
    split = "".join(
        f"{one} <urn:g{(n + k) % 3}> .\n" for n, one in enumerate(triples) for k in range(1 + n % 2)
    )

    def answers(kg):
        for one in questions:
            result, whole = query(one["sparql"]), kg.context().kg.query(one["sparql"])
            assert "hints" not in result
            if isinstance(whole, bool):
                yield result["answer"]
                continue
            assert len(result["rows"]) == min(len(whole), 50) > 0
            # Rows that tie at a LIMIT may come in either order, so the limit is left off.
            every = kg.context().kg.query(one["sparql"].partition("\nLIMIT")[0])
            yield sorted(map(str, every))

    with kgagent.open() as kg:
        kg.load(folder / "prod-inst.ttl")
        expected = list(answers(kg))
        missed, tried = ck25.missed_mentions()
        assert len(expected) == 25 and len(missed) <= tried * 0.05
        reference, view = questions[0]["sparql"], kg.context().kg
        answers_given = (f"So: ```sparql\n{reference}```", "```ASK {}```", "No query.")
        assert [ck25.score(view, answer, reference) for answer in answers_given] == [1, 0, 0]
    with kgagent.open() as kg:
        kg.load(data=split, format="nq")
        assert list(answers(kg)) == expected
