import stat
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from select import select

import pytest

from kgagent.errors import BadInput, NotFound
from kgagent.server.tokens import FILE, create_token, list_tokens, revoke_token
from tests.support.server import Server

ALLOWED = "https://app.example"
INSERT = {"update": "INSERT DATA { <urn:a> <urn:b> 1 }"}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": ALLOWED + ".other.example", "Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.other.example:8000"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
    ids=str,
)
def test_a_request_from_elsewhere_can_neither_write_nor_read(server, headers):
    for response in (
        server.http.post("/sparql", data=INSERT, headers=headers),
        server.http.post("/store", files={"f": ("a.ttl", b"<urn:a> <urn:b> 1 .")}, headers=headers),
        server.http.get("/sparql", params={"query": "ASK {}"}, headers=headers),
        server.http.get("/events", headers=headers),
    ):
        assert response.status_code == 403
        assert "Access-Control-Allow-Origin" not in response.headers
    assert not server.ask("ASK { <urn:a> ?p ?o }")


def test_the_own_origin_an_allowed_one_and_every_loopback_name_are_served(server):
    for headers in (
        {"Origin": server.url},
        {"Sec-Fetch-Site": "none"},
        {"Origin": ALLOWED, "Sec-Fetch-Site": "cross-site"},
        {"Host": "localhost:1234"},
        {"Host": "[::1]:1234"},
    ):
        assert server.ask("ASK {}", headers=headers)


def test_service_and_load_are_refused_and_fetch_nothing(server):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as mock:
        url = f"http://127.0.0.1:{mock.server_port}/"
        for path in ("/sparql", "/data/sparql"):
            assert server.query(f"SELECT * {{ SERVICE <{url}> {{ ?s ?p ?o }} }}", path).status_code == 403
            assert server.http.post(path, data={"update": f"LOAD <{url}>"}).status_code == 403
        assert select([mock], [], [], 0)[0] == []


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """Its first token is made before the folder has a store."""
    data = tmp_path_factory.mktemp("locked") / "data"
    admin = create_token(data, "root", "admin")
    with Server(data, allow_origins=[ALLOWED]) as server:
        server.admin = bearer(admin)
        yield server


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.mark.parametrize(
    "path", ["/sparql", "/data/sparql", "/store", "/ontology", "/events", "/metrics", "/other"]
)
def test_with_tokens_every_path_needs_one(locked, path):
    for headers in ({}, bearer("kga_wrong"), {"Authorization": "Basic !"}, {"Authorization": "Bearer a=b"}):
        response = locked.http.get(path, headers=headers)
        assert response.status_code == 401
        assert "Basic" in response.headers["WWW-Authenticate"]


def test_health_and_preflights_need_no_token_and_errors_carry_cors_headers(locked):
    assert locked.http.get("/health").status_code == 200
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    preflight = locked.http.options("/sparql", headers=asking | {"Origin": ALLOWED})
    assert preflight.status_code == 204
    assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    no_token = locked.query("ASK {}", headers={"Origin": ALLOWED})
    bad_query = locked.query("ASK {", headers=locked.admin | {"Origin": ALLOWED})
    assert (no_token.status_code, bad_query.status_code) == (401, 400)
    for response in (preflight, no_token, bad_query):
        assert response.headers["Access-Control-Allow-Origin"] == ALLOWED
    assert locked.http.options("/sparql", headers=asking | {"Origin": "https://x.example"}).status_code == 403


def test_a_token_works_under_any_host_name_but_not_from_another_origin(locked):
    assert locked.ask("ASK {}", headers=locked.admin | {"Host": "kg.example", "X-Forwarded-For": "192.0.2.1"})
    assert locked.query("ASK {}", headers=locked.admin | {"Origin": "https://x.example"}).status_code == 403


@pytest.mark.parametrize(
    ("role", "data_only", "history", "write"),
    [
        ("read", True, 403, 403),
        ("read", False, 200, 403),
        ("write", False, 200, 204),
        ("admin", False, 200, 204),
    ],
)
def test_a_role_allows_what_it_says(locked, role, data_only, history, write):
    headers = bearer(create_token(locked.data, f"{role}-{data_only}", role, data_only))
    assert locked.ask("ASK {}", "/data/sparql", headers=headers)
    assert locked.http.get("/store", headers=headers).status_code == 200
    assert locked.query("ASK {}", headers=headers).status_code == history
    assert locked.http.get("/metrics", headers=headers).status_code == history
    with locked.http.stream("GET", "/events", headers=headers) as response:
        assert response.status_code == history
    for path in ("/sparql", "/data/sparql"):
        assert locked.http.post(path, data=INSERT, headers=headers).status_code == write
    for method in ("PUT", "POST", "DELETE"):
        response = locked.http.request(method, "/store", headers=headers | {"Content-Type": "text/turtle"})
        assert response.status_code == write


def test_a_token_works_as_basic_until_the_moment_it_is_revoked(locked):
    secret = create_token(locked.data, "brief", "read")
    assert locked.ask("ASK {}", auth=("anyone", secret))
    assert locked.ask("ASK {}", auth=(secret, ""))
    revoke_token(locked.data, "brief")
    assert locked.query("ASK {}", auth=("anyone", secret)).status_code == 401


def test_a_stream_of_events_ends_when_its_token_is_revoked(locked):
    headers = bearer(create_token(locked.data, "watcher", "read"))
    with locked.http.stream("GET", "/events", headers=headers, timeout=10) as response:
        revoke_token(locked.data, "watcher")
        assert response.read() == b": connected\n\n"


def test_the_file_is_private_and_has_no_secret(tmp_path):
    secret = create_token(tmp_path / "data", "ada", "write")
    assert secret[4:] not in (tmp_path / "data" / FILE).read_text()
    assert stat.S_IMODE((tmp_path / "data" / FILE).stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == 0o700
    assert [(token.name, token.role) for token in list_tokens(tmp_path / "data")] == [("ada", "write")]


def test_tokens_made_at_once_are_all_kept(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: create_token(tmp_path, f"t{number}", "read"), range(16)))
    assert len(list_tokens(tmp_path)) == 16


def test_a_wrong_token_request_is_refused(tmp_path):
    create_token(tmp_path, "ada", "read")
    for arguments in (
        ("ada", "read"),
        ("a b", "read"),
        ("local", "read"),
        ("b", "root"),
        ("b", "write", True),
    ):
        with pytest.raises(BadInput):
            create_token(tmp_path, *arguments)
    with pytest.raises(NotFound):
        revoke_token(tmp_path, "b")
    assert len(list_tokens(tmp_path)) == 1
