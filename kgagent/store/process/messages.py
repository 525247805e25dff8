"""What two kgagents say to each other: a line of JSON in the data folder's codec, then any bytes."""

import json
from typing import Any

from kgagent.store.process.codec import pack, unpack

PATH = "/peer"
NEWS_PATH = "/peer/news"
MEDIA_TYPE = "application/vnd.kgagent.v1"
FORM_HEADER = "KGAgent-Form"
NEWS_WAIT_S = 5  # how long a request for news is held when there is none


def encode(*parts: Any) -> bytes:
    return json.dumps(pack(parts, [])).encode() + b"\n"


def decode(line: bytes) -> Any:
    return unpack(json.loads(line), b"")
