"""Starting and stopping."""

import signal
import socket
import time
from pathlib import Path

import httpx
import psutil
import pytest

from kgagent.errors import KGAgentError, Refused
from kgagent.runtime.settings import Settings
from kgagent.server.access import check_address
from kgagent.server.serve import serve
from kgagent.server.tokens import create_token, list_tokens
from tests.support.server import FailedToStart, Server, eventually


def any_alive(processes):
    try:
        return any(process.status() != psutil.STATUS_ZOMBIE for process in processes if process.is_running())
    except psutil.NoSuchProcess:
        return True  # look again


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0), (signal.SIGINT, 0)])
def test_a_signal_leaves_nothing_behind_and_the_same_port_and_folder_serve_again(tmp_path, how, code):
    with Server(tmp_path / "data") as server:
        server.update("INSERT DATA { <urn:a> <urn:b> 1 }")
        children = psutil.Process(server.pid).children(recursive=True)
        assert children
        with httpx.stream("GET", server.url + "/events", trust_env=False):
            assert server.stop(how) == code
        assert "Traceback" not in server.output
        server.start(port=httpx.URL(server.url).port)
        assert server.ask("ASK { <urn:a> <urn:b> 1 }")
        eventually(lambda: not any_alive(children), 5)


def test_a_second_server_on_the_folder_exits_with_one_line_that_names_it(server):
    with pytest.raises(FailedToStart) as failure:
        Server(server.data).start()
    [line] = str(failure.value).splitlines()
    assert str(server.data) in line
    assert failure.value.returncode == 1
    assert server.ask("ASK {}")


def test_a_port_in_use_is_named_even_if_its_owner_would_share_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as owner:
        port = owner.getsockname()[1]
        with pytest.raises(KGAgentError, match=f"port {port}: the port is in use"):
            serve(Settings(data=tmp_path / "data", port=port))
    assert not (tmp_path / "data").exists()


def test_an_address_beyond_loopback_is_refused_without_a_token(tmp_path):
    with pytest.raises(Refused, match="needs a token"):
        serve(Settings(data=tmp_path / "data", host="0.0.0.0", port=0))


def test_the_tokens_of_a_folder_under_the_home_directory_are_found(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    create_token(tmp_path / "data", "ada", "read")
    assert [token.name for token in list_tokens(Path("~/data"))] == ["ada"]
    check_address(Settings(data=Path("~/data"), host="0.0.0.0"))  # raises if it finds none


def test_a_write_in_progress_finishes_before_the_server_stops(tmp_path):
    def body():
        yield b"<urn:a> <urn:b> "
        eventually(lambda: list(server.data.glob("run/uploads/*")))
        server.process.terminate()
        time.sleep(0.2)
        yield b"1 ."

    with Server(tmp_path / "data") as server:
        assert server.http.put("/store", content=body(), headers={"Content-Type": "text/turtle"}).is_success
        assert server.process.wait(10) == 0


def test_on_ready_can_use_the_server_and_its_failure_stops_it(tmp_path):
    def on_ready(url):
        raise LookupError(httpx.get(url + "/health", trust_env=False).text)

    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(LookupError, match="ok"):
        serve(Settings(data=tmp_path / "data", port=0), on_ready=on_ready)
    assert signal.getsignal(signal.SIGTERM) is handler
