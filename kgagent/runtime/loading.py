"""What a server loads when it starts: the capabilities folder and data files."""

import importlib.util
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from kgagent.agent.agent import agents
from kgagent.agent.workspace import Workspace
from kgagent.errors import BadInput
from kgagent.history.files import record_if_new
from kgagent.store.base import Load, Store


def load_capabilities(workspace: Workspace, folder: Path) -> None:
    """Import each Python file and read each Turtle file. Names that begin with _ or . are passed over."""
    if not (folder := folder.expanduser()).is_dir():
        raise BadInput(f"The capabilities folder {folder} does not exist.")
    folder = folder.resolve()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # so that its files can import each other
    for path in sorted(folder.glob("[!_.]*")):
        if path.suffix == ".py":
            _import(path)
        elif path.suffix.lower() == ".ttl":
            workspace.declarations.load(Load(path))


def _import(path: Path) -> None:
    try:
        found = None if "." in path.stem else importlib.util.find_spec(path.stem)
    except ValueError:
        found = None
    is_free = found is not None and found.origin == str(path)  # else the name is a library's, as `email` is
    name = path.stem if is_free else f"kgagent_capabilities_{path.stem}"
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise BadInput(f"Cannot load {where}: {type(error).__name__}: {error}") from error


def describe_code(workspace: Workspace) -> None:
    """Put each capability and agent in the history, so that users can query what there is."""
    for capability in workspace.capabilities().values():
        workspace.catalogue.ensure(*capability.version)
    for agent in list(agents.values()):
        agent.describe_in(workspace)


def load_once(store: Store, paths: Iterable[Path]) -> None:
    """Loading the same content again would double its blank nodes and bring back deleted triples."""
    for path in map(Path.expanduser, paths):
        try:
            record = record_if_new(store, path)
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
        if record:
            store.load(Load(path, record=record))
