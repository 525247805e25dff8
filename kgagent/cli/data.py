"""Commands on the graph: load, query and update."""

import difflib
import os
import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
lazy import pyoxigraph as ox
lazy from rich import progress

from kgagent.cli import results, terminal
from kgagent.cli.app import STORE, AsJson, command, opened
from kgagent.errors import BadInput, NotFound
from kgagent.runtime.settings import Settings
from kgagent.vocabulary import PREFIXES
lazy from kgagent.history.queries import named_queries
lazy from kgagent.runtime.graph import KnowledgeGraph
lazy from kgagent.store.base import Query, Term, Update
lazy from kgagent.terms import to_term

Params = Annotated[
    list[str] | None,
    Option(
        "--param",
        "-p",
        metavar="NAME=VALUE",
        help='Bind a variable to <an IRI>, a number, "quoted" or plain text. Repeatable.',
    ),
]


@command("memory_mb")
def load(
    settings: Settings,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="RDF files, plain or gzipped.")],
    graph: Annotated[str | None, Option(metavar="IRI", help="The named graph to load into.")] = None,
    format: Annotated[
        str | None, Option(help="ttl, trig, nt, nq, rdf or jsonld, where the extension does not say.")
    ] = None,
) -> None:
    """Add RDF files to the graph, each whole or not at all."""
    for file in files:
        if not file.is_file():
            raise NotFound(f"There is no file {file}; check the path.")
    with opened(settings, create=True) as kg:
        for file in files:
            loaded = _load_with_progress(kg, file, graph, format)
            terminal.say(f"Loaded {terminal.count(loaded, 'statement')} from {file}.")


def _load_with_progress(kg: KnowledgeGraph, file: Path, graph: str | None, format: str | None) -> int:
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        *(progress.BarColumn(), progress.DownloadColumn(), progress.TimeElapsedColumn()),
    )
    console = terminal.console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(terminal.plain(file.name), total=file.stat().st_size)

        def report(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total if done < total else total + 1)  # yet to be written

        return kg.load(file, graph=graph, format=format, progress=report)


@command(*STORE)
def query(
    settings: Settings,
    source: Annotated[
        str | None, Argument(metavar="[QUERY]", help="SPARQL, a file, - for stdin, or a named query.")
    ] = None,
    params: Params = None,
    format: Annotated[
        str | None,
        Option(
            "--format", "-f", help=f"{', '.join(results.FORMATS)}. Default: table; in a pipe, tsv or turtle."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Query the graph and the history, or list the named queries."""
    named = named_queries()
    format = "json" if as_json else format
    if source is None:
        return terminal.say_json(list(map(asdict, named.values()))) if format == "json" else _list_named()
    values = _values(params)
    if source not in named:
        near = difflib.get_close_matches(source[:100], named, n=1)
        advice = f"did you mean {near[0]}?" if near else "`kgagent query` lists the named queries."
        asked = Query(sparql_text(source, advice), bindings=_terms(values))
    with opened(settings) as kg:
        if source in named:
            asked = named[source].expanding(kg.workspace.knowledge.names.expand, values)
        return results.show(kg.store, asked, format and format.lower())


def _list_named() -> None:
    for name, one in sorted(named_queries().items()):
        terminal.say((name, "bold"), f"  {one.title}")
        for parameter in one.parameters:
            default = f" Default: {parameter.default}." if parameter.default else ""
            terminal.say((f"    -p {parameter.name}=…  {parameter.description}{default}", "dim"))


@command(*STORE)
def update(
    settings: Settings,
    source: Annotated[str, Argument(metavar="UPDATE", help="SPARQL Update, a file, or - for stdin.")],
    params: Params = None,
) -> None:
    """Change the graph with SPARQL Update."""
    change = Update(sparql_text(source, "check the path."), bindings=_terms(_values(params)))
    with opened(settings, create=True) as kg:
        kg.store.update(change)


def sparql_text(source: str, advice: str) -> str:
    """SPARQL has a space or a bracket somewhere, and does not end as a file's name does."""
    if source != "-" and not os.path.exists(source):
        if re.search(r"[\s{<]", source) and not source.endswith((".rq", ".ru", ".sparql")):
            return source
        raise NotFound(f"{source!r} is neither SPARQL nor a file; {advice}")
    name = "Standard input" if source == "-" else source
    try:
        content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8 text; save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {name}: {error.strerror}.") from None


def _values(params: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for param in params or ():
        name, equals, value = param.partition("=")
        if not equals or (name := name.lstrip("?$")) in values:
            raise BadInput(f"Cannot use --param {param}; give each parameter once, as NAME=VALUE.")
        values[name] = value
    return values


def _terms(values: dict[str, str]) -> dict[str, Term]:
    return {name: _term(text) for name, text in values.items()}


def _term(text: str) -> Term:
    """What the text means in SPARQL if it is one IRI or literal there, and otherwise the text itself."""
    prologue = "".join(f"PREFIX {name}: <{iri}> " for name, iri in PREFIXES.items())
    try:
        (quad,) = ox.parse(f"{prologue} rdf:s rdf:p {text} .".encode(), ox.RdfFormat.TURTLE)
    except SyntaxError, ValueError:
        return to_term(text)
    return quad.object if isinstance(quad.object, ox.NamedNode | ox.Literal) else to_term(text)
