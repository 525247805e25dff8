"""RDF files as people have them, and what reaches the disk."""

import gzip
import os
import subprocess
import sys

import pytest

from kgagent.errors import BadInput, NotFound, StoreUnavailable, TooLarge
from kgagent.store import disk, local
from kgagent.store.base import Commit, Load, Update, View
from kgagent.store.local import LocalStore
from tests.support.stores import iri, quads, rows, site

XML = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:x="x:">\n{}\n</rdf:RDF>\n'
DESCRIPTION = '<rdf:Description rdf:about="x:s">\n<x:p>{}</x:p>\n</rdf:Description>'
SAMPLES = {
    "ttl": '@prefix x: <x:> .\nx:s x:p "é" .\n',
    "trig": '<x:g> {\n<x:s> <x:p> "é" }\n',
    "nt": '<x:s> <x:p> "é" .\n',
    "nq": '<x:s> <x:p> "é" <x:g> .\n',
    "owl": XML.format(DESCRIPTION.format("é")),
    "rdf": '<?xml version="1.0"?>\n<!DOCTYPE r [<!ENTITY e "é">]>\n' + XML.format(DESCRIPTION.format("&e;")),
    "jsonld": '{"@id": "x:s",\n"x:p": "é"}\n',
}
COUNT = "SELECT (COUNT(*) AS ?n) { ?s <x:p> ?o }"


def numbered(count):
    return "".join(f"<x:{n}> <x:p> _:b{n % 2} .\n" for n in range(count)).encode()


@pytest.mark.parametrize("extension", SAMPLES)
def test_each_format_loads_however_it_was_saved(tmp_path, extension):
    windows = SAMPLES[extension].replace("\n", "\r\n").encode("utf-8-sig")
    for name, content in {
        f"a.{extension}": SAMPLES[extension].encode(),
        f"mes données.{extension.upper()}": windows,
        f"a.{extension}.GZ": gzip.compress(windows),
    }.items():
        (tmp_path / name).write_bytes(content)
        store = LocalStore()
        assert store.load(Load(tmp_path / name)).count == 1
        assert rows(store, "SELECT ?s ?o { ?s <x:p> ?o }", View.MERGED) == ["x:s é"]


def test_relative_iris_resolve_against_the_file(tmp_path):
    path, store = tmp_path / "é b.ttl", LocalStore()
    path.write_text("<#s> <x:p> 1 .")
    store.load(Load(path))
    assert rows(store, "SELECT ?s { ?s <x:p> 1 }") == [f"{path.as_uri()}#s"]


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("a.ttl", b"<x:s> <x:p> 1 .\n\n<x:s> <x:p> .", BadInput, "a.ttl .* line 3"),
        ("a.nt", '<x:s> <x:p> "a" .\n<x:s> <x:p> "é" .'.encode("latin-1"), BadInput, "line 2"),
        ("a.rdf", SAMPLES["owl"].encode()[:-12], BadInput, "line 4"),
        ("a.rdf", SAMPLES["owl"].replace("x:p", "y:p").encode(), BadInput, "line 3"),
        ("a.rdf", f'<!DOCTYPE r [<!ENTITY e0 "ha">{LAUGHS}]><r/>'.encode(), TooLarge, "entities"),
        ("a.jsonld", b'{"@id": "x:s",\n"x:p": oops}', BadInput, "line 2"),
        ("a.ttl.gz", gzip.compress(numbered(50))[:-20], BadInput, "cannot be read"),
        ("a.csv", b"a,b", BadInput, "Turtle"),
        ("none.ttl", None, NotFound, "none.ttl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_says_where_and_loads_nothing(tmp_path, name, content, error, message):
    store = LocalStore()
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(error, match=message):
        store.load(Load(tmp_path / name))
    assert quads(store, View.ALL) == set()


def test_a_file_cannot_cause_a_fetch():
    with site({}) as (host, asked):
        external = f'<!DOCTYPE r [<!ENTITY e SYSTEM "http://{host}/">]>' + XML.format(
            DESCRIPTION.format("&e;")
        )
        remote = f'{{"@context": "http://{host}/", "@id": "x:s"}}'
        for text, media_type in ((external, "application/rdf+xml"), (remote, "application/ld+json")):
            with pytest.raises(BadInput, match="never fetched"):
                LocalStore().load(Load(text.encode(), media_type))
        assert asked == []


def test_quads_are_not_moved_out_of_their_own_graph():
    with pytest.raises(BadInput, match="its own graph"):
        LocalStore().load(Load(SAMPLES["nq"].encode(), "application/n-quads", iri("other")))


@pytest.mark.parametrize("size", [1_500, 2_500], ids=["through the log", "in bulk"])
def test_a_large_load_is_all_or_nothing(tmp_path, monkeypatch, size):
    monkeypatch.setattr(local, "_BULK_LOAD", 2_000)
    store, data, reports = LocalStore(tmp_path), numbered(size), []
    with pytest.raises(BadInput, match=f"line {size + 1}"):
        store.load(Load(data + b"oops .", "text/turtle"))
    assert quads(store, View.ALL) == set()
    store.update(Update(""))
    change = store.load(
        Load(data, "text/turtle", principal="did:local:ann"), lambda *report: reports.append(report)
    )
    assert (change.number, change.count, change.quads, change.predicates) == (2, size, None, {"x:p"})
    assert reports[-1] == (len(data), len(data))
    assert rows(store, "SELECT (COUNT(*) AS ?n) (COUNT(DISTINCT ?o) AS ?b) { ?s <x:p> ?o }") == [f"{size} 2"]
    assert rows(store, "SELECT ?s ?by { ?s trails:changedBy ?by }") == ["urn:kgagent:store did:local:ann"]


def run_child(tmp_path, code):
    prelude = (
        "import os, pathlib, sys\nfrom kgagent.store import local, receipts\n"
        "from kgagent.store.base import *\n"
        "store = local.LocalStore(pathlib.Path(sys.argv[1]))\n"
    )
    return subprocess.run(
        [sys.executable, "-c", prelude + code, tmp_path / "db"], capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("moment", "count", "number"),
    [
        ("report = lambda *_: os.kill(os.getpid(), 9)", "0", 0),
        ("report = None; receipts.Receipts.settle = lambda *_: os.kill(os.getpid(), 9)", "3000", 1),
    ],
    ids=["before its tables are added", "after"],
)
def test_a_killed_bulk_load_is_whole_with_its_receipt_or_absent(tmp_path, moment, count, number):
    source = tmp_path / "a.nt"
    source.write_bytes(numbered(3_000))
    code = f"local._BULK_LOAD = 2000\n{moment}\nstore.load(Load(pathlib.Path({str(source)!r})), report)"
    assert run_child(tmp_path, code).returncode == -9
    store = LocalStore(tmp_path / "db")
    assert (rows(store, COUNT), store.last_change().number) == ([count], number)
    store.update(Update(""))
    assert rows(store, "SELECT ?n { ?s trails:changeNumber ?n }") == [str(number + 1)]


def test_a_disk_that_takes_no_more_makes_the_store_unavailable(tmp_path):
    code = (
        "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))\n"
        "store.commit(Commit('<x:s> <x:p> \"' + 'a' * 2**21 + '\" .'))"
    )
    assert f"{StoreUnavailable.__name__}: The disk is full" in run_child(tmp_path, code).stderr
    assert rows(LocalStore(tmp_path / "db"), COUNT) == ["0"]


def test_sync_reaches_the_file_that_holds_the_commit(tmp_path, monkeypatch):
    """Pins what `disk.WriteAheadLog` assumes of the engine, also once it has moved to a new log."""
    synced = []
    monkeypatch.setattr(disk, "sync_data", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    store = LocalStore(tmp_path)
    for marker in ("the first marker of this test", "the second marker of this test"):
        store.commit(Commit(f'<x:s> <x:p> "{marker}" .'))
        (holder,) = (path for path in tmp_path.iterdir() if marker.encode() in path.read_bytes())
        synced.clear()
        store.sync()
        assert holder.suffix == ".log"
        assert holder.stat().st_ino in synced
        store.flush()


def test_a_checkpoint_is_a_read_only_snapshot(tmp_path):
    store = LocalStore(tmp_path / "db")
    store.update(Update("INSERT DATA { <x:s> <x:p> 1 }"))
    store.checkpoint(tmp_path / "copy")
    store.update(Update("INSERT DATA { <x:s> <x:p> 2 }"))
    copy = LocalStore(tmp_path / "copy", read_only=True)
    assert rows(copy, COUNT) == ["1"]
    with pytest.raises(StoreUnavailable):
        copy.update(Update("CLEAR ALL"))
    store.close()
    assert LocalStore(tmp_path / "db").last_change().number == 2
