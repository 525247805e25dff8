"""What only a browser shows, in real Chromium against a real server in another process."""

import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

import kgagent
from kgagent.agent.planners import react
from kgagent.llm import LLMClient
from kgagent.server.tokens import create_token
from tests.support.console import calls, declare_tools, path_of, record, says, script
from tests.support.histories import own_registries
from tests.support.server import Server, eventually

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="There is no chromium on the PATH.")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    secret = create_token(folder, "ann", "write")
    with (
        Server(folder, llm="LLMClient.mock('The server answers.')") as server,
        kgagent.open(folder) as kg,
        sync_playwright() as playwright,
    ):
        site = own_registries(record)(kg)
        site.kg, site.url, site.secret = kg, server.url, secret
        flags = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS)]
        site.browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield site
        site.browser.close()


@pytest.fixture
def page(site):
    """Signed in by Basic. An error in the script, or anything that the policy blocks, fails the test."""
    context = site.browser.new_context(
        base_url=site.url,
        http_credentials={"username": "", "password": site.secret},
        viewport={"width": 1200, "height": 500},
    )
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Failed to load" in message.text or faults.append(message.text))
    yield page
    context.close()
    assert faults == []


def test_a_run_in_another_process_grows_without_disturbing_its_reader(site, page):
    declare_tools()
    may_go_on = threading.Event()
    looks = [calls("sea.forecast", island=f"Rock {n}") for n in range(30)]

    def model(messages):
        turn = sum(message.role == "tool" for message in messages)
        assert turn < 20 or may_go_on.wait(60)
        return looks[turn] if turn < 30 else says("All rocks seen.")

    options = {"llm": LLMClient.mock(model), "max_steps": 99, "ctx": site.kg.context()}
    runner = threading.Thread(target=react.run, args=["Survey."], kwargs=options)
    runner.start()
    try:
        (row,) = eventually(lambda: list(site.kg.query('SELECT ?run { ?run trails:goalText "Survey." }')))
        page.goto(path_of(site.kg.run(row["run"])))
        expect(page.locator(".line")).to_have_count(40)
        step = page.locator(".line").nth(19)
        step.locator("summary").click()
        step.get_by_text("Fork here").click()
        draft = step.get_by_label("Result")
        draft.press_sequentially("half typ")
        top = draft.bounding_box()["y"]
    finally:
        may_go_on.set()
        runner.join()
    expect(page.locator("#answer")).to_contain_text("All rocks seen.")
    expect(page.locator(".line")).to_have_count(61)
    page.keyboard.type("ed")
    expect(draft).to_have_value("half typed")
    assert draft.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_the_list_takes_in_new_runs_and_a_goal_is_typed_and_followed(site, page):
    page.goto("/")
    page.get_by_label("Goal").press_sequentially("How man")
    react.run("From elsewhere.", llm=script(says("Done.")), ctx=site.kg.context())
    expect(page.locator("tbody tr").first).to_contain_text("From elsewhere.")
    page.keyboard.type("y?")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#answer")).to_contain_text("The server answers.")
    expect(page.locator("h1")).to_have_text("How many?")
    expect(page.locator("#fact-user")).to_contain_text("ann")


def test_a_run_is_read_by_keyboard_and_prompts_load_when_asked(site, page):
    loaded = []
    page.on("request", lambda request: "/steps/" in request.url and loaded.append(request.url))
    page.goto(path_of(site.lead))
    for key in "jjjjjk":
        page.keyboard.press(key)
    assert loaded == []
    page.keyboard.press("Enter")
    expect(page.locator(".line > [open]")).to_contain_text("You know the lighthouses")
    shown = page.locator(".line:visible")
    page.locator(".fold").first.press("Enter")
    expect(shown).to_have_count(15)
    page.keyboard.press("/")
    page.keyboard.type("forecast")
    expect(shown).to_have_count(3)
    page.get_by_label("Only errors").check()
    expect(shown).to_have_count(1)
    page.locator("#changes").get_by_role("link", name="step").click()
    expect(page.locator(".line > [open]").last).to_contain_text("Output")


def test_forms_act_in_place_and_a_refusal_keeps_what_was_typed(site, page):
    page.goto("/console/inbox")
    form = page.locator("#proposals")
    form.get_by_label("Reason").fill("Not seen.")
    form.get_by_role("button", name="Reject selected").click()
    expect(page.locator("#notice")).to_contain_text("No proposal is selected")
    expect(form.get_by_label("Reason")).to_have_value("Not seen.")
    form.get_by_label("Select all on this page").check()
    form.get_by_label("Reason").press("Enter")  # which must not accept them
    form.get_by_role("button", name="Reject selected").click()
    expect(page.locator("#notice")).to_have_text("Rejected 2 proposals.")
    expect(form).to_have_count(0)


def test_the_cursor_goes_to_a_syntax_error(page):
    page.goto("/console/sparql")
    page.get_by_label("Query").fill("SELECT * {\n  ?s ?p ?o\n  FILTR(1) }")
    page.keyboard.press("Control+Enter")
    expect(page.locator("mark")).to_have_text("F")
    expect(page.get_by_label("Query")).to_be_focused()
    page.keyboard.type("#")
    expect(page.get_by_label("Query")).to_have_value("SELECT * {\n  ?s ?p ?o\n  #FILTR(1) }")


def test_pages_fit_a_narrow_window_and_follow_the_colour_scheme(site, page):
    page.set_viewport_size({"width": 360, "height": 700})
    tabs = ("", "usage", "sparql?name=trace&run=" + site.planned.iri, "resource?iri=:needleLight")
    for path in (*(f"/console/{tab}" for tab in tabs), path_of(site.lead)):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 247, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 17, 22)")
