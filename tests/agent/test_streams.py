"""Streams, async callers and notebooks."""

import asyncio
import signal
import subprocess
import sys
import threading

import pytest

import kgagent
from kgagent import Agent, capability
from kgagent.agent.planners import react
from tests.support.scripts import call, count, results, script, until

pytestmark = pytest.mark.usefixtures("kg")

KINDS = ["thought", "call", "result", "answer", "end"]


def agent():
    capability(lambda: 42, id="look")
    return Agent(name="a", llm=script(call("look", "Looking."), "It is forty two."))


def check(events):
    assert [event.kind for event in events if event.kind != "text"] == KINDS
    pieces = [event.text for event in events if event.kind == "text" and event.step.endswith("/2")]
    assert len(pieces) > 1 and "".join(pieces) == events[-2].text == "It is forty two."


def test_a_stream_gives_each_event_and_the_history_gives_the_same(kg):
    events = list(agent().stream("Go."))
    check(events)
    assert kg.events_so_far(events[0].run) == [event for event in events if event.kind != "text"]


def test_an_async_stream_gives_the_same():
    async def collect():
        return [event async for event in agent().astream("Go.")]

    check(asyncio.run(collect()))


def test_events_arrive_as_they_happen_and_leaving_early_cancels_the_run(kg):
    release = threading.Event()
    capability(lambda: release.wait(60), id="hang")
    events = Agent(name="a", llm=script(call("hang"))).stream("Go.")
    assert next(event for event in events if event.kind == "call").action == "hang"
    events.close()
    assert kg.query("ASK { ?run trails:status trails:Cancelled }")
    release.set()


def test_many_aruns_go_at_once_and_their_async_tools_use_the_callers_loop():
    async def main():
        together = asyncio.Barrier(40)  # bound to this loop, and needs it to be free

        @capability
        async def meet():
            return await together.wait()

        one = Agent(name="a", llm=script(call("meet"), lambda seen: results(seen)[0]))
        return await asyncio.gather(*(one.arun("Meet.") for _ in range(40)))

    assert sorted(int(result.answer) for result in asyncio.run(main())) == list(range(40))


def test_cancelling_an_arun_cancels_its_run(kg):
    async def main():
        started = asyncio.Event()

        @capability
        async def hang():
            started.set()
            await asyncio.sleep(60)

        task = asyncio.create_task(Agent(name="a", llm=script(call("hang"))).arun("Go."))
        await started.wait()
        task.cancel()

    asyncio.run(main())
    until(lambda: kg.query("ASK { ?run trails:status trails:Cancelled }"))


def test_run_works_inside_a_running_loop_and_async_tools_keep_one_loop():
    @capability
    async def loop_id(n: int):
        return id(asyncio.get_running_loop())

    async def cell():
        return react.run("Go.", llm=script(call("loop_id", n=1), call("loop_id", n=2), "Done."))

    first, second, _ = asyncio.run(cell()).steps
    assert first.observation == second.observation and first.observation.isdigit()


def test_an_async_tool_can_call_a_blocking_run_that_has_async_tools():
    @capability
    async def inner():
        return "inner"

    @capability(timeout=20)
    async def outer():
        return react.run("In.", llm=script(call("inner"), lambda seen: results(seen)[0])).answer

    assert react.run("Go.", llm=script(call("outer"), lambda seen: results(seen)[0])).answer == "inner"


def test_ctrl_c_leaves_a_cancelled_run(kg):
    release, main = threading.Event(), threading.main_thread().ident

    @capability
    def hang(n: int):
        if n:
            signal.pthread_kill(main, signal.SIGINT)
        release.wait(60)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            react.run("Go.", llm=script([call("hang", n=1), call("hang", n=0)]))
    finally:
        signal.signal(signal.SIGINT, before)
        release.set()
    assert count(kg, "?run trails:status trails:Cancelled") == 1


def test_a_script_that_leaves_a_stream_unfinished_exits_and_its_run_is_not_left_running(tmp_path):
    code = """if True:
        import sys, time, kgagent
        from kgagent.llm import LLMClient
        kg = kgagent.open(sys.argv[1])
        kgagent.capability(lambda: time.sleep(60), id="hang")
        llm = LLMClient.mock({"action": "hang", "action_input": {}})
        events = kgagent.Agent(name="a", llm=llm).stream("Go.")
        next(event for event in events if event.kind == "call")
    """
    subprocess.run([sys.executable, "-c", code, tmp_path / "data"], check=True, timeout=30)
    with kgagent.open(tmp_path / "data") as kg:
        assert kg.query('ASK { ?run trails:error "Its store was closed while it ran." }')
