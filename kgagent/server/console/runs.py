"""The list of runs."""

from dataclasses import fields

from flask import Response

from kgagent.agent.agent import agent_names
from kgagent.agent.planner import planners
from kgagent.history.finding import Filters, matching, newest_runs, place_of
from kgagent.history.listing import short_id, status_named
from kgagent.history.records import Status
from kgagent.history.summaries import tallies
from kgagent.server.console.querying import standing_alone
from kgagent.server.console.visit import Visit, url

PAGE = 40


def page(visit: Visit) -> Response:
    kg = visit.kg
    given = {one.name: value for one in fields(Filters) if (value := visit.get(one.name))}
    filters = Filters(
        given.get("session"),
        given.get("batch"),
        given.get("text"),
        status_named(given.get("status")),
        given.get("agent"),
        given.get("user"),
    )
    before = kg.run(name) if (name := visit.get("before")) else None
    found = newest_runs(kg.store, PAGE + 1, filters, before)
    return visit.render(
        "runs",
        found=found[:PAGE],
        tallies=tallies(kg.store, [run.iri for run in found[:PAGE]]),
        filters=given,
        older=len(found) > PAGE and url("runs", **given, before=short_id(found[PAGE - 1].iri)),
        sparql=url("sparql", query=standing_alone(matching(filters, place_of(before), PAGE))),
        statuses=list(Status),
        agents=sorted(agent_names(kg.workspace)),
        planners=sorted(planners),
    )
