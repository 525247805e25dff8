"""Real data folders, real runaway queries and real processes to kill."""

import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import psutil

from kgagent.store.base import Commit, Query, Update, View
from kgagent.store.results import solutions

ROOT = Path(__file__).parents[2]


def cross_product(patterns):
    """A pattern with 10 ** `patterns` solutions, which needs no data."""
    return " ".join(f"VALUES ?v{n} {{ 0 1 2 3 4 5 6 7 8 9 }}" for n in range(patterns))


ENDLESS = f"SELECT (COUNT(*) AS ?n) {{ {cross_product(12)} }}"
HOG = f"SELECT * {{ {cross_product(9)} }} ORDER BY RAND()"
INCREMENT = Update(
    "DELETE { <urn:c> <urn:n> ?old } INSERT { <urn:c> <urn:n> ?new } "
    "WHERE { OPTIONAL { <urn:c> <urn:n> ?old } BIND(COALESCE(?old, 0) + 1 AS ?new) }"
)


def step(number):
    return Commit(f'<urn:step:{number}> <urn:p> "{number}" .\n')


def value(store, text, **options):
    _, [row] = solutions(store.query(Query(text, **options)))
    return int(row[0].value)


def steps(store, **options):
    text = "SELECT (COUNT(*) AS ?n) { GRAPH <urn:kgagent:history> { ?step <urn:p> ?number } }"
    return value(store, text, **options)


def counter(store, **options):
    return value(store, "SELECT ?n { <urn:c> <urn:n> ?n }", **{"view": View.DATA, **options})


def workers(folder):
    """The worker processes that have files of `folder` open."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(Path(file.path).is_relative_to(folder) for file in process.open_files()):
                found += [process] if "kgagent.store.process.child" in " ".join(process.cmdline()) else []
    return sorted(found, key=psutil.Process.create_time)


def cpu_s(processes):
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def is_idle(folder):
    processes = workers(folder)
    before = cpu_s(processes)
    time.sleep(0.15)
    return cpu_s(processes) - before < 0.03


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, within_s=15):
    deadline = time.monotonic() + within_s
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def in_background(work, *arguments, **options):
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


@contextmanager
def elsewhere(folder, code):
    """Another process, which opens `folder` as `store`, runs `code` and waits. Yields once `code` prints."""
    script = (
        "import os, pathlib, sys, time\n"
        "from kgagent.store.base import *\n"
        "from kgagent.store.folder import *\n"
        "from tests.support.folders import *\n"
        "store = FolderStore(pathlib.Path(sys.argv[1]))\n"
        f"{code}\n"
        "sys.stdin.read()"
    )
    command = [sys.executable, "-u", "-c", script, folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, process_group=0, text=True, **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()
