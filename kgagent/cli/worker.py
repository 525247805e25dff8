"""A process that runs goals and serves nothing."""

import signal
from contextlib import suppress

from kgagent.cli.app import LIMITS, MODEL, TOOLS, command, opened
from kgagent.cli.terminal import logging_to_stderr, say
from kgagent.errors import Refused
from kgagent.runtime.settings import Settings


@command(*MODEL, *TOOLS, "workers", *LIMITS, "temporal", "temporal_queue")
def worker(settings: Settings) -> None:
    """Run goals: those that Temporal hands out or, without --temporal, the store's."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        logging_to_stderr(as_server=True),
        opened(settings, with_code=True) as kg,
        suppress(KeyboardInterrupt),
    ):
        if kg.opened.is_kgagent and not settings.temporal:
            raise Refused(
                f"Only Temporal hands out the goals of {kg.opened.url}; give --temporal there and here."
            )
        source = f"Temporal at {settings.temporal}" if settings.temporal else "the store"
        kg.work(on_ready=lambda: say(f"kgagent is taking goals from {source}, {settings.workers} at a time."))
