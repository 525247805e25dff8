"""Every error that kgagent raises, sorted by who must act. A message is one sentence: cause and fix."""


class KGAgentError(Exception):
    """The base of every error that kgagent raises."""


class BadInput(KGAgentError, ValueError):
    """The caller must change what they sent: a query, a file, a goal, an argument or a setting."""


class NotFound(KGAgentError, LookupError):
    """The graph, run, step or capability that the caller named does not exist."""


class Refused(KGAgentError):
    """The request is well formed but not allowed."""


class TooLarge(KGAgentError):
    """The input is past a stated limit, or the work passed the memory cap."""


class TimedOut(KGAgentError, TimeoutError):
    """The work passed its time limit."""


class StoreUnavailable(KGAgentError):
    """The store cannot serve now (closed, overloaded, a full disk); the same request may work later."""


class Superseded(StoreUnavailable):
    """A commit's `only_if` no longer holds, so nothing was written: someone else has the work now."""


class ModelError(KGAgentError):
    """The provider rejected this one request, and would reject it again."""


class ModelUnavailable(ModelError):
    """No request to this model works now (no key, an unknown model, an outage); work can wait for it."""


class CapabilityError(KGAgentError):
    """A capability failed. Raise it from a capability to tell the model why, with no retry."""


class Diverged(KGAgentError):
    """Today's code asks for other steps than the ones that a run recorded."""


class ApprovalNeeded(KGAgentError):
    """`invoke` has recorded a call that waits for approval; `iri` is the call and `run` its run."""

    def __init__(self, iri: str, run: str) -> None:
        super().__init__(f"The call <{iri}> needs approval; approve it, then resume the run <{run}>.")
        self.iri, self.run = iri, run
