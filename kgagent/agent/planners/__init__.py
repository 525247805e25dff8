"""The built-in planners. A run in progress is checked against their prompts, so reword those sparingly."""

from kgagent.agent.planners.plan_and_execute import plan_and_execute
from kgagent.agent.planners.react import react
from kgagent.agent.planners.reflexion import reflexion
from kgagent.agent.planners.supervisor import supervisor

__all__ = ["plan_and_execute", "react", "reflexion", "supervisor"]
