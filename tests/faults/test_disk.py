"""A disk that really fills up under a real server."""

import pytest

from tests.support.disks import small_disk  # noqa: F401
from tests.support.faults import busy_server, charges, finished, goals
from tests.support.server import eventually


def test_goals_go_on_by_themselves_after_a_full_disk(small_disk, tmp_path_factory):  # noqa: F811
    log, ballast = tmp_path_factory.mktemp("elsewhere") / "log", small_disk / "ballast"
    with busy_server(small_disk / "data", log, workers=4) as server:
        server.update(goals(range(40)))
        eventually(lambda: charges(log))
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(16 << 20))

        def refusal():
            response = server.http.post(
                "/sparql", data={"update": f"INSERT DATA {{ [] <urn:p> '{'x' * 10**6}' }}"}
            )
            return response.is_error and response

        response = eventually(refusal)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert "disk is full" in response.text
        eventually(lambda: "is held up: The disk is full" in server.output)
        assert server.ask("ASK { ?run trails:status trails:Queued }")
        assert all("<urn:kgagent:run:" in line for line in server.output.splitlines() if "held up" in line)

        ballast.unlink()
        assert finished(server) == {"Succeeded": 40}
        server.update("INSERT DATA { <urn:a> <urn:b> 1 }")
    assert set(charges(log).values()) == {1}
