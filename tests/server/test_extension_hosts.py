"""An application under real gunicorn and real `flask` commands. Its scripted model answers with its pid."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

import kgagent
from kgagent.store.folder import is_locked
from tests.support.server import eventually
from tests.support.services import free_port

APP = """
import glob, os, time
import flask, kgagent
from kgagent.agent.planners import react
from kgagent.llm import LLMClient

def reply(messages):
    if "Slowly" in messages[-1].content:
        open("began", "w").close()
        agent.site.closing.wait(40)
    return f"pid {os.getpid()}"

app = flask.Flask(__name__)
given = kgagent.open() if "GIVEN" in os.environ else None
agent = kgagent.KGAgent(app, "/kg", kg=given, data="data", llm=LLMClient.mock(reply))
agent.kg.query("ASK {}")

@app.get("/ask")
def ask():
    open(f"asked{os.getpid()}", "w").close()
    while len(glob.glob("asked*")) < flask.request.args.get("workers", 1, int):  # stay busy until all are
        time.sleep(0.01)
    return react.run("Who?").answer
"""
GUNICORN = "gunicorn --no-control-socket -w 2 -b 127.0.0.1:{port} shop:app"


@pytest.fixture(autouse=True)
def _shop(tmp_path):
    (tmp_path / "shop.py").write_text(APP)


@pytest.fixture
def kg(tmp_path):
    with kgagent.open(tmp_path / "data") as graph:
        yield graph


@contextmanager
def running(folder, command, **env):
    port = free_port()
    words = [sys.executable, "-m", *command.format(port=port).split()]
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            words, cwd=folder, stdout=log, stderr=log, env=os.environ | env, process_group=0
        )
    process.url = f"http://127.0.0.1:{port}"
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        print((folder / "log").read_text())


def pid_in(answer):
    return int(answer.removeprefix("pid "))


def taker(kg):
    return pid_in(kg.wait(kg.submit("Who?"), 40).answer)


@pytest.mark.parametrize("flags", ["", " --preload"])
def test_under_gunicorn_every_worker_serves_one_takes_goals_and_another_succeeds_it(tmp_path, flags):
    with running(tmp_path, GUNICORN + flags) as master:
        eventually(lambda: is_locked(tmp_path / "data", "server"))  # by a worker, with no request so far
        with kgagent.open(tmp_path / "data") as kg:
            first = taker(kg)
            workers = {child.pid for child in master.children()}
            assert len(workers) == 2
            assert {taker(kg) for _ in range(3)} == {first} < workers
            with httpx.Client(base_url=master.url, trust_env=False, verify=False, timeout=40) as http:
                with ThreadPoolExecutor(2) as pool:
                    assert {pid_in(one.text) for one in pool.map(http.get, ["/ask?workers=2"] * 2)} == workers
                recorded = http.get("/kg/sparql", params={"query": "SELECT * { ?run trails:answer ?a }"}).text
            assert all(f"pid {pid}" in recorded for pid in workers)
            os.kill(first, signal.SIGKILL)
            assert taker(kg) in {child.pid for child in master.children()} - {first}
            slow = kg.submit("Slowly.")
            eventually((tmp_path / "began").exists)
            master.terminate()
            assert master.wait(40) == 0
            assert kg.query("ASK { ?step trails:text ?text ; trails:run/trails:goal ?goal }", goal=slow)
            assert not kg.is_served
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_gunicorn_refuses_to_preload_an_open_graph(tmp_path):
    with running(tmp_path, GUNICORN + " --preload", GIVEN="1") as master:
        assert master.wait(40) != 0
    assert "leave out kg=" in (tmp_path / "log").read_text()


def test_under_the_reloader_goals_run_in_the_newest_code_and_never_in_the_watcher(kg, tmp_path):
    with running(tmp_path, "flask --app shop run --debug --port {port}") as watcher:
        first = taker(kg)
        children = [one for one in watcher.children() if "resource_tracker" not in one.cmdline()[-1]]
        assert [child.pid for child in children] == [first]  # the tracker is the debugger's

        def has_restarted():
            (tmp_path / "shop.py").touch()
            return not psutil.pid_exists(first)

        eventually(has_restarted)
        assert taker(kg) not in (first, watcher.pid)
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_flask_shell_records_calls_and_starts_no_goal(kg, tmp_path):
    goal = kg.submit("Who?")
    typed = "import shop; app.test_client().get('/ask'); print('served:', shop.agent.kg.is_served)\n"
    command = [sys.executable, "-m", "flask", "--app", "shop", "shell"]
    done = subprocess.run(command, cwd=tmp_path, input=typed, capture_output=True, text=True, timeout=60)
    assert "served: False" in done.stdout, done.stderr
    assert kg.run(goal).status == "Queued"
    assert len(kg.query("SELECT * { ?run trails:answer ?answer }")) == 1


def test_a_fork_by_any_other_server_opens_its_own_graph_and_leaves_its_parents_open(tmp_path):
    script = (
        "import os, sys; from shop import agent, app\n"
        "if os.fork() == 0:\n"
        "    app.test_client().get('/kg/health')\n"
        "    sys.exit(agent.kg.wait(agent.kg.submit('Who?'), 40).answer != f'pid {os.getpid()}')\n"
        "print(os.wait()[1], agent.kg.query('ASK { ?run trails:answer ?answer }'), agent.kg.is_served)\n"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "0 True False\n", done.stderr
