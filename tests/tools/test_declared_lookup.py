"""Capabilities declared as HTTP lookups, against the test's own servers on loopback."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgagent
from kgagent.errors import BadInput, CapabilityError, Refused, TimedOut


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        url = urlsplit(self.path)
        name = url.path.rpartition("/")[2]
        self.send_response({"moved": 302, "absent": 404}.get(name, 200))
        if name == "moved":
            self.send_header("Location", parse_qs(url.query)["q"][0])
        self.send_header("Content-Type", "text/plain" if name == "text" else "application/json")
        self.end_headers()
        with suppress(OSError):
            for _ in range(40 if name == "slow" else 0):
                self.wfile.write(b" ")
                time.sleep(0.05)
            self.wfile.write(b" " * 2**21 if name == "huge" else json.dumps({"path": self.path}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site():
    with serving() as server:
        yield server


def declare(kg, url):
    kg.update(
        """INSERT DATA { <urn:look> a trails:Capability ; trails:id "look" ; trails:description "Look." ;
        sh:parameter [ sh:path <urn:ex:name> ], [ sh:path <urn:ex:q> ; sh:optional true ] ;
        trails:url ?url }""",
        url=url,
    )


@pytest.fixture
def kg(site):
    with kgagent.open(allow_hosts=[site.address], query_timeout=5) as opened:
        declare(opened, f"http://{site.address}/items/{{name}}?v=1&q={{q}}")
        yield opened


def look(**arguments):
    return kgagent.invoke("look", arguments).result


def problem(kg):
    return kg.query("SELECT ?error { ?problem trails:problemWith <urn:look> ; trails:error ?error }")[0][
        "error"
    ]


def test_json_comes_back_as_data_and_other_text_as_it_is(kg):
    assert look(name="a/b c", q="x&y=é#") == {"path": "/items/a%2Fb%20c?v=1&q=x%26y%3D%C3%A9%23"}
    assert look(name="text") == '{"path": "/items/text?v=1"}'


def test_the_shipped_example_asks_for_a_name(kg, site):
    example = (Path(__file__).parents[2] / "capabilities" / "wikidata.ttl").read_text()
    kg.load(data=example.replace("https://www.wikidata.org", f"http://{site.address}"))
    kgagent.invoke("wikidata.search", {"name": "Le Guin"})
    assert site.seen[0].endswith("&search=Le%20Guin&language=en")


def test_no_argument_changes_the_host_or_leaves_its_place(kg, site):
    lookup = kg.workspace.capabilities()["look"].function
    texts = st.text(st.sampled_from("a./\\?#&=@:%;{} \n"), min_size=1, max_size=8)

    @given(texts, texts)
    def check(name, q):
        with suppress(BadInput):
            url = urlsplit(lookup.url({"name": name, "q": q}))
            assert (url.netloc, url.fragment) == (site.address, "")
            assert list(map(unquote, url.path.split("/"))) == ["", "items", name]
            assert ".." not in unquote(url.path).split("/")
            assert parse_qs(url.query) == {"v": ["1"], "q": [q]}

    check()


@pytest.mark.parametrize("name", ["..", ".", "", "../admin", "a\\..", "..;"])
def test_dots_cannot_step_out_of_the_path(kg, site, name):
    with pytest.raises(BadInput, match="part of a URL's path"):
        look(name=name)
    assert site.seen == []


def test_a_redirect_is_followed_only_to_an_allowed_host(kg):
    assert look(name="moved", q="/items/new") == {"path": "/items/new"}
    with serving() as other:
        with pytest.raises(Refused, match="allow_hosts"):
            look(name="moved", q=f"http://{other.address}/")
        assert other.seen == []


def test_a_failure_or_a_huge_answer_is_an_error(kg):
    with pytest.raises(CapabilityError, match="status 404"):
        look(name="absent")
    with pytest.raises(CapabilityError, match="at most 1 MB"):
        look(name="huge")


def test_an_answer_that_trickles_is_given_up(site):
    with kgagent.open(allow_hosts=[site.address], query_timeout=0.15) as kg:
        declare(kg, f"http://{site.address}/{{name}}?q={{q}}")
        with pytest.raises(TimedOut, match="did not answer within"):
            look(name="slow")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://HOST/{name}?q={q}", "add it to the allow_hosts"),
        ("http://HOST{name}/?q={q}", "only in its path and query"),
        ("http://ann:secret@HOST/{name}?q={q}", "no password"),
        ("file:///{name}?q={q}", "http or https"),
        ("http://HOST/{name}", "{q} must be both"),
        ("http://HOST/{name}/{q}", "needs an sh:defaultValue"),
    ],
)
def test_a_wrong_or_unlisted_url_is_not_offered(site, url, message):
    with kgagent.open() as kg:
        declare(kg, url.replace("HOST", site.address))
        assert "look" not in kg.workspace.capabilities()
        assert message in problem(kg)
