"""Capabilities, planners and model providers that installed packages declare as entry points."""

import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from kgagent.errors import BadInput
from kgagent.llm.provider import Provider
from kgagent.llm.remote import PROVIDERS

#: Providers come first, since a module of the others may make a client as it is imported.
GROUPS = ("kgagent.providers", "kgagent.planners", "kgagent.capabilities")


def load_plugins() -> None:
    """Import them all. A broken one stops the start, since goals that need it would fail for good."""
    _load_from(tuple(sys.path))


@cache  # reading every package's metadata takes longer than opening a store
def _load_from(path: tuple[str, ...]) -> None:
    declared = entry_points()
    for group in GROUPS:
        for point in sorted(declared.select(group=group), key=lambda point: point.name):
            try:
                _load(point)
            except (Exception, SystemExit) as error:
                cause = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
                package = point.dist.name if point.dist else point.module
                raise BadInput(
                    f"Cannot load {point.name} = {point.value} in {group} ({cause.rstrip('.')}); "
                    f"repair or uninstall the package {package}."
                ) from error


def _load(point: EntryPoint) -> None:
    loaded = point.load()  # capabilities, agents and planners register themselves
    if point.group == "kgagent.providers":
        if not isinstance(loaded, Provider):
            raise BadInput("it is not a kgagent.llm.provider.Provider")
        if point.name == "mock" or PROVIDERS.setdefault(point.name, loaded) is not loaded:
            raise BadInput("another provider has that name")
