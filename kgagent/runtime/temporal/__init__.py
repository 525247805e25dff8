"""Runs on many machines.

The server still says when a run is due, since sessions, `after` and outages are the graph's business. It then
starts a workflow whose id is the run. Temporal queues it, gives it to one worker at a time, and gives it to
another if that one falls silent. No prompt or result enters Temporal.
"""

from importlib.util import find_spec

from kgagent.agent.workspace import Workspace
from kgagent.errors import BadInput, Refused
from kgagent.runtime.intake import Intake
from kgagent.runtime.settings import Settings
lazy from kgagent.runtime.temporal.dispatching import Dispatcher
lazy from kgagent.runtime.temporal.working import TemporalWorker

IN_FLIGHT = 500  # runs that a server has in Temporal at once


def _require(workspace: Workspace) -> None:
    if not find_spec("temporalio"):
        raise BadInput("Temporal needs its SDK; install kgagent with the extra [temporal].")
    if not workspace.store.serialises_writes:
        raise Refused(
            "With Temporal, a worker that was taken for dead could still write to this store and repeat a "
            "step; serve a data folder, and point each worker's --store at that server."
        )


def dispatcher(workspace: Workspace, settings: Settings) -> Dispatcher:
    _require(workspace)
    return Dispatcher(workspace, settings)


def worker(workspace: Workspace, settings: Settings, intake: Intake) -> TemporalWorker:
    _require(workspace)
    return TemporalWorker(workspace, settings, intake)
