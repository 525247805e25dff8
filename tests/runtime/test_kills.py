"""kill -9 of a real server. KGAGENT_TEST_KILLS=200 makes it the long run."""

import os
import random
import time
from collections import Counter

import pytest

from tests.support.busywork import PLANNERS
from tests.support.scripts import until
from tests.support.server import Server

KILLS = int(os.environ.get("KGAGENT_TEST_KILLS", "5"))
FINISHED_STEPS = "SELECT ?step ?end { ?step trails:run ?run ; prov:endedAtTime ?end %s }"
OPEN = "ASK { VALUES ?status { trails:Queued trails:Running } ?run trails:status ?status }"


def busy_server(tmp_path, setup=""):
    return Server(
        tmp_path / "data",
        setup=f"from tests.support import busywork; busywork.install(); {setup}",
        llm="busywork.llm",
        env={"BUSYWORK_LOG": str(tmp_path / "log")},
    )


def executions(tmp_path):
    return Counter((tmp_path / "log").read_text().splitlines())


@pytest.mark.timeout(120 + KILLS * 10)
def test_kills_at_random_moments_lose_no_step_and_repeat_no_side_effect(tmp_path):
    chance, goals, seen = random.Random(7), [], set()
    (tmp_path / "log").touch()
    with busy_server(tmp_path) as server:
        for kill in range(KILLS):
            new = [(f"urn:goal:{kill}:{planner}", planner) for planner in PLANNERS]
            triples = (
                f'<{iri}> a trails:Goal ; trails:goalText "{iri}" ; trails:planner "{how}" .'
                for iri, how in new
            )
            calls = executions(tmp_path)
            server.update(f"INSERT DATA {{ {' '.join(triples)} }}")
            until(lambda calls=calls: executions(tmp_path) != calls)  # or the kill would come first
            goals += [iri for iri, _ in new]
            time.sleep(chance.uniform(0, 0.08))
            live = server.select(FINISHED_STEPS % ". ?run trails:status trails:Running")
            seen |= {(row["step"], row["end"]) for row in live}
            time.sleep(chance.uniform(0, 0.02))
            server.kill()
            server.start()
        until(lambda: not server.ask(OPEN), 60)
        runs = server.select("SELECT ?goal ?status { ?run trails:goal ?goal ; trails:status ?status }")
        ends = [(row["step"], row["end"]) for row in server.select(FINISHED_STEPS % "")]
        charged = server.select(
            'SELECT ?out { ?call trails:capability/trails:id "charge" ; trails:output ?out }'
        )
        resumed = server.select("SELECT ?run { ?run trails:resumedAt ?time }")
        unknown = server.select('SELECT ?call { ?call trails:error ?e FILTER(CONTAINS(?e, "unknown")) }')
        by_run, by_step = (
            server.select(f"SELECT (SUM(?usd) AS ?all) {{ ?s trails:{name} ?usd }}")
            for name in ("totalCostUsd", "costUsd")
        )
    ran = executions(tmp_path)
    print(f"{KILLS} kills, {len(goals)} goals, {len(resumed)} runs resumed, {len(unknown)} outcomes unknown")
    assert sorted((row["goal"], row["status"].split("#")[1]) for row in runs) == sorted(
        (goal, "Succeeded") for goal in goals
    )
    assert resumed and seen <= set(ends)
    assert len(dict(ends)) == len(ends)  # a step that was done again would have two end times
    assert [line for line, times in ran.items() if line.startswith("charge") and times > 1] == []
    assert all(ran["charge " + row["out"].strip('"')] == 1 for row in charged)
    assert by_run == by_step


def test_after_a_kill_an_idempotent_call_runs_again_and_any_other_is_called_unknown(tmp_path):
    (tmp_path / "log").touch()
    hang = "import time; note = busywork.note; busywork.note = lambda *a: [note(*a), time.sleep(60)]"
    with busy_server(tmp_path, hang) as server:
        server.update('INSERT DATA { <urn:g> a trails:Goal ; trails:goalText "g" }')
        until(lambda: len(executions(tmp_path)) == 2)
        server.kill()
    with busy_server(tmp_path) as server:
        until(lambda: not server.ask(OPEN))
        (row,) = server.select(
            "SELECT ?id ?error { ?call trails:error ?error ; trails:capability/trails:id ?id }"
        )
    ran = executions(tmp_path)
    assert (ran["charge g/0"], ran["read g/0"], row["id"]) == (1, 2, "charge")
    assert "outcome is unknown" in row["error"]
