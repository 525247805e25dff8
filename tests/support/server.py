"""A real server process for tests.

    with Server(tmp_path / "data", query_timeout=1) as server:
        server.update("INSERT DATA { <urn:a> <urn:b> 1 }")
        assert server.select("SELECT ?o { ?s <urn:b> ?o }") == [{"o": "1"}]

Keyword arguments are settings. `llm` is a Python expression in which `LLMClient` is known, such as
"LLMClient.mock(response='Done.')", and `setup` is Python that the process runs before it serves.
"""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]

_MAIN = """
import json, sys
from kgagent.errors import KGAgentError
from kgagent.runtime.settings import read_settings
from kgagent.server.serve import serve

settings, setup, llm, pipe = json.loads(sys.argv[1])
exec(setup)
if llm:
    from kgagent.llm import LLMClient
try:
    serve(read_settings(settings), llm and eval(llm), lambda url: open(pipe, "w").write(url))
except KGAgentError as error:
    sys.exit(str(error))
"""


class FailedToStart(Exception):
    """Its text is what the process printed."""

    def __init__(self, output, returncode):
        super().__init__(output)
        self.returncode = returncode


class Server:
    def __init__(self, data, *, llm=None, setup="", env=None, **settings):
        self.data = Path(data).absolute()
        self.settings = {"data": self.data, "port": 0, **settings}
        self.llm, self.setup, self.env = llm, setup, env or {}
        self.process = self.http = self.url = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def pid(self):
        return self.process.pid

    @property
    def output(self):
        """What the newest process has printed so far."""
        return os.pread(self._log.fileno(), 10_000_000, 0).decode(errors="replace")

    def start(self, **changed):
        """Returns once it answers. With port 0, `url` and `http` are new each time."""
        self.settings |= changed
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        env = {name: value for name, value in os.environ.items() if not name.startswith("KGAGENT_")}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
        ready, pipe = os.pipe()
        arguments = json.dumps([self.settings, self.setup, self.llm, pipe], default=str)
        self.process = subprocess.Popen(
            [sys.executable, "-c", _MAIN, arguments],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[pipe],
            env=env | self.env,
        )
        os.close(pipe)
        self.url = os.read(ready, 1000).decode() if select.select([ready], [], [], 60)[0] else ""
        os.close(ready)
        if not self.url:
            try:
                self.process.wait(10)
            finally:
                self.kill()
            raise FailedToStart(self.output, self.process.returncode)
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        return self

    def kill(self):
        return self.stop(signal.SIGKILL)

    def stop(self, how=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(how)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()
            if self.http:
                self.http.close()

    def query(self, text, path="/sparql", **options):
        """The raw response. `options` are httpx's."""
        return self.http.post(path, data={"query": text}, **options)

    def select(self, text, path="/sparql", **options):
        """Rows of each term's text."""
        rows = _checked(self.query(text, path, **options)).json()["results"]["bindings"]
        return [{name: term["value"] for name, term in row.items()} for row in rows]

    def ask(self, text, path="/sparql", **options):
        return _checked(self.query(text, path, **options)).json()["boolean"]

    def update(self, text, path="/sparql", **options):
        _checked(self.http.post(path, data={"update": text}, **options))

    def wait_for(self, text, timeout=30, **options):
        """The rows of a SELECT, once it has any."""
        return eventually(lambda: self.select(text, **options), timeout)


def eventually(probe, timeout=30):
    """The first true result of `probe`."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"Still {result!r} after {timeout} s."
        time.sleep(0.02)
    return result


def _checked(response):
    assert response.is_success, f"{response.status_code}: {response.text}"
    return response
