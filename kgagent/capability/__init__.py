"""Functions that agents can call: their schemas, their registry and how they run."""

from kgagent.capability.base import Capability, registry
from kgagent.capability.decorator import capability, from_function

__all__ = ["Capability", "capability", "from_function", "registry"]
