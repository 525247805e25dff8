"""The image's entry point: `kgagent`, after seeing to the tokens that a container needs.

No secret is printed, since a container's log is kept and often sent elsewhere.
"""

import os
import sys
from pathlib import Path

from kgagent.errors import KGAgentError
from kgagent.runtime.settings import read_settings
from kgagent.server import tokens

LOCK, WORKERS = "nobody", "workers"
HOW_TO_ENTER = (
    "Every request needs a token. To get one, run in this container: kgagent token create NAME --role write"
)


def prepare_server(folder: Path, shared: Path | None) -> None:
    """A server listens beyond loopback only once it has a token, so it gets one that nobody holds."""
    if not tokens.list_tokens(folder):
        tokens.create_token(folder, LOCK, "read", data_only=True)
    if shared:
        share_with_workers(folder, shared)
    if all(token.name in (LOCK, WORKERS) for token in tokens.list_tokens(folder)):
        print(HOW_TO_ENTER, flush=True)


def share_with_workers(folder: Path, shared: Path) -> None:
    known = tokens.read_tokens(folder / tokens.FILE)
    if shared.exists() and tokens.digest(shared.read_text()) in known:
        return
    if any(token.name == WORKERS for token in known.values()):
        tokens.revoke_token(folder, WORKERS)
    shared.touch(0o600)
    shared.write_text(tokens.create_token(folder, WORKERS, "admin"))


def main(arguments: list[str]) -> None:
    shared = Path(name) if (name := os.environ.get("WORKER_TOKEN_FILE")) else None
    try:
        if arguments[:1] == ["serve"]:
            prepare_server(read_settings({}).data, shared)
        elif arguments[:1] == ["worker"] and shared:
            os.environ["KGAGENT_STORE_TOKEN"] = shared.read_text().strip()
    except (KGAgentError, OSError) as error:
        sys.exit(str(error))
    os.execv(sys.executable, [sys.executable, "-m", "kgagent", *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
