"""An upload, as one file that the store can load in one transaction."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

import pyoxigraph as ox
from flask import Request
from werkzeug.exceptions import UnsupportedMediaType
from werkzeug.sansio import multipart
from werkzeug.utils import secure_filename

from kgagent.errors import BadInput, KGAgentError, StoreUnavailable, TooLarge
from kgagent.runtime.graph import KnowledgeGraph
from kgagent.server import formats, incoming, limits
from kgagent.store.base import Load, Options
from kgagent.store.folder import FolderStore
from kgagent.store.process.layout import RUN

Upload = tuple[Path, str | None]  # a file and its media type; None: its extension says

_N_QUADS = "application/n-quads"


@contextmanager
def spooled(request: Request, kg: KnowledgeGraph, base_iri: str) -> Iterator[Upload]:
    is_form = request.mimetype == "multipart/form-data"
    media_type = _rdf_type(request.mimetype)
    if not (is_form or media_type):
        offered = ", ".join(formats.media_types("graph"))
        raise UnsupportedMediaType(
            f"An upload needs the Content-Type multipart/form-data or one of {offered}."
        )
    pieces = incoming.body(request, limits.UPLOAD_BYTES, "split it, or use `kgagent load`")
    with _directory(kg) as name:
        with _disk():
            upload: Upload = Path(name, "upload"), media_type
            if is_form:
                parts = _parts(pieces, request.mimetype_params.get("boundary", ""), Path(name))
                upload = (
                    parts[0]
                    if len(parts) == 1
                    else _merged(parts, upload[0], base_iri, kg.settings.memory_mb)
                )
            else:
                with upload[0].open("wb") as file:
                    file.writelines(pieces)
        yield upload


@contextmanager
def saved(pieces: Iterator[bytes], name: str, kg: KnowledgeGraph) -> Iterator[Path]:
    """As a file of that name, since its extension may be all that says its format."""
    with _directory(kg) as directory:
        path = Path(directory, secure_filename(f"upload-{name[-100:]}"))
        with _disk(), path.open("wb") as file:
            file.writelines(pieces)
        yield path


def _directory(kg: KnowledgeGraph) -> tempfile.TemporaryDirectory[str]:
    # The system's temporary folder is often kept in memory, and nobody clears it after a kill.
    parent = kg.folder.absolute() / RUN / "uploads" if kg.folder else None
    with _disk():
        if parent:
            parent.mkdir(mode=0o700, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=parent)


@contextmanager
def _disk() -> Iterator[None]:
    try:
        yield
    except KGAgentError:  # TimedOut is an OSError too
        raise
    except OSError as error:
        raise StoreUnavailable(f"The upload cannot be written to disk: {error.strerror}.") from None


def _rdf_type(content_type: str) -> str | None:
    known = ox.RdfFormat.from_media_type(content_type)
    return known.media_type if known else None


def _parts(pieces: Iterator[bytes], boundary: str, directory: Path) -> list[Upload]:
    parts: list[Upload] = []
    for event in _events(pieces, boundary):
        if isinstance(event, multipart.Field):
            raise BadInput(f"The form's field {event.name!r} is not a file; name the graph in the URL.")
        if isinstance(event, multipart.File):
            if len(parts) == limits.PARAMETERS:
                raise TooLarge(f"The upload has more than {limits.PARAMETERS} files; send fewer.")
            declared = event.headers.get("Content-Type", "text/plain")
            path = directory / str(len(parts)) / (secure_filename(event.filename)[-100:] or "upload")
            path.parent.mkdir()
            # Clients say text/plain of any file whose type they do not know.
            parts.append((path, None if declared.startswith("text/plain") else _rdf_type(declared)))
        elif isinstance(event, multipart.Data):
            with parts[-1][0].open("ab") as file:
                file.write(event.data)
    if not parts:
        raise BadInput("The form has no file; attach one.")
    return parts


def _events(pieces: Iterator[bytes], boundary: str) -> Iterator[multipart.Event]:
    decoder = multipart.MultipartDecoder(boundary.encode(), max_form_memory_size=limits.MB)
    for piece in chain(pieces, [None]):
        decoder.receive_data(piece)
        try:
            while not isinstance(event := decoder.next_event(), multipart.NeedData | multipart.Epilogue):
                yield event
        except ValueError:
            raise BadInput("The body is not whole multipart/form-data; check its boundary.") from None


def _merged(parts: list[Upload], target: Path, base_iri: str, memory_mb: int) -> Upload:
    """Through a scratch store, so that each file is read like any other, in a process that can be killed."""
    with closing(FolderStore(target.with_name("store"), Options(memory_mb=memory_mb))) as scratch:
        for path, media_type in parts:
            scratch.load(Load(path, media_type, base_iri=base_iri))
        with target.open("wb") as file:
            file.writelines(scratch.dump(_N_QUADS).chunks)
    return target, _N_QUADS
