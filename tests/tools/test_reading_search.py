import shutil
import threading

import pyoxigraph as ox
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kgagent
from kgagent.errors import BadInput
from kgagent.tools import changes
from kgagent.tools.search import syncing
from kgagent.tools.search.finding import search
from tests.support.reading import EX, LIBRARY, call, found

NAMES = {
    "ursula le guin": "ex:ursula",
    "Ms. Le Guin": "ex:ursula",
    "LeGuin": "ex:ursula",
    "Usrula": "ex:ursula",
    "Portland": "ex:ursula",
    "soren muller": "ex:soren",
    "Mueller": "ex:soren",
    "Disposs": "ex:b1",
    "K367": "ex:b1",
    "novels": "ex:Novel",
    "people": "ex:Person",
    "shelf code": "ex:shelfCode",
    "oslo": "ex:Oslo",
    "U.S.": "ex:United_States",
    "USA": "ex:United_States",
    "Polish": "ex:Poland",
    "Pubishers": "ex:Publisher",
    "sky sync": "ex:sky",
    "skysync": "ex:sky",
    "東京": "ex:tokyo",
    "publisher Hamsun": "ex:press",
    "the person Hamsun": "ex:knut",
}


def test_the_best_hit_is_the_resource_meant_however_its_name_is_written(kg):
    kg.load(data=LIBRARY)
    assert {text: found(text)[:1] for text in NAMES} == {text: [iri] for text, iri in NAMES.items()}
    assert found("zebra") == []
    assert call("kg.search", text="Portland") == {
        "hits": [
            {
                "iri": "ex:ursula",
                "label": "Ursula Le Guin",
                "type": "ex:Person",
                "match": 'ex:city "Portland"',
            }
        ],
        "prefixes": {"ex": EX},
    }


def test_typed_names_and_numeric_ids_are_found_and_marks_break_a_tie(kg):
    kg.update("""INSERT DATA { <urn:a> rdfs:label "Acme"^^xsd:token . <urn:b> <urn:sku> 123456 .
        <urn:c> rdfs:label "C++" . <urn:d> rdfs:label "C#" ; a <urn:ProgrammingLanguage> }""")
    assert [found(text)[0] for text in ("acme", "123456", "c#")] == ["<urn:a>", "<urn:b>", "<urn:d>"]
    assert found("C", type="language") == ["<urn:d>"]
    kg.update('INSERT DATA { <urn:e> <urn:sku> "K367-1320550" }')
    assert found("K3671320550") == ["<urn:e>"]


def test_an_isbn_is_found_however_it_is_grouped(kg):
    kg.update("""INSERT DATA { <urn:a> <urn:isbn> "978-0-06-051275-0" . <urn:b> <urn:isbn> "9780141439518" .
        <urn:c> <urn:isbn> "ISBN 0-8044-2957-X" . <urn:d> <urn:isbn> "978-0-06-051276-7" }""")
    meant = {"9780060512750": "a", "978-0060512750": "a", "978-0-14-143951-8": "b", "080442957X": "c"}
    assert {text: found(text)[:1] for text in meant} == {text: [f"<urn:{x}>"] for text, x in meant.items()}
    assert found("9780060512750") == ["<urn:a>"]


def test_a_resource_goes_by_its_skos_xl_labels_as_they_change(kg):
    def update(text):
        kg.update("PREFIX xl: <http://www.w3.org/2008/05/skos-xl#> " + text)

    update('INSERT DATA { <urn:a> xl:prefLabel [ xl:literalForm "Barley"@en ] ; xl:altLabel <urn:l> }')
    assert call("kg.search", text="barley")["hits"] == [{"iri": "<urn:a>", "label": "Barley"}]
    update('INSERT DATA { <urn:l> xl:literalForm "Hordeum" }')
    assert found("hordeum") == ["<urn:a>", "<urn:l>"]
    update('INSERT DATA { <urn:a> rdfs:comment "A cereal" . <urn:b> xl:altLabel <urn:l> }')
    assert found("barley") == ["<urn:a>"] and "<urn:b>" in found("hordeum")
    update(
        'DELETE { ?l xl:literalForm ?o } INSERT { ?l xl:literalForm "Rye" } WHERE { ?l xl:literalForm ?o }'
    )
    assert found("barley") == [] and found("rye")[0] == "<urn:a>"


def test_a_class_finds_its_one_member_among_many_namesakes(kg):
    kg.load(data=LIBRARY + "".join(f'ex:n{n} rdfs:label "Sult" .' for n in range(300)))
    kg.update(f'INSERT DATA {{ <{EX}b3> a <{EX}Novel> ; rdfs:label "Sult and Other Stories" }}')
    assert found("Sult", type="ex:Book") == found("Sult", type="novels") == ["ex:b2", "ex:b3"]


@pytest.mark.parametrize("text", ["", "?!", "word " * 100])
def test_text_that_is_no_name_is_refused(kg, text):
    with pytest.raises(BadInput):
        found(text)


def test_hits_labels_and_near_matches_stay_within_the_source_graphs(kg):
    kg.update("""INSERT DATA { GRAPH <urn:open> { <urn:x:Oslo> rdfs:label "Oslo" }
        GRAPH <urn:closed> { <urn:x:Oslo> skos:prefLabel "Oslo Vault". <urn:x:Oslo_Bank> a <urn:Vault> } }""")
    assert call("kg.search", "urn:open", text="Oslo")["hits"] == [{"iri": "<urn:x:Oslo>", "label": "Oslo"}]
    assert found("vault", graphs="urn:open") == [] != found("vault")
    with pytest.raises(kgagent.KGAgentError, match=r"did you mean <urn:x:Oslo>\?"):
        call("kg.describe", "urn:open", iri="urn:x:Oslo_Bank")
    shown = call("kg.schema", "urn:open") + call("kg.describe", "urn:open", iri="urn:x:Oslo")
    assert "Vault" not in shown and "closed" not in shown


def test_goals_neither_come_up_nor_crowd_out_a_hit(kg):
    goals = "".join(f'<urn:merger:{n}> a trails:Goal ; rdfs:label "Merger" .' for n in range(100))
    kg.update(f'INSERT DATA {{ {goals} <urn:a> rdfs:label "The merger of two banks" }}')
    assert found("merger") == ["<urn:a>"]
    assert found("goal") == found("invocation") == []


WRITES = st.tuples(
    st.sampled_from(
        [
            "INSERT DATA {{ {0} }}",
            "DELETE DATA {{ {0} }}",
            "INSERT {{ {0} }} WHERE {{}}",
            "DELETE {{ {0} }} WHERE {{}}",
            "INSERT DATA {{ GRAPH <urn:g> {{ {0} }} }}",
            "DELETE WHERE {{ <urn:1> ?p ?o }}",
            "DROP SILENT GRAPH <urn:g>",
        ]
    ),
    st.sampled_from(["<urn:1>", "<urn:2>"]),
    st.sampled_from(['rdfs:label "apple"', 'rdfs:label "a\\tquince"@en', "<urn:has> <urn:quince>"]),
    st.booleans(),
)


@settings(max_examples=20)
@given(st.lists(WRITES, max_size=6))
def test_a_search_sees_every_kind_of_write(writes):
    with kgagent.open() as kg:
        view = kg.context().kg
        for form, subject, rest, is_searched in [*writes, ("", "", "", True)]:
            if form:
                kg.update(form.format(f"{subject} {rest}"))
            for word in ("apple", "quince") if is_searched else ():
                holders = """SELECT ?x { { ?x rdfs:label ?o } UNION { ?s <urn:has> ?x BIND(?x AS ?o) }
                    FILTER CONTAINS(STR(?o), ?word) }"""
                expected = {row["x"] for row in view.query(holders, word=word)}
                assert {hit.iri for hit in search(view.source(), word)[0]} == expected


def test_writes_too_many_to_remember_one_by_one_are_still_seen(kg, monkeypatch):
    monkeypatch.setattr(changes, "_QUADS_KEPT", 3)
    monkeypatch.setattr(syncing, "_SINGLE_CHECKS", 1)
    assert found("fig") == []
    for n in range(5):
        kg.update(f'INSERT DATA {{ <urn:{n}> <urn:p{n}> "fig" }}')
    assert len(found("fig")) == 5


def test_a_rebuild_takes_in_what_a_host_wrote_to_its_own_store():
    store = ox.Store()
    with kgagent.open(store) as kg:
        assert found("Bergen") == [] and "empty" in call("kg.schema")
        store.add(ox.Quad(ox.NamedNode("urn:a"), ox.NamedNode("urn:name"), ox.Literal("Bergen")))
        kg.refresh()
        assert found("Bergen") == ["<urn:a>"] and "urn:name" in call("kg.schema")


def test_a_slow_build_gives_a_note_and_holds_up_no_write(monkeypatch):
    go, scan = threading.Event(), syncing.Sync._scan
    monkeypatch.setattr(syncing.Sync, "_scan", lambda *given: go.wait() and scan(*given))
    with kgagent.open(query_timeout=0.4) as kg:
        assert "still being built" in call("kg.search", text="Bergen")["note"]
        kg.update('INSERT DATA { <urn:a> rdfs:label "Bergen" }')
        go.set()
        assert any(found("Bergen") == ["<urn:a>"] for _ in range(50))


def test_a_folder_keeps_its_index_and_prefixes_and_shares_them(tmp_path, monkeypatch):
    with kgagent.open(tmp_path) as kg:
        kg.load(data=LIBRARY)
        assert found("Hamsun")
        with kgagent.open(tmp_path) as guest:
            assert found("Bergen") == []
            kg.load(data='@prefix no: <urn:no:> . no:b <urn:name> "Bergen" .')
            assert found("Bergen") == ["no:b"]
            guest.update('INSERT DATA { <urn:no:t> rdfs:label "Tromsø" }')
    with monkeypatch.context() as patch, kgagent.open(tmp_path):
        patch.delattr(syncing.Sync, "_scan")  # nothing is read again
        assert found("tromso") == ["no:t"]
    (tmp_path / "search" / "meta.json").write_text("damaged")
    with kgagent.open(tmp_path) as kg:
        assert found("tromso") == ["no:t"]
        shutil.rmtree(tmp_path / "search")
        kg.update('INSERT DATA { <urn:no:a> rdfs:label "Alta" }')
        assert found("alta") == ["no:a"] and found("tromso") == ["no:t"]
