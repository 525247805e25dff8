"""Starting up, beside importing LangGraph. Each figure is a whole process, the interpreter's start included.

python -m benchmarks.start
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.targets import at_most, in_turns, seconds

COMMANDS = {
    "import kgagent": [sys.executable, "-c", "import kgagent"],
    "kgagent --help": [Path(sys.executable).with_name("kgagent"), "--help"],
    "LangGraph": [sys.executable, "-c", "from langgraph.graph import StateGraph"],
}

if __name__ == "__main__":
    runs = (
        partial(subprocess.run, command, check=True, capture_output=True) for command in COMMANDS.values()
    )
    *ours, theirs = in_turns(9, *(partial(seconds, run) for run in runs))
    for name, mine in zip(COMMANDS, ours, strict=False):
        at_most(f"{name}, over LangGraph's import", mine / theirs, 0.25, f"{mine:.3f} and {theirs:.3f} s")
