"""Another kgagent as the store: a real server, and guests with each kind of token."""

import json
import signal
from contextlib import closing

import httpx
import pyoxigraph as ox
import pytest

import kgagent
from kgagent.agent.planners import react
from kgagent.cli import main
from kgagent.errors import BadInput, Refused, StoreUnavailable
from kgagent.llm import LLMClient
from kgagent.store.base import Commit, Load, Update, View
from kgagent.store.process import messages
from kgagent.store.remote import RemoteStore
from kgagent.terms import principal_iri
from tests.support.server import Server, eventually
from tests.support.stores import H, iri, rows

QUAD = ox.Quad(iri("s"), iri("p"), iri("o"))


def post(server, role, content):
    headers = {"Content-Type": messages.MEDIA_TYPE, "Authorization": f"Bearer {server.tokens[role]}"}
    return server.http.post(messages.PATH, content=content, headers=headers)


def guest(server, role):
    return closing(RemoteStore(server.url, token=server.tokens[role]))


def test_a_writer_loads_submits_and_waits_under_its_own_name(peer, tmp_path):
    (file := tmp_path / "bücher.ttl").write_text('<x:book> <x:title> "Lathe" .')
    with kgagent.open(peer.url, store_token=peer.tokens["write"]) as kg:
        assert (kg.store.is_holder, kg.is_served, kg.store.serialises_writes) == (False, True, True)
        assert kg.load(file) == 1
        kg.update("INSERT DATA { <x:book> <x:year> ?year }", year=1971)
        assert kg.query("ASK { ?book <x:title> ?title ; <x:year> 1971 }", title="Lathe")
        goal = kg.submit("Say done.", principal="did:local:someone-else")
        assert kg.wait(goal, 30).answer == "Done."
        assert kg.run(goal).principal == principal_iri("write")
        with pytest.raises(Refused, match="role admin"):
            react.run("Here?", llm=LLMClient.mock(response="Yes."))
        with pytest.raises(Refused, match="takes its own goals"):
            kg.serve_goals()


def test_a_guest_hears_of_each_change_and_only_an_admin_of_its_quads(peer):
    with guest(peer, "admin") as admin, guest(peer, "read") as reader:
        heard = {admin: [], reader: []}
        for store, changes in heard.items():
            store.watch(changes.append)
        number = admin.update(Update("INSERT DATA { <x:s> <x:p> <x:o> }", principal="did:local:ann")).number
        eventually(lambda: all(changes and changes[-1].number == number for changes in heard.values()))
        assert (heard[admin][-1].quads, heard[admin][-1].principal) == ((QUAD,), "did:local:ann")
        assert heard[reader][-1].quads is None


@pytest.mark.parametrize("role", ["data", "read", "write"])
def test_no_role_below_admin_reaches_the_history(peer, role):
    fact, ticket = "<x:forged> <x:p> <x:o> .", ("t", "", 0, False)
    for commit in (
        Commit(fact),
        Commit(fact, add=(QUAD,)),
        Commit(unset=(("urn:kgagent:store", "x:p"),), add=(QUAD,)),
        Commit(erase=("urn:kgagent:store",)),
        Commit(sweep=("urn:kgagent:store",)),
    ):
        assert post(peer, role, messages.encode("commit", "t", (commit,), False)).status_code == 403
    for request in (
        ("load", ticket, Load(b"", "text/turtle", record=fact), ""),
        ("update", ticket, Update(f"INSERT DATA {{ GRAPH {H} {{ {fact} }} }}", View.OWN)),
    ):
        assert post(peer, role, messages.encode(*request)).status_code == 403
    with guest(peer, "admin") as admin:
        assert rows(admin, "SELECT ?p { <x:forged> ?p ?o }") == []


def test_a_reader_cannot_write_and_a_data_token_sees_no_history(peer):
    with kgagent.open(peer.url, store_token=peer.tokens["read"]) as kg:
        assert kg.query(f"ASK {{ GRAPH {H} {{ ?s ?p ?o }} }}")
        with pytest.raises(Refused, match="only read"):
            kg.submit("No.")
    with kgagent.open(peer.url.replace("//", f"//me:{peer.tokens['data']}@")) as kg:
        assert not kg.query(f"ASK {{ GRAPH {H} {{ ?s ?p ?o }} }}")
        assert rows(kg.store, f"SELECT ?s {{ GRAPH {H} {{ ?s ?p ?o }} }}", View.OWN) == []


def test_a_request_cannot_name_a_file_or_pass_text_for_a_term(peer, tmp_path):
    (file := tmp_path / "private.ttl").write_text("<x:private> <x:p> 1 .")
    loaded = post(peer, "write", messages.encode("load", ("a", "", 0, False), Load(file, "text/turtle"), ""))
    assert messages.decode(loaded.content)[0].count == 0
    text = Update("INSERT { ?s ?p 1 } WHERE { ?s ?p ?o }", using_graphs=("<x:a>",))
    for content in (messages.encode("update", ("b", "", 0, False), text), b"[", json.dumps(["tuple", 1])):
        assert post(peer, "write", content).status_code == 400


def test_an_update_whose_answer_is_lost_is_applied_once(peer, monkeypatch):
    with guest(peer, "write") as store:
        send, lost = httpx.Client.send, []

        def lose_the_first_answer(client, request, **options):
            response = send(client, request, **options)
            if b"x:once" in request.content and not lost:
                lost.append(response.read())
                raise httpx.ReadError("reset")
            return response

        monkeypatch.setattr(httpx.Client, "send", lose_the_first_answer)
        store.update(Update("INSERT DATA { [] <x:once> 1 }"))
        assert lost
        assert len(rows(store, "SELECT ?s { ?s <x:once> 1 }")) == 1


def test_no_error_shows_a_credential(peer):
    for url, error in (
        (peer.url.replace("//", "//me:hunter2@"), Refused),
        ("ftp://me:hunter2@127.0.0.1/", BadInput),
    ):
        with pytest.raises(error) as raised:
            kgagent.open(url)
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("path", ["/sparql", "/data/sparql"])
def test_a_kgagents_sparql_path_is_not_taken_for_a_plain_store(peer, path):
    with pytest.raises(BadInput, match="server's own URL"):
        RemoteStore(peer.url + path, token=peer.tokens["admin"])


def test_commands_that_need_the_goals_or_the_start_of_another_kgagent_say_so(peer, tmp_path, capsys):
    where = ["--store", peer.url, "--store-token", peer.tokens["admin"], "--data", str(tmp_path)]
    handler = signal.getsignal(signal.SIGTERM)
    assert main(["worker", *where]) == main(["serve", *where, "--port=0", "--load=books.ttl"]) == 1
    signal.signal(signal.SIGTERM, handler)
    worker, server = capsys.readouterr().err.splitlines()
    assert "--temporal" in worker and "kgagent load" in server


def test_a_server_without_tokens_takes_goals_but_no_history(tmp_path):
    with Server(tmp_path / "data", llm="LLMClient.mock(response='Done.')") as server:
        kg = kgagent.open(server.url)
        assert kg.wait(kg.submit("Say done."), 30).answer == "Done."
        request = messages.encode("commit", "t", (Commit("<x:s> <x:p> <x:o> ."),), False)
        headers = {"Content-Type": messages.MEDIA_TYPE}
        assert server.http.post(messages.PATH, content=request, headers=headers).status_code == 403
    with kg, pytest.raises(StoreUnavailable, match="does not answer"):
        kg.query("ASK {}")


def test_a_server_stops_cleanly_just_after_its_guests_have_died(tmp_path):
    """Their requests for news are still being answered, on threads that must not outlive Python."""
    slow_exit = "import time; sys.last = type('Slow', (), {'__del__': lambda _, nap=time.sleep: nap(0.2)})()"
    request = {"content": messages.encode(99), "headers": {"Content-Type": messages.MEDIA_TYPE}}
    with Server(tmp_path / "data", setup=slow_exit) as server:
        for _ in range(5):
            with pytest.raises(httpx.ReadTimeout):
                server.http.post(messages.NEWS_PATH, timeout=httpx.Timeout(30, read=0.04), **request)
        assert server.stop() == 0, server.output
