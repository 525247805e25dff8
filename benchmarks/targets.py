"""A measured ratio beside its target, and the helpers that several benchmarks share."""

import statistics
import threading
import time
from contextlib import contextmanager, suppress

import psutil


def at_least(work, ratio, target, detail=""):
    _show(work, ratio, ratio >= target, f">= {target:g}", detail)


def at_most(work, ratio, target, detail=""):
    _show(work, ratio, ratio <= target, f"<= {target:g}", detail)


def _show(work, ratio, is_met, target, detail):
    print(f"{work:58}{ratio:8.2f} {target:8}{'met' if is_met else 'MISSED':8}{detail}", flush=True)


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def in_turns(rounds, *measures):
    """The median of each measure. They take turns, so that a slow spell hits all of them."""
    found = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*found, strict=True)]


@contextmanager
def peak_memory(pid):
    """Gives a list of the resident megabytes of a process and its children, sampled until the end."""
    samples, done, root = [], threading.Event(), psutil.Process(pid)
    processes = [root, *root.children(recursive=True)]

    def sample():
        while not (samples and done.wait(0.05)):
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(one.memory_info().rss for one in processes) / 2**20)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
