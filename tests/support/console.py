"""Runs for the console to show. They really run, on the demo's graph; only the model is scripted."""

import json
import time
from html.parser import HTMLParser
from types import SimpleNamespace

from kgagent import Agent, capability
from kgagent.agent import Session
from kgagent.agent.planners import plan_and_execute, react, reflexion, supervisor
from kgagent.cli.demo import GRAPH
from kgagent.errors import CapabilityError
from kgagent.history.listing import short_id
from kgagent.llm import LLMClient
from kgagent.messages import Reply, ToolCall

ORM = "https://example.org/orm/"
LOG = ORM + "log"
DELIVERY = ":needleLight rdfs:seeAlso :secondWind ."
LOWEST = """SELECT ?light ?days ?island {
  ?light :daysOfFuel ?days ; :standsOn ?island
} ORDER BY ?days LIMIT 3"""


class Page(HTMLParser):
    """A response's visible text, its links by their text, and its elements' attributes."""

    def __init__(self, response):
        super().__init__()
        self.response, self.elements, self.links = response, [], {}
        self._words, self._href = [], None
        self.feed(response.text)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append(dict(attrs, tag=tag))
        self._href = dict(attrs).get("href") if tag == "a" else self._href

    def handle_endtag(self, tag):
        self._href = None if tag == "a" else self._href

    def handle_data(self, data):
        self._words.append(data)
        if self._href:
            self.links.setdefault(data.strip(), self._href)

    def ids(self, start):
        return [one["id"].removeprefix(start) for one in self.elements if one.get("id", "").startswith(start)]


class Reader:
    """Uses a console through Flask's test client."""

    def __init__(self, app, prefix=""):
        self.app, self.client, self.prefix, self.headers = app, app.test_client(), prefix, {}

    def get(self, path, /, status=200, **query):
        response = self.client.get(path, query_string=query or None, headers=self.headers)
        assert response.status_code == status, response.text
        return Page(response)

    def run(self, result, rest=""):
        return self.get(self.prefix + path_of(result) + rest)

    def do(self, action, /, status=200, **form):
        """The answer to the page's script: a message and a location, or the error's sentence."""
        headers = {"Accept": "application/json"} | self.headers
        response = self.client.post(f"{self.prefix}/console/do/{action}", data=form, headers=headers)
        assert response.status_code == status, response.text
        return response.json or response.text


def path_of(run):
    return f"/console/runs/{short_id(run.iri)}"


def says(text="", *calls, cost=0.0021):
    return Reply(text, calls, cost_usd=cost, model="scripted")


def calls(tool, thought="", /, **arguments):
    return says(thought, ToolCall.of(tool, **arguments))


def script(*replies, pause_s=0):
    remaining = list(replies)

    def answer(messages):
        reply = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        time.sleep(pause_s * (1 + len(reply.text) / 40))
        return reply

    return LLMClient.mock(answer)


def plan(*steps):
    listed = [{"id": name, "action": tool, "action_input": given} for name, tool, given in steps]
    return says(json.dumps({"steps": listed}))


def declare_tools(pause_s=0):
    @capability(id="sea.forecast", description="The wind at an island tomorrow.", idempotent=True)
    def forecast(island: str):
        time.sleep(pause_s * len(island) / 6)
        if island == "Far Tern":
            raise CapabilityError("The weather station on Far Tern does not answer.")
        return {"wind": "SW 4", "sea": "moderate"}

    @capability(id="fuel.order", description="Order lamp oil for a lighthouse.", approval=True)
    def order(light: str, barrels: int):
        return {"ordered": barrels}


def record(kg, pause_s=0):
    """A run of each kind, by name. `pause_s` makes calls take time."""
    kg.load(GRAPH)
    declare_tools(pause_s)

    def run(planner, text, *replies, user="ann", **options):
        llm = script(*replies, pause_s=pause_s)
        return planner.run(text, llm=llm, ctx=kg.context(user), **options)

    h = SimpleNamespace(session=Session(principal="ann"))
    lowest = calls("kg.query", "First, the lighthouses with the least fuel.", query=LOWEST)
    h.asked = run(
        react, "Which light is lowest?", lowest, says(f"<{ORM}needleLight>, with 4 days."), session=h.session
    )
    h.planned = run(
        plan_and_execute,
        "Is it safe to sail north tomorrow?",
        plan(("north", "sea.forecast", {"island": "Far Tern"})),
        plan(("nearest", "sea.forecast", {"island": "Saltcrag"})),
        says("Yes, as far as Saltcrag."),
    )
    verdicts = script(says('{"verdict": "retry", "critique": "It gives no range."}'), says("Accepted."))
    h.criticised = run(
        reflexion, "Describe Last Lamp.", says("A light."), says("It is seen for 26 miles."), critic=verdicts
    )
    h.stopped = run(react, "Check the fuel.", lowest, says("All is well."), max_steps=1, user="bob")
    order = calls("fuel.order", "It needs oil.", light="Needle Light", barrels=12)
    h.waiting = run(react, "Order oil for Needle Light.", order, says("Ordered."), user="bob")
    note = calls("kg.add", turtle=':oldBlinker :rangeMiles 15 ; rdfs:comment "Repainted." .')
    h.proposed = run(react, "Note the repairs.", note, says("Noted."), target_graph=LOG, review=True)
    h.lead = _lead(run, lowest, pause_s)
    return h


def _lead(run, lowest, pause_s):
    boats = "SELECT ?boat ?sailsIn {\n  ?boat :callsAt :thimble ; :sailsInDays ?sailsIn\n} ORDER BY ?sailsIn"
    islands = ("The Thimble", "Kelp Holm", "Far Tern")
    winds = [ToolCall.of("sea.forecast", island=name) for name in islands]
    keeper = script(lowest, says("Needle Light, on The Thimble, has 4 days left."), pause_s=pause_s)
    pilot = script(
        calls("kg.query", "Which boats call at The Thimble?", query=boats),
        says("Second Wind sails in 2 days. Now the weather on her route.", *winds),
        calls("kg.add", "The route is calm, so I log the delivery.", turtle=DELIVERY),
        says("Second Wind is booked."),
        pause_s=pause_s,
    )
    team = [
        Agent("keeper", "You know the lighthouses and their stores.", llm=keeper),
        Agent("pilot", "You plan sailings and keep the log.", llm=pilot),
    ]
    return run(
        supervisor,
        "Which lighthouse runs out of fuel first? Book a boat that gets there in time.",
        calls("agent.keeper", "The keeper knows the stores.", task="Find the light with the least fuel."),
        calls("agent.pilot", "Now a boat, within 4 days.", task="Book a boat to The Thimble."),
        says("Needle Light runs out first, in 4 days. Second Wind sails in 2 and is booked to supply it."),
        agents=team,
        target_graph=LOG,
        max_steps=20,
    )
