import json
import re
from pathlib import Path

import pytest

import kgagent
from kgagent import Agent, capability
from kgagent.agent.planners import react
from kgagent.history.finding import newest_runs
from kgagent.history.records import Status
from kgagent.history.tail import Tail
from kgagent.llm import LLMClient, Reply
from kgagent.messages import ToolCall
from kgagent.runtime.settings import Settings
from tests.support.providers import Fault, call, results_in
from tests.support.scripts import until

GATED = '''
from kgagent import capability

@capability(id="mail.send", approval=True)
def send(to: str) -> str:
    """Send a letter."""
    return f"sent to {to}"
'''


@pytest.fixture
def kg():
    with kgagent.open("kgagent-data") as opened:
        yield opened


def once(name, **arguments):
    """A script that makes one call, and answers with its result."""
    return lambda body: f"Got {results_in(body)[0]}" if results_in(body) else call(name, **arguments)


def run_id(outcome):
    return re.search(r"· run (\w+)", outcome.err)[1]


def test_the_list_says_why_goals_are_queued(cli, kg):
    kg.serve_goals()
    goal = kg.submit("With no model")
    reason = until(lambda: kg.run(goal).reason)
    assert f"Queued: {reason[:30]}" in cli("runs").err


def test_a_run_can_be_watched_listed_traced_and_replayed(cli, kg, model):
    model.script = once("kg.query", query="SELECT (6 * 7 AS ?n) {}")
    other = kg.submit("Somebody else's goal")
    ran = cli("run", "What is [b]it[/b]?\x1b[2J", *model.flags)
    assert ran.out.startswith("Got ") and "42" in ran.out
    assert re.search(r"(?s)2 kg.query .*6 \* 7.*2   -> .*42.*Succeeded .* tokens in.*\$0\.00", ran.err)
    assert kg.run(other).status is Status.QUEUED

    listed = json.loads(cli("runs", "--json").out)
    assert [one["status"] for one in listed] == ["Succeeded", "Queued"]
    assert listed[0]["cost_usd"] > 0 and listed[1]["text"] == "Somebody else's goal"
    assert run_id(ran) not in cli("runs", "--status", "queued").out
    for shown in (cli("runs", "-n", 1).out, cli("trace").out):
        assert run_id(ran) in shown and r"What is [b]it[/b]?\u001b[2J" in shown

    sent = [{k: v for k, v in body.items() if not k.startswith("stream")} for body in model.bodies]
    assert json.loads(cli("prompt", run_id(ran), 1).out).items() >= sent[0].items()
    last = json.loads(cli("trace", "--json").out)["steps"][2]["iri"]
    assert json.loads(cli("prompt", last).out)["messages"] == sent[1]["messages"]
    assert "these are: 1, 3" in cli("prompt", run_id(ran), 2, status=1).err
    assert "same 3 steps" in cli("replay", run_id(ran)).out

    forked = cli("fork", run_id(ran), "--at", 2, "--observation", "nothing", *model.flags)
    assert forked.out == "Got nothing\n" and len(model.bodies) == 3
    assert re.search(f"(?s)fork of {run_id(ran)}.*shared", cli("trace", run_id(forked)).out)


def test_an_outage_says_why_and_leaves_no_goal_to_run_later(cli, kg, model):
    model.script = Fault(401, "bad key")
    assert "cancelled" in cli("run", "Hello", *model.flags, status=1).err
    assert [run.status for run in newest_runs(kg.store, 5)] == [Status.CANCELLED]


def test_a_wrong_goal_fails_with_its_reason(cli, kg, model):
    assert "kg.qeury" in cli("run", "Hello", "--tool", "kg.qeury", *model.flags, status=1).err


def test_a_stopped_run_goes_on_with_a_larger_limit(cli, kg, model):
    model.script = once("kg.query", query="ASK {}")
    stopped = cli("run", "Hello", "--max-steps", 1, *model.flags, status=3)
    assert f"kgagent resume {run_id(stopped)} --max-steps N" in stopped.err
    assert "No model is set" in cli("resume", run_id(stopped), status=1).err
    assert cli("resume", run_id(stopped), "--max-steps", 5, *model.flags).out.startswith("Got")
    assert len(model.bodies) == 2


@pytest.mark.parametrize(
    ("answer", "seen"), [((), "sent to port"), (("--reject", "--reason", "too late"), "too late")]
)
def test_approval(cli, kg, model, answer, seen, monkeypatch):
    monkeypatch.syspath_prepend(Path("tools").absolute())
    Path("tools").mkdir()
    Path("tools/letters.py").write_text(GATED)
    model.script = once("mail.send", to="port")
    flags = ("--capabilities", "tools", *model.flags)
    waiting = cli("run", "Write", *flags, status=4)
    assert f"kgagent approve {run_id(waiting)}" in waiting.err
    name, tool, _ = cli("approve").out.split(maxsplit=2)
    assert tool == "mail.send"
    assert "kgagent resume" in cli("approve", name if answer else run_id(waiting), *answer).err
    assert "Nothing waits" in cli("approve", name, status=1).err
    assert seen in cli("resume", run_id(waiting), *flags).out


def test_cancel(cli, kg):
    goal = kg.submit("Later")
    assert "is cancelled" in cli("cancel", goal).out
    assert "already ended" in cli("cancel", goal).out
    assert "cannot go on" in cli("resume", goal, status=1).err


def test_with_a_server_it_follows_refuses_ignored_flags_and_raises_limits(cli, kg, model):
    model.script = once("kg.query", query="ASK {}")
    kg.serve_goals(model.client())
    assert "would ignore --model" in cli("run", "Hello", "--model", "ollama:x", status=1).err
    stopped = cli("run", "Hello", "--max-steps", 1, status=3)
    assert "2 kg.query" in stopped.err
    resumed = cli("resume", run_id(stopped), "--max-steps", 5)
    assert resumed.out.startswith("Got") and "kg.query" not in resumed.err
    assert kg.query("SELECT ?n { ?goal a trails:Goal ; trails:maxSteps ?n }") == [{"n": 5}]


def test_a_server_with_no_model_does_not_leave_the_command_hanging(cli, kg):
    kg.serve_goals()
    assert "No model is set" in cli("run", "Hello", status=1).err
    assert newest_runs(kg.store, 1)[0].status is Status.CANCELLED


def test_nested_calls_and_children_show_under_their_call(cli, kg):
    child = Agent(name="child", llm=LLMClient.mock("from the child", cost_usd=0.25), tools=[])

    @capability(id="ask")
    def ask(ctx) -> str:
        """Ask around."""
        LLMClient.mock("inner", cost_usd=0.5).complete([{"role": "user", "content": "Hm?"}])
        return child.run("Help").answer

    result = react.run("Go", llm=LLMClient.mock([call("ask"), Reply("Done")]), tools=[ask])
    traced = json.loads(cli("trace", "--json").out)
    step = traced["steps"][1]
    assert (step["steps"][0]["text"], step["runs"][0]["answer"]) == ("inner", "from the child")
    assert [one["cost_usd"] for one in json.loads(cli("runs", "--json").out)] == [0.75]
    assert re.search(r"│   └── Run \w+ Succeeded", cli("trace").out)

    tail = Tail(kg.store, result.iri)
    order = [("completion", 0), ("call", 0), ("completion", 1), ("completion", 1), ("result", 0)]
    assert [(one.kind, one.depth) for one in tail.news()] == [*order, ("completion", 0)]
    assert tail.news() == []


def test_a_named_query_takes_prefixed_names_and_runs_are_found_by_their_words(cli):
    add = ToolCall.of("kg.add", turtle='ex:a rdfs:seeAlso ex:b ; rdfs:label "note: one" .')
    with kgagent.open(Settings().data) as kg:
        kg.load(data="@prefix ex: <https://example.org/> . ex:a a ex:T . ex:b a ex:T .")
        run = react.run("Link.", llm=LLMClient.mock([Reply("", (add,)), "Done."]), target_graph="default").iri
    for predicate, value in (("rdfs:seeAlso", "ex:b"), ("rdfs:label", "note: one")):
        values = ("-p", "subject=ex:a", "-p", f"predicate={predicate}", "-p", f"object={value}")
        assert run in cli("query", "why", *values).out
    assert run in cli("runs", "--text", "LINK", "--agent", "react", "--json").out
    assert "No run matches" in cli("runs", "--user", "nobody").err
