"""The Model Context Protocol over stdio."""

import os
import signal

from kgagent.cli.app import LIMITS, MODEL, TOOLS, command, opened
from kgagent.cli.terminal import logging_to_stderr
from kgagent.errors import KGAgentError
from kgagent.runtime.settings import Settings
from kgagent.vocabulary import LOCAL_PRINCIPAL
lazy from kgagent.runtime.mcp_client import NO_SDK, has_sdk
lazy from kgagent.server.access import Caller
lazy from kgagent.server.mcp import protocol, runs, tools


@command(*MODEL, *TOOLS, *LIMITS)
def mcp(settings: Settings) -> None:
    """Offer the graph, capabilities and goals to an MCP client, over stdio.

    A server that is running on the data folder takes the goals. Otherwise this command runs those of its
    client, and no others.
    """
    if not has_sdk():
        raise KGAgentError(NO_SDK)
    # The thread that reads stdin cannot be interrupted, and runs survive a kill.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(os.dup(1), "w", encoding="utf-8") as wire, logging_to_stderr(as_server=True):
        os.dup2(2, 1)  # before the user's code is imported, since it may print
        with opened(settings, create=True, with_code=True) as kg:
            kg.workspace.declared.capabilities()  # a wrong declaration should stop the start, not each call
            local = runs.Runs(kg, Caller(LOCAL_PRINCIPAL, "admin"), take=runs.OwnGoals(kg).take)
            protocol.serve_stdio(tools.Tools(local), wire)
