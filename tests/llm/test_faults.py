import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from kgagent.errors import ModelError, ModelUnavailable
from kgagent.llm import LLMClient, Message, Request, retry, transport
from tests.support.providers import GARBAGE, HANG, NOTHING, Fault, Partly, Raw

ASK = Request([Message("user", "Hello")])


@pytest.mark.parametrize(
    "fault",
    [Fault(429), Fault(529), GARBAGE, NOTHING, Raw(b""), Raw(b"{}"), Raw(b'{"error": "busy"}')],
    ids=["429", "529", "garbage", "nothing", "empty", "wrong shape", "error in a 200"],
)
def test_a_passing_fault_is_retried_a_bounded_number_of_times(server, fault):
    server.script = [fault, "ok", fault]
    client = server.client()
    assert client.send(ASK).text == "ok"
    with pytest.raises(ModelUnavailable) as raised:
        client.send(ASK)
    assert len(server.bodies) == 2 + retry.ATTEMPTS
    assert str(raised.value).isprintable()


def test_a_lasting_fault_is_not_retried_and_says_who_must_do_what(server):
    cases = [
        (Fault(401), ModelUnavailable, "set [A-Z]+_API_KEY"),
        (Fault(402), ModelUnavailable, "add credit"),
        (Fault(400, "Your credit balance is too low"), ModelUnavailable, "add credit"),
        (
            Fault(400, "You have reached your specified workspace API usage limits"),
            ModelUnavailable,
            "credit",
        ),
        (Fault(429, "insufficient_quota"), ModelUnavailable, "add credit"),
        (Fault(404, "model 'scripted' not found"), ModelUnavailable, "ollama pull scripted|model's name"),
        (Fault(307), ModelUnavailable, "model URL"),
        (Fault(400, "scripted does not support tools"), ModelUnavailable, "native_tools"),
        (Fault(429, retry_after="3600"), ModelUnavailable, "rate limited"),
        (Fault(400, "the input length exceeds the context length"), ModelError, "send less"),
        (Fault(429, "Request too large for the model"), ModelError, "send less"),
        (Fault(413), ModelError, "send less"),
        (Fault(422, "tools.0 is odd"), ModelError, "tools.0 is odd"),
    ]
    client = server.client()
    for fault, kind, words in cases:
        server.script = fault
        with pytest.raises(kind, match=words) as raised:
            client.send(ASK)
        assert type(raised.value) is kind
    assert len(server.bodies) == len(cases)


def test_ollama_not_running_says_how_to_start_it(serve):
    server = serve("ollama")
    server.close()
    with pytest.raises(ModelUnavailable, match="ollama serve"):
        server.client().send(ASK)


def test_retry_after_is_obeyed(serve):
    server = serve("openai", [Fault(503, retry_after="0.15"), "ok"])
    started = time.monotonic()
    server.client().send(ASK)
    assert time.monotonic() - started >= 0.15
    assert retry.wait_before_retry(1, formatdate(time.time() + 30, usegmt=True)) == pytest.approx(30, abs=5)
    assert retry.wait_before_retry(3, "soon") > retry.wait_before_retry(1, "")


def test_an_attempt_that_times_out_is_retried(serve):
    server = serve("openai", [HANG, "ok"])
    assert server.client(timeout=0.3).send(ASK).text == "ok"


@pytest.mark.parametrize("stall", [HANG, Partly("a b", 1, "trickle")], ids=["silent", "trickling"])
def test_timeout_s_caps_the_whole_call(server, stall):
    server.script = stall
    with pytest.raises(ModelUnavailable, match="in time"):
        server.client().send(ASK, timeout_s=0.1, on_text=print)
    assert len(server.bodies) <= 1


def test_abandoning_closes_the_stream(server):
    server.script, pieces = Partly("a b", 1, "trickle"), []
    with pytest.raises(ModelUnavailable, match="abandoned"):
        server.client().send(ASK, on_text=pieces.append, abandoned=lambda: bool(pieces))
    assert server.client_left.wait(10)


@pytest.mark.parametrize("answer", [HANG, Fault(500, retry_after="50")], ids=["silence", "backoff"])
def test_abandoning_ends_a_wait(serve, answer):
    server = serve("openai", answer)
    with pytest.raises(ModelUnavailable, match="abandoned"):
        server.client().send(ASK, abandoned=lambda: bool(server.bodies))
    assert len(server.bodies) == 1


@pytest.mark.parametrize("then", ["end", "error"])
def test_a_broken_stream_is_retried_without_repeating_text(server, then):
    server.script, pieces = [Partly("one two three", 2, then), "one two three four"], []
    assert server.client().send(ASK, on_text=pieces.append).text == "one two three four"
    assert pieces == ["one ", "two ", "three ", "four"]


def test_a_retry_that_says_something_else_is_not_spliced_onto_the_stream(serve):
    server, pieces = serve("openai", [Partly("one two three", 2), "one more time then"]), []
    assert server.client().send(ASK, on_text=pieces.append).text == "one more time then"
    assert pieces == ["one ", "two "]


def test_an_error_in_on_text_is_the_callers_own(serve):
    server = serve("openai")
    with pytest.raises(KeyError):
        server.client().send(ASK, on_text={}.__getitem__)
    assert len(server.bodies) == 1


def test_an_endless_response_is_cut_off(serve, monkeypatch):
    monkeypatch.setattr(transport, "MAX_RESPONSE_BYTES", 1000)
    with pytest.raises(ModelUnavailable, match="more than"):
        serve("openai", "x" * 2000).client().send(ASK)


def test_a_request_that_is_not_json_is_the_requests_fault(serve):
    with pytest.raises(ModelError, match="temperature"):
        serve("openai").client().send(Request(ASK.messages, temperature=float("nan")))


def test_no_more_calls_are_in_flight_than_the_concurrency(serve):
    together, inside, counts = threading.Barrier(3), set(), []

    def script(body):
        inside.add(id(body))
        together.wait(10)
        time.sleep(0.02)
        counts.append(len(inside))
        inside.remove(id(body))
        return "ok"

    client = serve("openai", script).client(concurrency=3)
    with ThreadPoolExecutor(9) as pool:
        assert [reply.text for reply in pool.map(client.send, [ASK] * 9)] == ["ok"] * 9
    assert max(counts) == 3


def test_a_429_halves_the_concurrency_and_successes_restore_it(serve):
    server = serve("openai", Fault(429, retry_after="3600"))
    client = server.client(concurrency=2)
    with pytest.raises(ModelUnavailable):
        client.send(ASK)
    outcomes = []

    def call_from_inside_a_call(text):
        try:
            outcomes.append(client.send(ASK, timeout_s=10 if outcomes else 0.1).text)
        except ModelUnavailable as error:
            outcomes.append(str(error))

    server.script = "ok"
    client.send(ASK, on_text=call_from_inside_a_call)
    client.send(ASK, on_text=call_from_inside_a_call)
    assert "before it could be sent" in outcomes[0] and outcomes[1] == "ok"


def test_a_429_pauses_other_callers_too(serve):
    server = serve("openai", [Fault(429, retry_after="30"), "ok"])
    client = LLMClient.openai("m", base_url=server.url)
    for timeout_s, words in [(20, "rate limited"), (0.1, "before it could be sent")]:
        with pytest.raises(ModelUnavailable, match=words):
            client.send(ASK, timeout_s=timeout_s)
    assert len(server.bodies) == 1
