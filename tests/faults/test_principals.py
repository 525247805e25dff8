"""Tokens' holders who write goals, and an operator who prunes one of them while the server runs."""

import pytest

from kgagent.cli import main
from kgagent.server.tokens import create_token
from tests.support.faults import finished, goals
from tests.support.server import Server

PRINCIPAL = "urn:kgagent:principal:"
ECHO = "LLMClient.mock(lambda seen: ' '.join(m.content for m in seen if m.role == 'user'), cost_usd=0.25)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("principals") / "data"
    roles = {"ada": "write", "bob": "write", "root": "admin"}
    secrets = {name: create_token(data, name, role) for name, role in roles.items()}
    with Server(data, llm=ECHO) as server:
        server.by = {
            name: {"auth": ("ada", secret)} for name, secret in secrets.items()
        }  # all claim to be ada
        server.update(goals(["confidence"], "trails:session <urn:chat:ada>"), **server.by["ada"])
        assert finished(server, **server.by["ada"]) == {"Succeeded": 1}
        yield server


def outcome(server, goal):
    finished(server, **server.by["root"])
    (row,) = server.select(
        f"SELECT ?who ?said {{ ?run trails:goal <urn:goal:{goal}> ; prov:wasAssociatedWith ?who ; "
        "trails:answer|trails:error ?said }",
        **server.by["root"],
    )
    return row["who"].removeprefix(PRINCIPAL), row["said"]


@pytest.mark.parametrize("who", ["bob", "root"])
def test_a_goal_runs_as_its_token_whatever_it_says_of_itself(server, who):
    claim = f"prov:wasAssociatedWith <{PRINCIPAL}ada> ; prov:wasAttributedTo <{PRINCIPAL}ada>"
    receipt = f"INSERT DATA {{ <urn:kgagent:store> trails:changedBy <{PRINCIPAL}ada> }}"
    server.update(f"{goals([f'{who}-update'], claim)} ; {receipt}", **server.by[who])
    upload = f'<urn:goal:{who}-upload> a <urn:kgagent:trails#Goal> ; <urn:kgagent:trails#goalText> "Hi." .'
    server.http.post(
        "/store?default", content=upload, headers={"Content-Type": "text/turtle"}, **server.by[who]
    )
    assert outcome(server, f"{who}-update")[0] == outcome(server, f"{who}-upload")[0] == who


@pytest.mark.parametrize("who", ["bob", "root"])
def test_no_role_can_use_anothers_session(server, who):
    claim = f"INSERT DATA {{ <urn:chat:ada> a trails:Session ; prov:wasAttributedTo <{PRINCIPAL}{who}> }}"
    server.update(f"{claim} ; {goals([f'{who}-joins'], 'trails:session <urn:chat:ada>')}", **server.by[who])
    server.update(goals([f"for-{who}"], "trails:session <urn:chat:ada>"), **server.by["ada"])
    assert (
        "confidence" in outcome(server, f"for-{who}")[1] and "joins" not in outcome(server, f"for-{who}")[1]
    )
    server.update(f'INSERT DATA {{ <urn:goal:for-{who}> trails:retry "mine" }}', **server.by[who])
    for goal in (f"{who}-joins", f"for-{who}"):
        principal, said = outcome(server, goal)
        assert principal == who and "belongs to another principal" in said


def test_a_principal_is_pruned_beside_the_server_and_compacted_out_of_the_files(tmp_path, capsys):
    data, phrase = tmp_path / "data", "Xq7Zk2Wv9Jm4"
    secrets = {name: {"auth": ("", create_token(data, name, "write"))} for name in ("ada", "bob")}
    prune, bob = ["prune", "--data", str(data)], secrets["bob"]
    mentions = f"ASK {{ ?s ?p ?o FILTER(isLiteral(?o) && CONTAINS(?o, '{phrase}')) }}"

    def is_in_files():
        return any(phrase.encode() in file.read_bytes() for file in data.rglob("*") if file.is_file())

    with Server(data, llm=ECHO) as server:
        private = f"<urn:goal:a> a trails:Goal ; trails:goalText '{phrase}' ; trails:session <urn:chat>"
        server.update(f"INSERT DATA {{ {private} }}", **secrets["ada"])
        server.update(f"{goals(['b'])} ; CREATE GRAPH <urn:empty> ; INSERT DATA {{ [] <urn:p> 1 }}", **bob)
        finished(server, **bob)
        server.update("DELETE WHERE { <urn:goal:a> trails:goalText ?text }", **bob)
        assert main([*prune, "--principal", "ada", "--dry-run"]) == 0
        assert main([*prune, "--older-than", "1d"]) == 0
        assert server.ask(mentions, **bob)
        assert main([*prune, "--principal", "ada"]) == 0
        assert not server.ask(mentions, **bob)
        assert main([*prune, "--compact"]) == main([*prune, "--older-than", "90"]) == main(prune) == 1
        everything = """SELECT * { { ?s ?p ?o FILTER(?s != <urn:kgagent:store>) } UNION { GRAPH ?g {} } }
                        ORDER BY ?s ?p ?o ?g"""
        before = server.select(everything, **bob)
    assert capsys.readouterr().out.splitlines()[:3] == [
        "Would prune 1 run and 2 session messages.",
        "Pruned 0 runs and 0 session messages.",
        "Pruned 1 run and 2 session messages.",
    ]
    assert is_in_files()
    assert main([*prune, "--compact"]) == 0
    assert not is_in_files()
    # As a kill between a compaction's two renames leaves it:
    (data / "graph").rename(data / "graph.new")
    (data / "graph.old").mkdir()
    with Server(data, llm=ECHO) as server:
        assert server.select(everything, **bob) == before
