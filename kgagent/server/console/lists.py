"""The inbox, batches, sessions and the catalogue."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from flask import Response

from kgagent.agent.agent import Agent, agent_names, find_agent
from kgagent.errors import BadInput, NotFound
from kgagent.history import runs
from kgagent.history.goals import open_runs
from kgagent.history.rdf import local_name
from kgagent.history.records import Status
from kgagent.history.sessions import find_session
from kgagent.history.summaries import summaries, tallies
from kgagent.server.console.visit import Visit, named, url
from kgagent.terms import from_term

PAGE = 200
MESSAGES = 60


def inbox(visit: Visit) -> Response:
    batch, run = visit.iri("batch"), visit.iri("run")
    proposed = visit.solutions(named("proposals"))
    if batch:
        proposed = [row for row in proposed if from_term(row["batch"]) == batch]
    elif run:
        family = set(runs.tree(visit.kg.store, run))
        proposed = [row for row in proposed if row["proposal"].value.partition("/")[0] in family]
    return visit.render(
        "inbox",
        calls=[] if batch or run else visit.rows(named("approvals")),
        first_call=visit.number("call"),
        proposed=proposed,
        only=batch or run,
        batch=batch,
        first=visit.number("first"),
        per_page=PAGE,
        sparql=url("sparql", name="approvals"),
    )


@dataclass
class Batch:
    iri: str = ""
    goals: Counter[str] = field(default_factory=Counter)  # by status
    known_cost_usd: float = 0
    unpriced_runs: int = 0
    last: str = ""

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced_runs else self.known_cost_usd

    @property
    def ended(self) -> int:
        return sum(self.goals[status] for status in Status if status.is_final)


def batches(visit: Visit) -> Response:
    found: dict[str, Batch] = defaultdict(Batch)
    for row in visit.rows(named("batch-progress")):
        batch = found[row["batch"]]
        batch.iri, batch.last = row["batch"], max(batch.last, row["last"])
        batch.goals[local_name(row["status"] or "")] += row["goals"]
        batch.known_cost_usd += row["knownCostUsd"]
        batch.unpriced_runs += row["unpricedRuns"]
    return visit.render(
        "batches",
        batches=sorted(found.values(), key=lambda batch: batch.last, reverse=True),
        statuses=sorted(Status, key=lambda status: (not status.is_final, status is Status.QUEUED)),
        first=visit.number("first"),
        per_page=PAGE,
        sparql=url("sparql", name="batch-progress"),
    )


def sessions(visit: Visit) -> Response:
    found, first = visit.rows(named("sessions")), visit.number("first")
    page = found[first : first + MESSAGES]
    for row in page:
        opening = visit.rows(named("conversation", session=row["session"]), max_rows=5)
        row["opening"] = next((one["text"] for one in opening if one["role"] == "user"), "")
    return visit.render(
        "sessions",
        sessions=page,
        total=len(found),
        first=first,
        per_page=MESSAGES,
        sparql=url("sparql", name="sessions"),
    )


def session(visit: Visit) -> Response:
    """Shows the newest messages; `skip` leaves out that many of them."""
    store, iri = visit.kg.store, visit.iri("iri")
    if not (iri and (record := find_session(store, iri))):
        raise NotFound("There is no such session; the Sessions page lists them.")
    messages = visit.rows(named("conversation", session=iri))
    end = max(0, len(messages) - visit.number("skip"))
    shown = messages[max(0, end - MESSAGES) : end]
    named_runs = list(dict.fromkeys(row["run"] for row in shown if row["run"]))
    found = summaries(store, named_runs)
    queued = [run for run, _, of, _ in open_runs(store) if of == iri and run not in named_runs]
    return visit.render(
        "session",
        session=record,
        messages=shown,
        earlier=end > MESSAGES and url("session", iri=f"<{iri}>", skip=visit.number("skip") + MESSAGES),
        runs={run.iri: run for run in found},
        tallies=tallies(store, named_runs),
        queued=summaries(store, queued[:MESSAGES]),
        agent=found[-1].agent if found else None,
        sparql=url("sparql", name="conversation", session=iri),
    )


def catalogue(visit: Visit) -> Response:
    workspace = visit.kg.workspace
    offered = workspace.capabilities()
    versions = defaultdict(list)
    for row in visit.rows(named("capabilities")):
        versions[row["id"]].append(row)
    agents: dict[str, Agent | BadInput] = {}
    for name in sorted(agent_names(workspace)):
        try:
            agents[name] = find_agent(workspace, name)
        except BadInput as error:
            agents[name] = error
    return visit.render(
        "catalogue",
        offered=sorted(offered.values(), key=lambda one: (one.id.startswith(("kg.", "history.")), one.id)),
        versions=versions,
        retired=sorted(versions.keys() - offered.keys()),
        agents=agents,
        triggers=workspace.declared.declarations("Trigger"),
        fired={row["trigger"]: row for row in visit.rows(named("triggers"))},
        problems=visit.rows(named("problems")),
        sparql=url("sparql", name="capabilities"),
    )
