import csv
import io
import json
from html import escape

import pytest
from flask import Flask

import kgagent
from kgagent.agent import Session
from kgagent.agent.planners import plan_and_execute, react, reflexion
from kgagent.errors import CapabilityError
from kgagent.history.listing import short_id
from kgagent.history.queries import named_queries
from kgagent.llm import LLMClient
from kgagent.messages import Reply, ToolCall
from kgagent.server.console import run as run_page
from kgagent.server.console import runs as runs_page
from tests.support.console import LOG, ORM, calls, declare_tools, path_of, plan, says, script

TABS = ("", "inbox", "batches", "sessions", "catalogue", "usage")


def test_runs_come_newest_first_without_sub_agents_but_with_their_totals(h):
    page = h.reader.get("/")
    order = (h.lead, h.proposed, h.waiting, h.stopped, h.criticised, h.planned, h.asked)
    assert page.ids("r-") == [short_id(run.iri) for run in order]
    assert f"supervisor ann 17 1 error {h.lead.total_tokens:,} $0.0189" in page.text


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("status=Waiting", ["waiting"]),
        ("agent=reflexion", ["criticised"]),
        ("user=bob", ["waiting", "stopped"]),
        ("user=bob&status=Stopped", ["stopped"]),
        ("text=SAIL+north", ["planned"]),
        ("text=%22))+||+true)+%23", []),
    ],
)
def test_filters_narrow_the_runs_and_their_query_alike(h, query, names):
    page = h.reader.get(f"/console/?{query}")
    assert page.ids("r-") == [short_id(getattr(h, name).iri) for name in names]
    assert f" {len(names)} row" in h.reader.get(page.links["Open as SPARQL"]).text


def test_a_cost_that_leaves_out_a_call_with_no_price_is_not_shown_as_the_whole(serving):
    def rest():
        return "Rested."

    llm = LLMClient.mock([calls("rest"), says("Done.", cost=None)], cost_usd=None)
    result = react.run("Go.", llm=llm, tools=[rest])
    reader = serving()
    assert f" {result.total_tokens:,} unknown " in reader.get("/").text
    assert "Cost unknown" in reader.run(result).text


def test_a_run_is_found_by_its_session_or_its_id(h):
    for query in ({"session": h.session.iri}, {"text": short_id(h.asked.iri)}):
        assert h.reader.get("/", **query).ids("r-") == [short_id(h.asked.iri)]


def test_paging_meets_each_run_once_even_if_they_arrived_together(kg, serving, monkeypatch):
    monkeypatch.setattr(runs_page, "PAGE", 3)
    react.run("Early.", llm=script(says("A.")))
    goals = "".join(f'<urn:goal:{n}> a trails:Goal ; trails:goalText "Goal {n}." .' for n in range(7))
    kg.update(f"INSERT DATA {{ {goals} }}")
    reader = serving()
    for late in range(2):
        react.run("Late.", llm=script(says("B.")))
        page = reader.get("/")
        seen = page.ids("r-")
        while "Older" in page.links:
            page = reader.get(page.links["Older"])
            seen += page.ids("r-")
        assert len(seen) == len(set(seen)) == 9 + late


def test_a_queued_goal_is_listed_and_found_by_its_text(kg, serving):
    def down(messages):
        raise kgagent.errors.ModelUnavailable("Down.")

    first = kg.submit("First.")
    second = kg.submit("Count the puffins.", after=first)
    page = serving(LLMClient.mock(down)).get("/", text="PUFFINS")
    assert page.ids("r-") == [short_id(kg.run(second).iri)]
    assert "Queued Count the puffins." in page.text


def test_the_waterfall_nests_sub_agents_under_their_calls(h):
    page = h.reader.run(h.lead)
    lines = [
        (one["class"].split()[1], int(one["data-depth"])) for one in page.elements if "data-depth" in one
    ]
    assert lines[:7] == [
        *[("model", 0), ("tool", 0), ("agent", 1)],
        *[("model", 2), ("tool", 2), ("model", 2), ("model", 0)],
    ]
    assert "4.6 sea.forecast The weather station on Far Tern does not answer." in page.text
    assert "In :log + :needleLight rdfs:seeAlso :secondWind source · step" in page.text


def test_a_prompt_is_in_its_step_and_not_in_the_run(h):
    keeper = h.kg.run(h.kg.query('SELECT ?run { ?run trails:agent "keeper" }')[0]["run"])
    assert "You know the lighthouses" not in h.reader.run(h.lead).text
    step = h.reader.run(keeper, "/steps/2")
    assert "You know the lighthouses" in step.text
    exact = h.reader.get(step.links["exact request"]).response.text
    assert json.dumps(json.loads(exact)) == json.dumps(h.kg.prompt(f"{keeper.iri}/2"))


def test_a_run_shows_its_plans_critiques_and_citations(h):
    planned = h.reader.run(h.planned).text
    assert "Revision 1 1 step Succeeded nearest" in planned
    assert "First plan 1 step · replaced Failed north" in planned
    assert "Attempt 1: sent back It gives no range. Attempt 2: accepted" in h.reader.run(h.criticised).text
    cited = h.reader.get(h.reader.run(h.asked).links[":needleLight"])
    assert "Needle Light" in cited.text


def test_a_resource_says_which_run_added_which_triple(h):
    page = h.reader.get("/console/resource", iri=ORM + "needleLight")
    (row,) = h.kg.query("SELECT ?call { ?s rdf:predicate rdfs:seeAlso ; prov:wasGeneratedBy ?call }")
    run = short_id(row["call"]).partition("/")[0]
    assert f"rdfs:seeAlso :secondWind :log run {run[:8]} :daysOfFuel 4 default :rangeMiles" in page.text
    assert page.links[f"run {run[:8]}"] == f"/console/runs/{run}#s-{run}-3-0"
    assert "No triple mentions" in h.reader.get("/console/resource", iri="urn:ex:nothing").text


def test_a_session_reads_as_a_conversation(h):
    page = h.reader.get(h.reader.get("/console/sessions").links["Which light is lowest?"])
    assert "Which light is lowest? ann" in page.text
    assert "with 4 days. assistant" in page.text
    assert page.links["3 steps"] == path_of(h.asked)


def test_usage_adds_up_each_model_and_tool(h):
    text = h.reader.get("/console/usage").text
    (row,) = h.kg.query("SELECT (COUNT(*) AS ?n) (SUM(?cost) AS ?usd) { ?step trails:costUsd ?cost }")
    assert f"Cost ${row['usd']:.4f}" in text
    assert f"scripted {row['n']} 0 " in text
    assert "sea.forecast 5 2 " in text


def test_a_batch_counts_each_goal_once_and_the_cost_of_every_try(kg, serving):
    reader = serving()
    goals = [kg.submit("Go.", batch="urn:ex:batch", agent=agent) for agent in (None, None, "nobody")]
    for goal in goals:
        kg.wait(goal, 10)
    kg.wait(kg.retry(goals[0]), 10)
    page = reader.get("/console/batches")
    assert "3 of 3 goals ended · $0.0063" in page.text
    assert "Succeeded 2 Failed 1" in page.text
    assert reader.get(page.links["Failed"]).ids("r-") == [short_id(kg.run(goals[2]).iri)]


def test_a_batch_on_a_model_with_no_price_is_not_shown_as_free(kg, serving):
    reader = serving(LLMClient.mock("Done.", cost_usd=None))
    kg.wait(kg.submit("Go.", batch="urn:ex:batch"), 10)
    assert "ended · unknown" in reader.get("/console/batches").text


def test_the_catalogue_has_capabilities_agents_triggers_and_their_problems(kg, serving):
    reader = serving()
    kg.update("""INSERT DATA {
      <urn:ex:a> a <urn:ex:Thing> .
      <urn:ex:poet> a trails:Agent ; trails:name "poet" ; trails:systemPrompt "Rhyme." .
      <urn:ex:vague> a trails:Agent ; trails:name "vague" ; trails:temperature "warm" .
      <urn:ex:broken> a trails:Capability ; trails:id "broken" ; trails:description "d" ; trails:query "SEL" .
      <urn:ex:watch> a trails:Trigger ; trails:query "SELECT ?x { ?x a <urn:ex:Thing> }" ;
        trails:goalText "Look at {x}." }""")
    text = reader.get("/console/catalogue").text
    for part in (
        "poet react Rhyme.",
        "must be a number",
        "Left out: urn:ex:broken",
        "kg.query",
        "Look at {x}.",
    ):
        assert part in text


@pytest.mark.parametrize("tab", TABS)
def test_each_list_has_a_working_query_behind_it(h, tab):
    assert "Download" in h.reader.get(h.reader.get(f"/console/{tab}").links["Open as SPARQL"]).text


def test_an_empty_store_explains_each_page(serving):
    reader = serving()
    hints = ("No runs yet", "Nothing waits", "No batches yet", "No sessions yet", "None yet", "No calls")
    for tab, hint in zip(TABS, hints, strict=True):
        assert hint in reader.get(f"/console/{tab}").text


def test_every_shipped_query_opens(h):
    page = h.reader.get("/console/sparql")
    for name, query in named_queries().items():
        needs_values = any(one.default is None for one in query.parameters)
        assert ("Download" in h.reader.get(page.links[name]).text) is not needs_values, name


def test_a_syntax_error_is_shown_at_its_line(h):
    page = h.reader.get("/console/sparql", 400, query="SELECT * {\r\n  ?s ?p ?o\r\n  FILTR(1) }")
    assert "line 3, column 3" in page.text
    assert "<small>3</small>  <mark>F</mark>ILTR(1) }" in page.response.text


def test_the_sparql_page_changes_nothing(h):
    h.reader.get("/console/sparql", 400, query="DROP ALL")
    assert "Answer true" in h.reader.get("/console/sparql", query="ASK { :needleLight ?p ?o }").text


def test_a_download_is_whole_and_is_what_the_endpoint_gives(h):
    query = 'SELECT ?s ?text { ?s ?p ?o BIND("=1,\\"2\\"\\n" AS ?text) } ORDER BY ?s LIMIT 600'
    page = h.reader.get("/console/sparql", query=query)
    assert "The first 500 rows" in page.text
    got = h.reader.client.get(page.links["CSV"])
    standard = h.reader.client.get("/sparql", query_string={"query": query}, headers={"Accept": "text/csv"})
    assert (got.data, got.content_type) == (standard.data, standard.content_type)
    assert len(list(csv.reader(io.StringIO(got.text)))) == 601
    h.reader.get("/console/sparql", 400, query="DESCRIBE :thimble", format="csv")


def test_huge_texts_are_cut_and_lead_to_the_whole(serving):
    huge = "word " * 12_000

    def dump(text: str):
        return huge

    result = react.run(huge, llm=script(calls("dump", text=huge), says(huge)), tools=[dump])
    reader = serving()
    for rest in ("", "/steps/1", "/steps/1/0", "/steps/2"):
        page = reader.run(result, rest)
        assert len(page.response.text) < 40_000
        assert huge in reader.client.get(page.links["Show all 60,000 characters"]).text
    assert len(reader.get("/").response.text) < 20_000


def test_a_long_run_is_paged(h, monkeypatch):
    monkeypatch.setattr(run_page, "LINES", 12)
    first = h.reader.run(h.lead)
    second = h.reader.run(h.lead, first.links["Next"].partition("#")[0])
    assert (len(first.ids("s-")), len(set(first.ids("s-") + second.ids("s-")))) == (12, 19)


def test_a_traced_loop_shows_its_spans_and_cannot_be_forked(kg, serving):
    with kgagent.trace("loop") as run, kgagent.span("prepare"), kgagent.span("look", kind="tool") as span:
        span.set_output({"seen": 3})
        span.set_attribute("lens", "wide")
    reader = serving()
    lines = [one for one in reader.run(run).elements if "data-depth" in one]
    assert [one["class"].split()[1:3] for one in lines] == [["span", "d0"], ["tool", "d1"]]
    steps = [reader.get(one["data-src"]).text for one in reader.run(run).elements if "data-src" in one]
    assert "seen 3 attributes lens wide" in steps[1]
    usage = reader.get("/console/usage").text
    assert "look 1 0" in usage
    assert "prepare" not in usage
    assert "Fork here" not in steps[0]
    assert "did not drive" in reader.do("fork", 403, run=run.iri, at=1)


def test_text_stays_text_and_links_stay_in_the_console(kg, serving):
    mark, iri = "</textarea>\"'><x-bad onx=1>{{7*7}}", "javascript:void(0)"

    def tool(ctx, text: str):
        raise CapabilityError(mark)

    kg.update("INSERT { ?s ?s ?s, ?text, <https://example.org/x> } WHERE {}", s=kgagent.IRI(iri), text=mark)
    arguments = json.dumps({mark: [{mark: mark}]})
    asks = Reply(mark, (ToolCall(mark, arguments), ToolCall.of("tool", text=mark)), model=mark)
    ask = {"session": Session(principal=mark), "about": iri, "tools": [tool]}
    steps = plan(("a", "tool", {"text": mark}))
    results = [
        kgagent.Agent(mark, mark, llm=script(asks, says(mark))).run(mark, **ask),
        plan_and_execute.run(mark, llm=script(steps), max_replans=0, **ask),
        reflexion.run(mark, llm=script(says(mark)), max_outer_iterations=1, **ask),
        react.run(
            mark,
            llm=script(calls("kg.add", turtle=f"<{iri}> <{iri}> {json.dumps(mark + '!')} ."), says(mark)),
            target_graph=LOG,
            review=True,
        ),
    ]
    reader = serving()
    kg.wait(kg.submit(mark, batch=iri), 10)
    reader.do("rate", run=results[0].iri, score=1, comment=mark)
    pages = [reader.get(f"/console/{tab}") for tab in TABS] + [reader.run(one) for one in results]
    pages += [reader.run(results[0], f"/steps/{key}") for key in ("1", "1/0", "1/1", "2")]
    pages += [
        reader.get("/", text=mark, user=mark),
        reader.get("/console/session", iri=ask["session"].iri),
        reader.get("/console/resource", iri=f"<{iri}>"),
        reader.get("/console/sparql", query="SELECT * { ?s ?s ?o }"),
        reader.get("/console/sparql", 400, query=mark),
        reader.get("/console/sparql", name="errors", text=mark),
    ]
    for page in pages:
        assert "script-src 'self';" in page.response.headers["Content-Security-Policy"]
        assert not [one for one in page.elements if one["tag"] == "x-bad" or "onx" in one or "style" in one]
        targets = [one[name] for one in page.elements for name in ("href", "src", "action") if name in one]
        assert [target for target in targets if not target.startswith(("/console/", "#", "?"))] == []
    assert sum(escape("<x-bad onx=1>{{7*7}}") in page.response.text for page in pages) == len(pages) - 1


def test_a_page_that_has_not_changed_is_not_sent_again(h):
    tag = h.reader.get("/").response.headers["ETag"]
    assert h.reader.client.get("/", headers={"If-None-Match": tag}).status_code == 304


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/console/runs/none", 404, "no run or goal"),
        ("/console/runs/RUN/steps/9", 404, "no step 9"),
        ("/console/runs/RUN/text/prompt", 404, "no text"),
        ("/console/runs/RUN?line=-1", 400, "whole number"),
        ("/console/resource?iri=no+iri", 400, "not a full IRI"),
        ("/console/session?iri=urn:ex:none", 404, "no such session"),
        ("/console/usage?days=3", 400, "1, 7, 30, 90"),
        ("/console/sparql?name=none", 404, "no shipped query"),
        ("/console/no/such/page", 404, "no such page"),
        ("/console/?status=Lost", 400, "no status"),
        ("/console/do/cancel", 405, "takes POST"),
    ],
)
def test_a_mistake_gets_a_page_with_one_sentence(h, path, status, words):
    response = h.reader.client.get(
        path.replace("RUN", short_id(h.asked.iri)), headers={"Accept": "text/html"}
    )
    assert (response.status_code, response.mimetype) == (status, "text/html")
    assert words in response.text


def test_under_a_prefix_every_link_has_it(serving):
    result = react.run("Go.", llm=script(says("Done.")))
    reader = serving(url_prefix="/kg")
    assert reader.client.get("/kg").location.endswith("/kg/")
    for page in (reader.get("/kg/"), reader.run(result)):
        names = ("href", "src", "action", "data-src")
        targets = [one[name] for one in page.elements for name in names if name in one]
        assert [target for target in targets if not target.startswith(("/kg/console/", "#"))] == []


def test_a_host_application_keeps_a_home_page_that_it_adds_later(serving):
    app = Flask(__name__)
    reader = serving(given=app)
    app.add_url_rule("/", "home", lambda: "Our shop")
    assert reader.get("/").text == "Our shop"
    assert "No runs yet" in reader.get("/console/").text


def test_a_call_that_waits_cannot_reorder_or_hide_its_input(kg, serving):
    declare_tools()
    order = calls("fuel.order", light="a\u202eb\x00c", barrels=1)
    waiting = react.run("Order.", llm=script(order), ctx=kg.context("ann"))
    reader = serving()
    for page in (reader.get("/console/inbox"), reader.run(waiting)):
        assert r"a\u202eb\u0000c" in page.text
        assert "\u202e" not in page.text


def test_a_blank_nodes_page_offers_no_query_that_would_fail(kg, serving):
    kg.update("INSERT DATA { <urn:ex:a> <urn:ex:p> [ <urn:ex:q> 1 ] }")
    reader = serving()
    named = reader.get("/console/resource", iri="<urn:ex:a>")
    blank = reader.get(next(href for text, href in named.links.items() if text.startswith("_:")))
    assert "urn:ex:q" in blank.text
    assert "Open as SPARQL" in named.links
    assert "Open as SPARQL" not in blank.links
