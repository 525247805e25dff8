"""Commands that steer a run: approve and cancel."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kgagent.cli import terminal, wording
from kgagent.cli.app import RunName, command, opened
from kgagent.errors import BadInput, NotFound
from kgagent.history.records import Status
from kgagent.runtime.settings import Settings

if TYPE_CHECKING:
    from kgagent.history.listing import WaitingCall
    from kgagent.runtime.graph import KnowledgeGraph


@command()
def approve(
    settings: Settings,
    name: Annotated[
        str | None, Argument(metavar="[CALL|RUN]", help="One call, or a run for all of its calls that wait.")
    ] = None,
    reject: Annotated[bool, Option("--reject", help="Refuse it; the model is told so.")] = False,
    reason: Annotated[str | None, Option(help="Why, for the history and, on a rejection, the model.")] = None,
) -> None:
    """Approve or reject calls that wait, or list them."""
    from kgagent.cli.following import show_waiting
    from kgagent.history.listing import short_id, waiting_calls
    from kgagent.history.runs import root_of

    if name is None and (reject or reason):
        raise BadInput("Name the call or the run to answer; `kgagent approve` alone lists what waits.")
    with opened(settings) as kg:
        if name is None:
            calls = waiting_calls(kg.store)
            return (
                show_waiting(calls, stderr=False) if calls else terminal.note("No call waits for approval.")
            )
        for call in (calls := _calls(kg, name)):
            kg.approve(call.iri, not reject, reason)
            verb = "Rejected" if reject else "Approved"
            terminal.say(f"{verb} {short_id(call.iri)}  {call.tool}  {terminal.brief(call.input)}")
        root = root_of(kg.store, calls[0].run)
        if root.goal and kg.is_served:
            return terminal.note("The server goes on with the run.")
        when = " now, not when a server next starts" if root.goal else ""
        return terminal.note(
            f"To go on{when}: {wording.command_line(settings, 'resume', short_id(root.iri))}"
        )


def _calls(kg: "KnowledgeGraph", name: str) -> "list[WaitingCall]":
    from kgagent.cli.following import waiting_in
    from kgagent.history.listing import step_iri, waiting_calls

    if iri := step_iri(name):
        calls = [call for call in waiting_calls(kg.store) if call.iri == iri]
    else:
        calls = waiting_in(kg, kg.run(name).iri)
    if not calls:
        raise NotFound(f"Nothing waits for approval at {name}; `kgagent approve` lists what does.")
    return calls


@command()
def cancel(settings: Settings, run: RunName) -> None:
    """Stop a run and the runs that it delegated to."""
    from kgagent.cli import goals
    from kgagent.history.listing import short_id

    with opened(settings) as kg:
        record = kg.run(run)
        status = goals.cancel(kg, record.iri)
    name = f"The run {short_id(record.iri)}"
    if status is Status.CANCELLED and not record.status.is_final:
        terminal.say(f"{name} is cancelled.")
    elif status.is_final:
        terminal.say(f"{name} had already ended: {status}.")
    else:
        terminal.say(f"{name} is told to stop, and will once its process answers.")
