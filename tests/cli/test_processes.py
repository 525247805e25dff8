import json
import os
import re
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest

from tests.support.commands import started
from tests.support.providers import HANG, call
from tests.support.server import ROOT, Server, eventually

READY = "stays up until Ctrl-C"


def shell(line):
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return subprocess.run(line, shell=True, capture_output=True, text=True, check=True, env=env).stdout


def test_serve_says_where_it_is_and_runs_the_goal_of_another_process(cli, model):
    Path("a.ttl").write_text("<urn:a> <urn:p> 41 .")
    model.script = [call("kg.query", query="SELECT ?o { <urn:a> ?p ?o }"), "Forty-one."]
    with started("serve", "--port", 0, "--load", "a.ttl", *model.flags) as server:
        url = re.search(r"http://\S+", server.wait_for(model.model))[0]
        assert httpx.get(f"{url}/health", trust_env=False, verify=False).is_success
        ran = cli("run", "How many?")
        assert ran.out == "Forty-one.\n" and re.search("-> .*41", ran.err)
        assert server.stop() == 0 and "Traceback" not in server.output


def test_serve_in_front_of_another_kgagent_says_that_it_has_the_model(tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path / "state")}
    with Server("behind") as behind, started("serve", "--port", 0, "--store", behind.url, env=env) as server:
        assert "that kgagent's own" in server.wait_for("Model ")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_steps_show_while_it_runs_and_an_interruption_cancels_it(cli, model, how):
    model.script = [call("kg.query", query="ASK {}"), HANG]
    with started("run", "Hello", *model.flags) as run:
        run.wait_for("2   -> ")
        assert run.stop(how) == 130 and "Traceback" not in run.output
    assert [one["status"] for one in json.loads(cli("runs", "--json").out)] == ["Cancelled"]


def test_the_demo_runs_from_the_wheel_and_its_lines_work_when_pasted(cli, tmp_path):
    offline = ["--no-isolation"] if find_spec("hatchling") else []
    build = [sys.executable, "-m", "build", "--wheel", *offline, "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        shipped = [*ROOT.glob("ontology/*.ttl"), *ROOT.glob("queries/*.rq")]
        assert {f"kgagent/{path.relative_to(ROOT)}" for path in shipped} <= set(wheel.namelist())
    graph = site / "kgagent/cli/demo/skerries.ttl"
    graph.write_text(graph.read_text().replace("Second Wind", "Wheel Wind"))  # shows which copy runs
    (temporary := tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(temporary), "KGAGENT_DATA": "mine", "KGAGENT_MODEL": "mine:too"}

    with ExitStack() as stack:
        with suppress(OSError):  # either way, the default port is taken
            stack.enter_context(socket.create_server(("127.0.0.1", 8000)))
        demo = stack.enter_context(started("demo", path=site, env=env))
        shown = demo.wait_for(READY)
        assert "scripted" in shown and "runs out first, in 4 days. Wheel Wind sails in 2 days" in shown
        enriched = (
            r"(?s)kgagent why :needleLight :nextBoat :secondWind\n.*value from kg.query.*1 triple removed"
        )
        assert "Its next boat is Wheel Wind." in shown and re.search(enriched, shown)
        leak, ask, answers = re.findall("^curl .*", shown, re.MULTILINE)
        shell(leak), shell(ask), shell(re.sub('"Which.*"', '"Sing."', ask))
        eventually(lambda: shell(answers).count("Succeeded") == 4)
        assert re.search("(?s)Needle Light.*Old Blinker.*Tin Puffin.*attach a real one", shell(answers))
        assert "goal: Sing." in shell(re.search(".* trace --data .*", shown)[0])
        assert demo.stop() == 0 and "Traceback" not in demo.output
    assert not list(temporary.iterdir()) and not Path("mine").exists()


def test_the_demo_stays_out_of_a_folder_of_real_work(cli):
    cli("update", "INSERT DATA { <urn:a> <urn:p> 1 }")
    assert "holds your own data" in cli("demo", "--data", "kgagent-data", status=1).err
