"""The walk-through in docs/batches.md at two sizes, on a real server with a scripted model on loopback.

From the project's root: python -m benchmarks.batch [SMALL LARGE], which are 2000 and 20000 by default.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.walkthrough import walk_through

SLACK = 1.2  # ten times the goals may take twelve times as long


def seconds_for(size):
    times = []

    def report(stage, seconds):
        times.append(seconds)
        print(f"{size:>7,} goals  {stage:<11}{seconds:8.2f} s", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        walk_through(Path(folder) / "data", size, report)
    return sum(times)


if __name__ == "__main__":
    small, large = map(int, sys.argv[1:] or (2000, 20_000))
    first, second = seconds_for(small), seconds_for(large)
    print(f"{small:,} goals: {first:.1f} s. {large:,}: {second:.1f} s, {second / first:.1f} times as long.")
    assert second / first <= SLACK * large / small, "the time grows faster than the batch"
