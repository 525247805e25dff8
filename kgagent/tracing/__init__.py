"""Recording agents that kgagent does not drive, and OpenTelemetry in both directions."""

from functools import cache
from importlib.util import find_spec

NEEDS_EXTRA = "OpenTelemetry support is not installed; install kgagent with the extra [otel]."


@cache
def has_extra() -> bool:
    return bool(find_spec("opentelemetry") and find_spec("opentelemetry.proto"))
