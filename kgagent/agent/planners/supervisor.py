"""Supervisor: ReAct whose tools are other agents."""

from kgagent.agent.planner import planner
from kgagent.agent.planners.react import act
from kgagent.agent.run import Run

INSTRUCTIONS = (
    "You lead a team of agents, each of which is a tool. Split the user's goal into tasks and hand each "
    "to the agent that suits it. An agent sees only the task that you write. Tasks that you hand out in one "
    "turn run side by side. When you have what you need, give the answer yourself."
)


@planner("supervisor", delegates=True)
def supervisor(run: Run) -> str:
    return act(run, run.conversation(INSTRUCTIONS), run.tools).text
