"""Runs, sessions, agents and planners."""

from kgagent.agent import planners
from kgagent.agent.agent import Agent
from kgagent.agent.context import Context
from kgagent.agent.planner import Planner
from kgagent.agent.result import PlanResult
from kgagent.agent.run import Run
from kgagent.agent.session import Session

__all__ = ["Agent", "Context", "PlanResult", "Planner", "Run", "Session", "planners"]
