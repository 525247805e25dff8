"""SERVICE and LOAD reach allowed hosts only."""

import pytest

from kgagent.errors import BadInput, Refused
from kgagent.store.base import Options, Query, Update, View
from kgagent.store.local import LocalStore
from tests.support.stores import rows, site

RESULTS = (200, {"Content-Type": "text/tab-separated-values"}, b"?o\n7\n")
TURTLE = (200, {"Content-Type": "text/turtle"}, b"<#s> <x:p> [] .")


def test_by_default_no_spelling_makes_a_request(tmp_path):
    (tmp_path / "a.ttl").write_text("<x:s> <x:p> 1 .")
    store = LocalStore()
    with site({}) as (host, asked):
        prologue = f"PREFIX : <http://{host}/> "
        for pattern in (
            f"{{ SERVICE <http://{host}/> {{ ?s ?p ?o }} }}",
            "{ OPTIONAL { ?s ?p ?o } .serviceSILENT:x{?s?p?o} }",
            "{ FILTER(1<2)SERVICE:x#>\n{ ?s ?p ?o } }",
            "{ VALUES ?e { :x } SERVICE ?e { ?s ?p ?o } }",
        ):
            with pytest.raises(Refused):
                store.query(Query(f"{prologue} SELECT * {pattern}"))
            with pytest.raises(Refused):
                store.update(Update(f"{prologue} INSERT {{ ?s ?p ?o }} WHERE {pattern}"))
        for text in ("LOAD:x", "LOAD SILENT :x INTO GRAPH :g", f"LOAD <{(tmp_path / 'a.ttl').as_uri()}>"):
            with pytest.raises(Refused):
                store.update(Update(prologue + text))
        assert asked == []


def test_the_words_alone_are_harmless():
    text = "PREFIX service: <x:> SELECT * { VALUES ?service { 'SERVICE <x:a> {}' service:load } } # SERVICE"
    assert rows(LocalStore(), text) == ["SERVICE <x:a> {}", "x:load"]


def test_an_allowed_host_can_be_queried_and_loaded_from():
    with site({"/sparql": RESULTS, "/old": (302, {"Location": "/data"}, b""), "/data": TURTLE}) as (host, _):
        store = LocalStore(None, Options(allowed_hosts=(host,)))
        assert rows(store, f"SELECT ?o {{ SERVICE <http://{host}/sparql> {{ ?s ?p ?o }} }}") == ["7"]
        store.update(Update(f"LOAD <http://{host}/old> INTO GRAPH <x:g>; LOAD SILENT <http://{host}/none>"))
        assert rows(store, "SELECT ?g ?s { GRAPH ?g { ?s ?p ?o } }", View.DATA) == [
            f"x:g http://{host}/data#s"
        ]
        with pytest.raises(BadInput, match="404"):
            store.update(Update(f"LOAD <http://{host}/none>"))
        with pytest.raises(BadInput, match="SERVICE"):
            rows(store, f"SELECT ?o {{ SERVICE <http://{host}/none> {{ ?s ?p ?o }} }}")


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_an_allowed_host_leads_to_no_other(status):
    with (
        site({"/": TURTLE}) as (other, asked),
        site({"/": (status, {"Location": f"http://{other}/"}, b"")}) as (host, _),
    ):
        store = LocalStore(None, Options(allowed_hosts=(host,)))
        for url in (f"http://{host}/", f"http://{host}@{other}/"):
            with pytest.raises(Refused, match=other):
                store.update(Update(f"LOAD <{url}>"))
        with pytest.raises(BadInput):
            rows(store, f"SELECT ?o {{ SERVICE <http://{host}/> {{ ?s ?p ?o }} }}")
        assert asked == []
