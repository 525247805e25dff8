import json
import re
import shlex
import signal
from datetime import timedelta

import pytest

import kgagent
from kgagent import capability
from kgagent.cli.batches import describe
from kgagent.errors import BadInput, TimedOut
from kgagent.history.listing import Progress
from kgagent.history.records import Status
from kgagent.llm import LLMClient, Reply
from tests.support.commands import started
from tests.support.providers import Fault, call, results_in, texts_in
from tests.support.server import ROOT, eventually

EACH = "SELECT ?s ?name { ?s <urn:ex:name> ?name } ORDER BY DESC(?name)"
BATCH = "urn:batch:b"


@pytest.fixture
def kg():
    with kgagent.open("kgagent-data") as opened:
        opened.load(data='<urn:ex:a> <urn:ex:name> "Acme {s}" . <urn:ex:b> <urn:ex:name> "Bolt" .')
        yield opened


def listed(cli, *arguments):
    return json.loads(cli(*arguments, "--json").out)


def test_for_each_makes_one_write_and_runs_only_its_own_goals(cli, kg, model):
    other = kg.submit("Somebody else's goal")
    before = kg.store.last_change().number
    line = ("run", "--for-each", EACH, "Check {name}.", "--batch", BATCH, "--max-steps", 3)
    assert cli(*line, "--dry-run").out == "Check Bolt.\nCheck Acme {s}.\nWould insert 2 goals.\n"
    assert cli(*line, "--batch-max-cost-usd", 2, *model.flags).out.startswith("2 goals: 2 Succeeded · $0.000")
    assert kg.store.last_change().number == before + 1 and kg.run(other).status is Status.QUEUED
    tasks = [(run.task.text, run.task.about, run.task.limits.max_steps) for run in kg.batch(BATCH).runs()]
    assert tasks == [("Check Bolt.", ("urn:ex:b",), 3), ("Check Acme {s}.", ("urn:ex:a",), 3)]
    assert kg.query(f"ASK {{ <{BATCH}> trails:maxCostUsd ?usd FILTER(?usd = 2) }}")
    assert "already has goals" in cli(*line, *model.flags, status=1).err


def test_a_goals_resources_and_graphs_take_the_datas_prefixes(cli, kg, model):
    kg.load(data="@prefix ex: <urn:ex:> .")
    flags = "--about", "ex:a", "--source-graph", "default", "--target-graph", "<urn:ex:out>"
    cli("run", "Check.", "--batch", BATCH, *flags, *model.flags)
    (run,) = kg.batch(BATCH).runs()
    assert (run.task.about, run.task.target_graph) == (("urn:ex:a",), "urn:ex:out")
    assert "xe: is not declared" in cli("run", "Go.", "--target-graph", "xe:out", *model.flags, status=1).err
    with pytest.raises(BadInput, match="timedelta"):
        kg.audit("ex:a", since="7d")


def test_a_batch_that_fails_says_why_and_can_be_named_as_a_query_shows_it(cli, kg, model):
    line = "run", "--for-each", EACH, "Check {name}.", "--batch", BATCH, "--tool", "kg.serach"
    assert re.search(r"failed: .*kg\.serach", cli(*line, *model.flags, status=1).err)
    assert "nothing to undo" in cli("undo", "--batch", f"<{BATCH}>").out


def test_a_wrong_command_changes_nothing(cli, kg, model):
    kg.submit("Later", batch=BATCH)
    before = kg.store.last_change().number
    for arguments, message in (
        (("--for-each", EACH, "Check {nmae}."), "{nmae}, which the query does not select"),
        (("--for-each", "SELECT ?s { ?s a <urn:ex:None> }", "Check {s}."), "no solutions"),
        (("--for-each", "ASK {}", "Check."), "must be a SELECT"),
        (("--for-each", EACH, "Check.", "--target-graph", "nowhere"), "not a full IRI"),
        (("--for-each", EACH, "--batch", BATCH), "Give the goal's text"),
        (("Check.", "--dry-run"), "go with --for-each"),
        (("--batch", BATCH, "--review"), "exist already"),
        (("--for-each", EACH, "Check.", "--review"), "With no --target-graph"),
        (("--batch", "urn:batch:typo"), "No run is in the batch"),
    ):
        assert message in cli("run", *arguments, *model.flags, status=1).err
    for arguments, message in (
        (("run", "--batch", BATCH), "No model is set"),
        (("cancel",), "Either name"),
        (("cancel", "--batch", ""), "not a full IRI"),
        (("export", "--batch", ""), "not a full IRI"),
        (("cancel", "--status", ""), "There is no status"),
        (("retry", "--status", "queued"), "has not ended"),
        (("audit", "urn:ex:a", "--since", "soon"), "not an age"),
    ):
        assert message in cli(*arguments, status=1).err
    assert kg.store.last_change().number == before


def test_an_outage_is_waited_out_and_ctrl_c_cancels_nothing(cli, kg, model):
    model.script = Fault(401, "bad key")
    with started("run", "--for-each", EACH, "Check {s}.", *model.flags) as run:
        assert "bad key" in run.wait_for("Waiting: ")
        assert run.stop(signal.SIGINT) == 130
    go_on, cancel = (shlex.split(line) for line in re.findall(r": kgagent (\w+ --batch \S+)", run.output))
    assert [one["status"] for one in listed(cli, *cancel, "--dry-run")] == ["Queued"] * 2
    model.script = "Fine."
    assert "2 Succeeded" in cli(*go_on, *model.flags).out


def test_a_spent_budget_holds_the_batch_until_it_is_raised(cli, kg):
    batch = kg.for_each(EACH, "Check {s}.", batch_max_tokens=1)
    kg.serve_goals(LLMClient.mock("Fine.", cost_usd=0.25))
    assert "has spent its trails:maxTokens" in eventually(lambda: batch.progress().reason)
    with pytest.raises(TimedOut, match="2 of its goals have not ended"):
        batch.wait(0)
    assert "2 Succeeded · $0.50" in cli("run", "--batch", batch.iri, "--batch-max-tokens", 99_999).out


def test_the_bar_estimates_from_the_goals_that_were_worked_on():
    counts = {Status.SUCCEEDED: 15, Status.FAILED: 5, Status.CANCELLED: 10, Status.QUEUED: 60}
    progress = Progress(dict.fromkeys(Status, 0) | counts, 2.0)
    assert describe(progress, 0.5) == "30/90 · 5 failed · $2.00 of about $8.00 · 2m left"
    assert describe(Progress(progress.counts, None), 0) == "30/90 · 5 failed · cost unknown"


def test_a_retried_run_still_leads_to_its_goal_and_counts_once(cli, kg, model):
    def script(body):
        name = re.search(r"Tag (<\S+>)", texts_in(body)[-1])[1]
        if not results_in(body):
            return call("kg.add", turtle=f"{name} <urn:ex:name> {attempt} .")
        return Fault(400, "no") if attempt == 1 and name == "<urn:ex:a>" else "Done."

    model.script, attempt, goal = script, 1, f"{BATCH}/2"
    line = ("run", "--for-each", EACH, "Tag {s}.", "--batch", BATCH, "--target-graph", "default")
    assert f"kgagent retry --batch {BATCH}" in cli(*line, *model.flags, status=1).err
    (old,) = listed(cli, "retry", "--batch", BATCH, "--dry-run")
    assert kg.run(goal).iri == old["iri"]
    assert f"kgagent run --batch {BATCH}" in cli("retry", "--batch", BATCH).err
    attempt = 2
    assert cli("resume", goal, *model.flags).out == "Done.\n"
    assert "0 runs" in cli("retry", "--status", "failed").out

    traced, progress = listed(cli, "trace", old["id"]), kg.batch(BATCH).progress()
    assert (traced["goal"], traced["retried_by"]) == (goal, kg.run(goal).iri)
    assert (progress.goals, progress.counts[Status.SUCCEEDED]) == (2, 2)
    costs = [one["cost_usd"] for one in listed(cli, "runs", "--batch", BATCH)]
    assert len(costs) == 3 and progress.cost_usd == pytest.approx(sum(costs))
    assert re.search(r"Failed, retried .* \+1 -0 ", cli("runs", "--batch", BATCH, "--status", "failed").out)
    assert re.search(r"Failed,0,0\.0.*\n.*Succeeded,2,", cli("query", "batch-progress", "-f", "csv").out)
    assert goal in cli("why", "urn:ex:a", "urn:ex:name", "1").out
    assert (
        goal
        in cli("query", "why", "-p", "subject=urn:ex:a", "-p", "predicate=urn:ex:name", "-p", "object=1").out
    )
    assert old["iri"] in cli("export", "--batch", BATCH).out

    assert len(listed(cli, "undo", "--batch", BATCH, "--status", "Failed")["removed"]) == 1
    contacts = listed(cli, "audit", "urn:ex:a", "--since", "7d")
    assert [(one["goal"], one["how"][1:]) for one in contacts] == [
        (goal, ["added", "undone"]),
        (goal, ["added"]),
    ]
    assert contacts[0]["cost_usd"] == old["cost_usd"] > 0
    prompt = re.search("kgagent (prompt .*)", cli("audit", "urn:ex:b").out)[1]
    assert "Tag <urn:ex:b>." in cli(*prompt.split()).out
    assert "No run" in cli("audit", "urn:ex:a", "--since", "2999-01-01").err
    assert kg.audit("urn:ex:a", timedelta(0)) == []
    assert len(kg.undo(batch=BATCH).removed) == 2


def test_approve_and_cancel_keep_to_their_batch(cli, kg):
    @capability(id="mail.send", approval=True, description="Send a letter.")
    def send() -> str:
        return "sent"

    first, second, third = (kg.for_each(EACH, "Write to {s}.") for _ in range(3))
    kg.serve_goals(
        LLMClient.mock(lambda said: Reply("Ok.") if said[-1].role == "tool" else call("mail.send"))
    )
    assert "2 Waiting" in cli("run", "--batch", first.iri, status=4).out
    second.wait(), third.wait()
    assert "Would approve 2 calls" in cli("approve", "--batch", first.iri, "--dry-run").out
    assert len(listed(cli, "approve")) == 6
    cli("approve", "--batch", first.iri)
    assert "Cancelled 0 runs" in cli("cancel", "--batch", second.iri, "--status", "queued").out
    assert "Cancelled 2 runs" in cli("cancel", "--batch", second.iri).out
    assert first.wait().counts["Succeeded"] == second.wait().counts["Cancelled"] == 2
    assert len(third.approve()) == 2 and third.wait().counts["Succeeded"] == 2
    assert second.retry() == [] and len(second.retry("Cancelled")) == second.wait().counts["Waiting"] == 2
    assert len(second.cancel()) == second.wait().counts["Cancelled"] == 2


def test_the_other_listings_have_json_too(cli, kg):
    secret = cli("token", "create", "ann").out.strip()
    tokens = cli("token", "list", "--json").out
    assert json.loads(tokens)[0]["name"] == "ann" and secret not in tokens
    assert "audit" in [one["name"] for one in listed(cli, "query")]


def test_the_examples_beside_the_walk_through_run(cli, kg):
    page = (ROOT / "docs/batches.md").read_text()
    kg.update('INSERT DATA { GRAPH <urn:g> { <urn:s> a <http://example.org/Supplier> ; rdfs:label "Acme" } }')
    line = re.search("```sh\nkgagent (.*?)```", page, re.DOTALL)[1].replace("\\\n", "")
    assert cli(*shlex.split(line)).out.startswith("Find the country of Acme.")
    exec(re.search("```python\n(.*?)```", page, re.DOTALL)[1], {"kg": kg})

    batch = kg.for_each(EACH, "Check {s}.", batch="urn:batch:countries", max_steps=0)
    assert batch.wait().counts["Stopped"] == 2
    kg.update(re.search("```sparql\n(# Retry.*?)```", page, re.DOTALL)[1])
    assert all(run.retry_of for run in batch.runs())
