"""`kgagent mcp` as a real process, with the SDK's client and a scripted model."""

import sys
from pathlib import Path

import pytest
from mcp import StdioServerParameters, stdio_client

import kgagent
from kgagent.cli import main
from kgagent.errors import ModelUnavailable
from kgagent.server.access import Caller
from kgagent.server.mcp.runs import OwnGoals, Runs
from kgagent.server.mcp.tools import Tools
from kgagent.vocabulary import LOCAL_PRINCIPAL
from tests.support.providers import ModelServer
from tests.support.scripts import call, script


@pytest.fixture
def command(connected, tmp_path):
    with open(tmp_path / "stderr", "w") as stderr:

        def start(*flags, **options):
            process = StdioServerParameters(
                command=sys.executable,
                args=["-m", "kgagent", "mcp", *map(str, flags)],
                env={"PYTHONPATH": str(Path(__file__).parents[2])},
                cwd=tmp_path,
            )
            return connected(stdio_client(process, stderr), **options)

        yield start


def local_tools(kg):
    return Tools(Runs(kg, Caller(LOCAL_PRINCIPAL, "admin"), take=OwnGoals(kg).take))


def test_alone_it_runs_only_its_clients_goals_and_keeps_stdout_clean(command, code, tmp_path, caplog):
    with ModelServer("openai", ["Done"]) as model:
        flags = ("--capabilities", code, "--model", model.model, "--model-url", model.url)
        with command("--data", tmp_path / "data", *flags) as client, kgagent.open(tmp_path / "data") as kg:
            other = kg.submit("Somebody else's goal")
            assert client.result("math_add", a=2, b=2) == {"sum": 4}
            assert [client.result("run_goal", text=text)["answer"] for text in "AB"] == ["Done"] * 2
            assert kg.run(other).status == "Queued"
    assert len(model.bodies) == 2
    assert (tmp_path / "stderr").read_text() == "noise while importing\nnoise while running\n"
    assert not caplog.records  # the SDK's client logs each line that is not a message


def test_beside_a_server_it_leaves_goals_to_that(command, server):
    with command("--data", server.data, mode="legacy") as client:
        assert "Oslo" in client.result("kg_describe", iri="urn:ex:oslo")
        assert client.goal("math/add", {"a": 3, "b": 4})["answer"] == 'Got {"sum":7}'


def test_with_no_model_a_goal_is_refused_and_not_left_behind(kg):
    with pytest.raises(ModelUnavailable, match="No model is set"):
        local_tools(kg).call("run_goal", {"text": "Hello"})
    assert not kg.query("ASK { ?goal a trails:Goal }")


def test_a_goal_that_is_held_up_says_why(kg):
    kg.serve_goals()
    said = Tools(Runs(kg, Caller(LOCAL_PRINCIPAL, "admin"))).call("run_goal", {"text": "Hello"}).value
    assert said["status"] == "Queued" and "No model is set" in said["reason"]


def test_following_a_goal_of_an_earlier_process_goes_on_with_it(tmp_path):
    kgagent.capability(lambda: "paid", id="pay", approval=True)
    kgagent.Agent(name="payer", llm=script(call("pay"), "Done"))
    with kgagent.open(tmp_path) as kg:
        waiting = local_tools(kg).call("run_goal", {"text": "Pay", "agent": "payer"}).value
    with kgagent.open(tmp_path) as kg:
        kg.approve(waiting["pending"][0])
        assert local_tools(kg).call("run_result", {"run": waiting["run"]}).value["answer"] == "Done"


def test_without_the_sdk_the_command_says_how_to_install_it(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert main(["mcp", "--data", str(tmp_path / "data")]) == 1
    out, err = capsys.readouterr()
    assert not out and "the extra [mcp]" in err
