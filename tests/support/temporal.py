"""A real Temporal development server, and real `kgagent worker` processes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.scripts import until

TEMPORAL = shutil.which("temporal")
ROOT = Path(__file__).parents[2]


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def temporal_server():
    """Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [TEMPORAL, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: _answers(port))
            check = [TEMPORAL, "operator", "namespace", "describe", "-n", "default"]
            address = f"127.0.0.1:{port}"
            until(lambda: subprocess.run([*check, "--address", address], capture_output=True).returncode == 0)
            yield address
        finally:
            process.kill()


@contextmanager
def workers(count, flags, env=None):
    """Gives the processes, once they all take goals."""
    command = [sys.executable, "-m", "kgagent", "worker", *map(str, flags)]
    env = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) for _ in range(count)]
    try:
        for process in processes:
            assert "is taking goals" in process.stdout.readline()
        yield processes
    finally:
        for process in processes:
            process.send_signal(signal.SIGKILL)
            process.communicate()
