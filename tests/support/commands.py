"""kgagent's commands as real processes."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from tests.support.server import ROOT, eventually


class Command:
    def __init__(self, arguments, path, env):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", "kgagent", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | {"PYTHONPATH": str(path)} | env,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )

    @property
    def output(self):
        """Both streams, so far."""
        return os.pread(self._log.fileno(), 10_000_000, 0).decode()

    def wait_for(self, text):
        eventually(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output
        return self.output

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        return self.process.wait(30)


@contextmanager
def started(*arguments, path=ROOT, env=None):
    command = Command(arguments, path, env or {})
    try:
        yield command
    finally:
        command.process.kill()
        command.process.wait()
