"""Real triple stores for tests, on loopback only. A test is skipped, with the reason, if one is missing.

with Oxigraph(tmp_path) as service:
    kg = kgagent.open(service.url, store_update=service.update_url)
"""

import shutil
import socket
import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.support.server import eventually


def program(name, how):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH; {how}.")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Service:
    """It keeps its files and its port through `kill` and `start`."""

    auth = None

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.port = directory, free_port()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with (self.directory / "output").open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        eventually(self._answers, 90)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def update(self, text):
        """As another client of the store."""
        self._post(self.update_url, update=text).raise_for_status()

    def _post(self, url, **form):
        return httpx.post(url, data=form, auth=self.auth, trust_env=False, verify=False)

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "output").read_text()
        with suppress(httpx.TransportError):
            return self._post(self.url, query="ASK {}").status_code in (200, 401)


class Oxigraph(Service):
    def __init__(self, directory):
        binary = program("oxigraph", "install it with `pip install oxigraph`")
        super().__init__(directory)
        self.command = [binary, "serve", "--location", "db", "--bind", f"127.0.0.1:{self.port}"]
        self.url, self.update_url = (f"http://127.0.0.1:{self.port}/{path}" for path in ("query", "update"))


class Virtuoso(Service):
    """A new database, whose administrator has Virtuoso's initial password."""

    MAX_ROWS = 10_000  # as in the configuration that Virtuoso ships
    auth = httpx.DigestAuth("dba", "dba")

    def __init__(self, directory):
        binary = program("virtuoso-t", "install Debian's virtuoso-opensource-7-bin")
        super().__init__(directory)
        (directory / "virtuoso.ini").write_text(
            "[Database]\nDatabaseFile = virtuoso.db\nTransactionFile = virtuoso.trx\n"
            f"[Parameters]\nServerPort = 127.0.0.1:{free_port()}\nDisableUnixSocket = 1\n"
            "CaseMode = 2\nNumberOfBuffers = 10000\n"
            f"[HTTPServer]\nServerPort = 127.0.0.1:{self.port}\nServerThreads = 10\n"
            "MaxKeepAlives = 20\nKeepAliveTimeout = 10\n"
            f"[SPARQL]\nResultSetMaxRows = {self.MAX_ROWS}\n"
        )
        capped = 'ulimit -v 6000000; exec "$@"'  # it has no memory limit of its own
        self.command = ["sh", "-c", capped, "sh", binary, "+foreground", "+configfile", "virtuoso.ini"]
        self.url = self.update_url = f"http://dba:dba@127.0.0.1:{self.port}/sparql-auth"
