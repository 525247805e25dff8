"""The ways in which a run is taken off its thread. Not Exceptions, so that no planner swallows them."""

from kgagent.history.records import Limits, Status


class Halt(BaseException):
    """Ends every run up to the one whose budget is `owner`; with no owner, all of the tree."""

    status: Status

    def __init__(self, reason: str, owner: object = None) -> None:
        super().__init__(reason)
        self.reason, self.owner = reason, owner


class Wait(Halt):
    """A call needs somebody's approval."""

    status = Status.WAITING

    def __init__(self, reason: str, *calls: str) -> None:
        super().__init__(reason)
        self.calls = calls


class Pause(Halt):
    """The model is down, the day's money is spent or the server is stopping; the run goes on later."""

    status = Status.QUEUED

    def __init__(self, reason: str, cause: object = None) -> None:
        super().__init__(reason)
        self.cause = cause  # what it waits for: a model's client or name, or a budget
        self.lost_s = 0.0  # spent finding that out, and not counted against the run's time


class Stop(Halt):
    """A limit was reached; `reason` is its name in the ontology."""

    status = Status.STOPPED
    limits: Limits | None = None  # the owner's, at that moment


class Cancel(Halt):
    status = Status.CANCELLED


def gravest(errors: list[BaseException]) -> BaseException:
    """Which of the errors of parallel calls decides what becomes of the run."""
    rank: dict[type, int] = {Wait: 1, Pause: 2, Stop: 3, Cancel: 4}
    worst = max(errors, key=lambda error: rank.get(type(error), 5))
    if isinstance(worst, Wait):
        return Wait(
            worst.reason, *(call for error in errors if isinstance(error, Wait) for call in error.calls)
        )
    return worst
