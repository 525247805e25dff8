"""Histories made by really running the planners. Only the model is scripted."""

import json
from contextlib import suppress
from unittest.mock import patch

import kgagent
from kgagent import Agent, capability
from kgagent.agent import Session
from kgagent.agent.agent import agents
from kgagent.agent.planner import Planner, planners
from kgagent.agent.planners import plan_and_execute, react, reflexion, supervisor
from kgagent.capability import registry
from kgagent.errors import ApprovalNeeded, CapabilityError, ModelError, ModelUnavailable
from kgagent.llm import LLMClient
from kgagent.messages import Reply, ToolCall, Usage
from tests.support.scripts import until

BOOK = "urn:ex:earthsea"


def own_registries(function):
    """What `function` declares is gone when it returns, so a fixture of any scope can call it."""
    for table in (registry, agents, planners):
        function = patch.dict(table)(function)
    return function


def reply(text="", *calls, model="small", cost=0.25, stop="end"):
    """100 tokens in and 10 out."""
    return Reply(text, calls, Usage(100, 10), cost, model, stop)


def calling(tool, **arguments):
    return reply("", ToolCall.of(tool, **arguments))


def planning(*steps):
    """A plan whose steps are (name, tool, input)."""
    listed = [{"id": name, "action": tool, "action_input": given} for name, tool, given in steps]
    return reply(json.dumps({"steps": listed}))


def model(*replies):
    return LLMClient.mock(list(replies), cost_usd=None if replies[0].cost_usd is None else 0)


def raising(error):
    def script(messages):
        raise error

    return LLMClient.mock(script)


def declare_tools():
    @capability(id="books.find", description="Books by an author.", idempotent=True)
    def find(ctx, author: str):
        return [row["book"] for row in ctx.kg.query("SELECT ?book { ?book <urn:ex:by> ?by }", by=author)]

    @capability(id="books.burn", description="Always fails.")
    def burn():
        raise CapabilityError("No matches.")

    @capability(id="books.order", description="Order copies.", approval=True)
    def order(copies: int):
        return copies


FIND = calling("books.find", author="Le Guin")


def add_books(kg):
    kg.update(f'INSERT DATA {{ <{BOOK}> <urn:ex:by> "Le Guin" }}')


@own_registries
def record_every_path(kg):
    """Gives the IRI of a run for each path, by name."""
    add_books(kg)
    declare_tools()
    results = _planners(kg) | _stops(kg) | _approvals(kg) | _lone_calls(kg) | _changes(kg) | _goals(kg)
    return {name: result.iri for name, result in results.items()}


def _planners(kg):
    @capability(id="books.blurb", idempotent=True)
    def blurb(ctx):
        kgagent.invoke("books.find", {"author": "Le Guin"})
        return ctx.llm.complete("Write a blurb.").text

    tries = iter([False, True])

    @capability(id="books.flaky", idempotent=True)
    def flaky():
        if not next(tries):
            raise OSError("Try again.")

    @kgagent.planner("own")
    def own(run):
        return run.remember("number", lambda: 7)

    session = Session(principal="ann")
    session.append("system", "Be brief.")
    session.metadata["topic"] = "books"
    cached = Reply(f"<{BOOK}>", usage=Usage(100, 10, 60, 20))
    found = react.run("Find.", llm=model(FIND, cached), session=session, about=BOOK)
    wrong = ToolCall("books.burn"), ToolCall("books.eat"), ToolCall("books.find", '{"author":')
    plans = (
        planning(("a", "books.burn", {})),
        planning(("b", "books.find", {"author": "Le Guin"}), ("c", "books.find", {"author": "{{b.0}}"})),
    )
    verdicts = model(reply('{"verdict": "retry", "critique": "Too short."}'), reply("Accepted."))
    clerk = Agent("clerk", system_prompt="You find books.", llm=model(FIND, reply("Earthsea")))
    lead = model(calling("agent.clerk", task="Find."), reply("Done."))
    planned = plan_and_execute.run("Plan.", llm=model(*plans, reply("Done.")))
    return {
        "react": found,
        "edited fork": kg.fork(found.iri, 2, observation=[], llm=model(reply("None."))),
        "fork": kg.fork(found.iri, 3, llm=model(reply("Another."))),
        "failing calls": react.run(
            "Err.", llm=model(reply("Hm.", *wrong), calling("books.flaky"), reply("No."))
        ),
        "nested": react.run("Sell.", llm=model(calling("books.blurb"), reply("A blurb."), reply("Done."))),
        "replanned": planned,
        "forked plan": kg.fork(planned.iri, 5, observation=["x"], llm=model(reply("Done."))),
        "reflexion": reflexion.run(
            "Try.", llm=model(reply("A"), reply("B")), critic=verdicts, session=session
        ),
        "supervisor": supervisor.run("Lead.", llm=lead, agents=[clerk]),
        "own planner": own.run("Count.", llm=model(reply())),
        "rejected request": react.run("Fail.", llm=raising(ModelError("The prompt is too long."))),
    }


def _stops(kg):
    stopped = react.run("Go on.", llm=model(FIND, reply("Done.")), max_steps=1)
    return {
        "resumed": kg.resume(stopped.iri, max_steps=5),
        "MaxSteps": react.run("Stop.", llm=model(FIND), max_steps=1),
        "MaxTokens": react.run("Stop.", llm=model(FIND), max_tokens=1),
        "MaxCost": react.run("Stop.", llm=model(FIND), max_cost_usd=0.25),
        "MaxWallTime": react.run("Stop.", llm=model(FIND), max_wall_time_s=0),
        "MaxOutputTokens": react.run("Stop.", llm=model(reply("It was a dark", stop="max_tokens"))),
        "MaxReplans": plan_and_execute.run("Stop.", llm=model(reply("No plan.")), max_replans=0),
        "MaxOuterIterations": reflexion.run("Stop.", llm=model(reply("No.")), max_outer_iterations=1),
        "GaveUp": Planner("quitter", lambda run: run.stop()).run("Stop.", llm=model(FIND)),
        "Repetition": react.run("Stop.", llm=model(FIND)),
    }


def _approvals(kg):
    names = ("waiting", "approved", "rejected", "cancelled")
    order = calling("books.order", copies=2)
    runs = {name: react.run("Order.", llm=model(order, reply("Done."))) for name in names}
    kg.approve(runs["approved"].pending[0], principal="bob")
    kg.approve(runs["rejected"].pending[0], False, "Too many.")
    kg.cancel(runs["cancelled"].iri)
    for name in ("approved", "rejected"):
        kg.resume(runs[name].iri)
    return runs


def _lone_calls(kg):
    model(reply("Hello.")).complete("Hi.")
    for tool, arguments in (("books.burn", {}), ("books.order", {"copies": 1})):
        with suppress(CapabilityError, ApprovalNeeded):
            kgagent.invoke(tool, arguments)
    return {"invoke": kg.result(kgagent.invoke("books.find", {"author": "Le Guin"}, principal="bob").run)}


def _changes(kg):
    title = f'<{BOOK}> rdfs:label "Earthsea" .'
    add, remove = (calling(tool, turtle=title) for tool in ("kg.add", "kg.remove"))
    target = {"target_graph": "urn:ex:titles"}
    editing = react.run("Edit.", llm=model(FIND, add, add, remove, reply("Done.")), **target)
    kg.approve(editing.pending[0])
    runs = {"writing": kg.resume(editing.iri)}
    for name in ("proposed", "turned down", "withdrawn", "undone"):
        runs[name] = react.run("Propose.", llm=model(add, reply("Done.")), review=True, **target)
    kg.reject(runs["turned down"].iri)
    kg.accept(runs["undone"].iri)
    kg.undo([runs["withdrawn"].iri, runs["undone"].iri])
    return runs


def _goals(kg):
    def answer(messages):
        if messages[-1].content == "Wait.":
            raise ModelUnavailable("The model is down.")
        return reply("Done.")

    kg.update("""INSERT DATA {
      <urn:ex:poet> a trails:Agent ; trails:name "poet" ; trails:systemPrompt "Rhyme." .
      <urn:goal:full> a trails:Goal ; trails:goalText "Rhyme."@en ; trails:agent "poet" ;
        trails:tool "books.find" ; trails:about <urn:ex:earthsea> ;
        trails:session <urn:ex:chat> ; trails:batch <urn:ex:batch> ;
        trails:sourceGraph trails:DefaultGraph ; trails:targetGraph <urn:ex:poems> ; trails:temperature 0.5 ;
        trails:maxSteps 3 ; trails:maxTokens 9000 ; trails:maxCostUsd 1 ; trails:maxWallTimeSeconds 60 .
      [] a trails:Goal ; trails:goalText "Blank." ; trails:after <urn:goal:full> .
      <urn:goal:plan> a trails:Goal ; trails:plan [ trails:step <urn:ex:first>,
        [ trails:name "second" ; trails:tool "books.find" ; trails:input '{"author": "{{first.0}}"}' ] ] .
      <urn:ex:first> trails:tool "books.find" ; trails:input '{"author": "Le Guin"}' .
      <urn:goal:wrong> a trails:Goal ; trails:goalText "Who?" ; trails:agent "nobody" .
      <urn:goal:cancelled> a trails:Goal ; trails:goalText "Never." ; trails:cancel true .
      <urn:ex:count> a trails:Capability ; trails:id "books.any" ; trails:description "Are there books?" ;
        trails:query "ASK { ?book <urn:ex:by> ?author }" .
      <urn:ex:broken> a trails:Capability ; trails:id "books.broken" .
      <urn:ex:watch> a trails:Trigger ; trails:query "SELECT ?book { ?book <urn:ex:by> ?author }" ;
        trails:goalText "Review {book}." .
    }""")
    kg.serve_goals(LLMClient.mock(answer))
    (blank,) = kg.query('SELECT ?run { ?run trails:goal [ trails:goalText "Blank." ] }')
    goals = {f"{name} goal": f"urn:goal:{name}" for name in ("full", "plan", "wrong", "cancelled")}
    results = {name: kg.wait(goal, 30) for name, goal in (goals | {"blank goal": blank["run"]}).items()}
    (triggered,) = until(
        lambda: list(kg.query("SELECT ?goal { [] trails:goal ?goal . ?goal trails:depth 1 }"))
    )
    results["triggered goal"] = kg.wait(triggered["goal"], 30)
    kg.retry("urn:goal:plan")
    results["retried goal"] = kg.wait("urn:goal:plan", 30)
    paused = kg.submit("Wait.")
    until(lambda: kg.run(paused).reason)
    return results | {"paused goal": kg.result(paused)}
