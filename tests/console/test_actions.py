import threading

import pytest

import kgagent
from kgagent.agent import Session
from kgagent.agent.planners import react
from kgagent.cli.demo import GRAPH
from kgagent.history.records import Limits, Status
from kgagent.llm import LLMClient
from kgagent.server.tokens import create_token
from tests.support.console import DELIVERY, LOG, Page, calls, declare_tools, path_of, says, script
from tests.support.server import eventually

ANN = "urn:kgagent:principal:ann"
ACTIONS = (
    "submit",
    "approve",
    "deny",
    "accept",
    "reject",
    "cancel",
    "retry",
    "continue",
    "fork",
    "undo",
    "rate",
)
LOOK = calls("sea.forecast", island="Saltcrag")
ORDER = calls("fuel.order", light="Needle Light", barrels=2)


def call_then_answer(call):
    """Answers with what the call gave."""
    return LLMClient.mock(
        lambda messages: says(messages[-1].content) if messages[-1].role == "tool" else call
    )


def ended(kg, done):
    """The run that an action led to, once it has ended."""
    name = done["location"].rpartition("/")[2]
    eventually(lambda: kg.run(name).status.is_final, 10)
    return kg.run(name)


@pytest.fixture(autouse=True)
def tools():
    declare_tools()


def test_the_form_submits_a_goal_with_its_options(kg, serving):
    done = serving().do(
        "submit", text="One.\r\nTwo.", max_steps="3", max_cost_usd="", target="default", review="on"
    )
    task = ended(kg, done).task
    assert (task.text, task.limits.max_steps, task.review) == ("One.\nTwo.", 3, True)


@pytest.mark.parametrize(
    ("action", "form", "words"),
    [
        ("submit", {"text": " "}, "needs text"),
        ("submit", {"text": "Go.", "max_steps": "many"}, "max_steps must be"),
        ("submit", {"text": "Go.", "review": "on"}, "name a graph"),
        ("approve", {}, "No call is selected"),
        ("accept", {}, "No proposal is selected"),
        ("undo", {}, "needs a run"),
    ],
)
def test_a_wrong_form_is_explained_and_does_nothing(kg, serving, action, form, words):
    assert words in serving().do(action, 400, **form)
    assert kg.store.last_change().number == 0


def test_without_a_script_a_form_is_redirected(kg, serving):
    response = serving().client.post("/console/do/submit", data={"text": "Go."}, follow_redirects=True)
    assert [one.status_code for one in response.history] == [303]
    assert "Go." in Page(response).text


def test_the_inbox_approves_some_calls_and_rejects_others(kg, serving):
    reader = serving(call_then_answer(ORDER))
    results = [kg.wait(kg.submit(f"Order {n}."), 10) for n in range(3)]
    offered = [one["value"] for one in reader.get("/console/inbox").elements if one.get("name") == "call"]
    assert offered == [one.pending[0] for one in results]
    assert "Inbox 3" in reader.get("/").text
    assert reader.do("approve", call=offered[:2])["message"] == "Approved 2 calls."
    reader.do("deny", call=offered[2], reason="Too dear.")
    answers = [kg.wait(one.iri, 10).answer for one in results]
    assert answers[:2] == ['{"ordered":2}'] * 2
    assert "Too dear." in answers[2]
    assert "Inbox Batches" in reader.get("/").text
    assert "not a call that waits" in reader.do("approve", 404, call=offered[2])


def test_a_run_with_no_goal_goes_on_after_approval_when_asked(kg, serving):
    result = react.run("Order.", llm=call_then_answer(ORDER))
    reader = serving()
    assert "Continue" not in reader.run(result).text
    assert "Continue" in reader.do("approve", call=result.pending[0])["message"]
    assert "Continue" in reader.run(result).text
    assert ended(kg, reader.do("continue", run=result.iri)).answer == '{"ordered":2}'


def test_proposals_are_accepted_and_rejected_singly_or_by_batch(kg, serving):
    kg.load(GRAPH)
    reader = serving(call_then_answer(calls("kg.add", turtle=":oldBlinker :rangeMiles 1, 2, 3 .")))
    result = kg.wait(kg.submit("Note.", target_graph=LOG, review=True, batch="urn:ex:batch"), 10)
    page = reader.get(reader.run(result).links["Review the proposals"])
    first, second, _ = (one["value"] for one in page.elements if one.get("name") == "proposal")
    reader.do("accept", proposal=first)
    reader.do("reject", proposal=second)
    assert reader.do("accept", batch="<urn:ex:batch>")["message"] == "Accepted 1 proposal."
    assert len(kg.query(f"SELECT * {{ GRAPH <{LOG}> {{ ?s ?p ?o }} }}")) == 2
    assert "rejected by local" in reader.run(result).text


def test_undo_takes_the_triples_back(kg, serving):
    kg.load(GRAPH)
    result = react.run("Log.", llm=call_then_answer(calls("kg.add", turtle=DELIVERY)), target_graph=LOG)
    reader = serving()
    assert "Undo the changes" in reader.run(result).text
    assert reader.do("undo", run=result.iri)["message"] == "Removed 1 triple and restored 0."
    assert not kg.query(f"ASK {{ GRAPH <{LOG}> {{ ?s ?p ?o }} }}")
    assert "Undo the changes" not in reader.run(result).text


def test_a_goal_is_cancelled_and_retried(kg, serving):
    reader = serving(script(ORDER, says("Second try.")))
    result = kg.wait(kg.submit("Order."), 10)
    assert ended(kg, reader.do("cancel", run=result.iri)).status is Status.CANCELLED
    assert "already ended" in reader.do("cancel", 403, run=result.iri)
    assert ended(kg, reader.do("retry", run=result.iri)).answer == "Second try."


@pytest.mark.parametrize("place", ["<urn:goal:1> %s", "GRAPH <urn:ex:goals> { [] %s }"])
def test_continue_raises_a_goals_own_limit(kg, serving, place):
    reader = serving(call_then_answer(LOOK))
    kg.update("INSERT DATA { %s }" % (place % 'a trails:Goal ; trails:goalText "Go." ; trails:maxSteps 1'))
    result = kg.wait(kg.query("SELECT ?run { ?run a trails:Run }")[0]["run"], 10)
    assert "give a higher limit" in reader.do("continue", 400, run=result.iri, limit="1")
    assert ended(kg, reader.do("continue", run=result.iri, limit="5")).status is Status.SUCCEEDED
    assert kg.query("SELECT ?n { ?run trails:goal/trails:maxSteps ?n }")[0]["n"] == 5
    assert "no limit holds it" in reader.do("continue", 403, run=result.iri, limit="9")


def test_a_fork_answers_at_once_and_spends_under_the_limits_and_the_cap(kg, serving):
    source = react.run("Look.", llm=call_then_answer(LOOK))
    may_answer = threading.Event()
    reader = serving(
        LLMClient.mock(lambda messages: may_answer.wait(10) and says(messages[-1].content, cost=0.5))
    )
    done = reader.do("fork", run=source.iri, at="2", observation='{"wind": "gale"}')
    assert "1 scripted shared" in reader.get(done["location"]).text
    assert kg.run(done["location"].rpartition("/")[2]).status is Status.RUNNING
    may_answer.set()
    fork = ended(kg, done)
    assert (fork.answer, fork.task.limits) == ('{"wind":"gale"}', Limits(10, None, 1, 600))
    assert kg.daily_cap.spent.cost_usd == 0.5


def test_past_the_daily_cap_nothing_is_forked_or_continued(serving):
    with kgagent.open(daily_cost_usd=0.002) as kg:
        source = react.run("Look.", llm=call_then_answer(LOOK), max_steps=1)
        reader = serving(graph=kg)
        kg.wait(kg.submit("Spend."), 10)
        assert "daily spending cap" in reader.do("fork", 403, run=source.iri, at="1")
        assert "daily spending cap" in reader.do("continue", 403, run=source.iri, limit="5")
        assert not kg.query("ASK { ?run trails:forkOf|trails:resumedAt ?other }")


def test_only_so_many_forks_go_at_once(serving):
    with kgagent.open(workers=1) as kg:
        source = react.run("Look.", llm=script(says("Seen.")))
        may_answer = threading.Event()
        reader = serving(LLMClient.mock(lambda messages: may_answer.wait(10) and "Done."), kg)
        assert "no step 7" in reader.do("fork", 404, run=source.iri, at="7")  # which gives its place back
        done = reader.do("fork", run=source.iri, at="1")
        assert "Too many runs" in reader.do("fork", 503, run=source.iri, at="1")
        may_answer.set()
        ended(kg, done)


def test_nobody_acts_in_anothers_session(kg, serving):
    session = Session(principal="ann")
    source = react.run("Look.", llm=call_then_answer(LOOK), session=session, max_steps=1)
    reader = serving()
    assert "only they can fork" in reader.do("fork", 403, run=source.iri, at="1")
    assert "only they can continue" in reader.do("continue", 403, run=source.iri, limit="5")
    assert "only they can speak" in reader.do("submit", 403, text="Hello.", session=session.iri)


def test_a_second_rating_replaces_the_first(kg, serving):
    result = react.run("Go.", llm=script(says("Done.")))
    reader = serving()
    reader.do("rate", run=result.iri, score="2", comment="Thin.")
    assert "★★☆☆☆ local Thin." in reader.run(result).text
    assert "from 1 to 5" in reader.do("rate", 400, run=result.iri, score="6")
    reader.do("rate", run=result.iri, score="5")
    rows = kg.query(
        "SELECT ?score ?text { ?r a trails:Rating ; trails:score ?score OPTIONAL { ?r trails:text ?text } }"
    )
    assert [(row["score"], row["text"]) for row in rows] == [(5, None)]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "https://allowed.example"},
        {"Origin": "https://allowed.example", "Sec-Fetch-Site": "cross-site"},
    ],
)
def test_no_other_origin_takes_an_action_even_if_it_may_query(serving, headers):
    with kgagent.open(allow_origins=["https://allowed.example"]) as kg:
        reader = serving(graph=kg)
        reader.headers = headers
        reader.do("submit", 403, text="Spend.")
        assert kg.store.last_change().number == 0


def test_a_link_from_another_site_shows_only_a_way_on(serving):
    result = react.run("Secret.", llm=script(says("Done.")))
    reader = serving()
    reader.headers = {"Sec-Fetch-Site": "cross-site", "Accept": "text/html"}
    page = reader.get(path_of(result), 403)
    assert "Secret" not in page.text
    assert page.links["Open the page"] == "http://localhost" + path_of(result)


def test_tokens_decide_who_sees_and_who_acts(serving, tmp_path):
    with kgagent.open(tmp_path) as kg:
        result = react.run("Secret.", llm=script(says("Done.")))
        reader = serving(graph=kg)
        secrets = {
            "ann": create_token(tmp_path, "ann", "write"),
            "bob": create_token(tmp_path, "bob", "read"),
            "app": create_token(tmp_path, "app", "read", data_only=True),
        }
        tabs = ("", "inbox", "batches", "sessions", "catalogue", "usage", "sparql", "resource?iri=urn:ex:a")
        paths = ["/", *(f"/console/{tab}" for tab in tabs)]
        paths += [path_of(result) + rest for rest in ("", "/steps/1", "/text/goal")]
        for name, status in ((None, 401), ("app", 403), ("bob", 200)):
            reader.headers = {"Authorization": f"Bearer {secrets[name]}"} if name else {}
            for path in paths:
                assert not [one for one in reader.get(path, status).elements if one.get("method") == "post"]
            for action in ACTIONS:
                reader.do(action, 403 if name else 401, run=result.iri, text="Go.", score="3", at="1")

        reader.headers = {"Authorization": f"Bearer {secrets['ann']}"}
        assert ended(kg, reader.do("submit", text="Go.")).principal == ANN
        assert ended(kg, reader.do("fork", run=result.iri, at="1")).principal == ANN
        reader.do("rate", run=result.iri, score="3")
        assert kg.query("SELECT ?who { ?r trails:score 3 ; prov:wasAttributedTo ?who }")[0]["who"] == ANN
