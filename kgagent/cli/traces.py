"""A run as JSON-ready values, and those as a tree."""

from collections.abc import Iterable
from typing import Any

from rich.console import Group
from rich.text import Text
from rich.tree import Tree

from kgagent.cli import terminal, wording
from kgagent.history import runs
from kgagent.history.journal import steps_of
from kgagent.history.listing import short_id
from kgagent.history.records import Completion, Invocation, RunRecord, Step
from kgagent.history.summaries import Summary, summary
from kgagent.store.base import Store

Node = dict[str, Any]


def as_node(run: Summary) -> Node:
    return {"id": short_id(run.iri), **vars(run)}


def trace(store: Store, run: RunRecord) -> Node:
    """Under a call's `steps` and `runs` is what its capability did."""
    root: Node = as_node(summary(store, run.iri)) | {"steps": [], "runs": []}
    calls: dict[str, Node] = {}  # by key
    steps = steps_of(store, run)
    for key, step in steps.items():
        parts = key.split("/")
        outer = ("/".join(parts[:length]) for length in range(len(parts) - 1, 0, -1))
        node = _step(step) | {"shared": step.run != run.iri}
        next((calls[above] for above in outer if above in calls), root)["steps"].append(node)
        if isinstance(step, Invocation):
            calls[key] = node
    starters = {node["iri"]: node for node in calls.values()}
    for owner in dict.fromkeys([run.iri, *(step.run for step in steps.values())]):
        for child in (runs.read_run(store, iri) for iri in runs.children(store, owner)):
            if above := starters.get(child.started_by, root if owner == run.iri else None):
                above["runs"].append(trace(store, child))
    return root


def _step(step: Step) -> Node:
    node = {name: getattr(step, name) for name in ("index", "iri", "started", "ended", "error")}
    if isinstance(step, Completion):
        reply = step.reply
        tokens = {"input_tokens": reply.usage.prompt_tokens, "output_tokens": reply.usage.completion_tokens}
        return (
            node
            | {"kind": "completion", "model": reply.model, "text": reply.text, "cost_usd": reply.cost_usd}
            | tokens
        )
    assert isinstance(step, Invocation)
    return node | {
        "kind": "invocation",
        "tool": step.call.name,
        "input": step.call.arguments,
        "output": step.output,
        "attempts": step.attempts,
        "waiting": step.is_pending,
        "decision": step.decision and vars(step.decision),
        "steps": [],
        "runs": [],
    }


def show(run: Node, *, full: bool) -> None:
    terminal.console().print(_run_tree(run, full))


def _run_tree(run: Node, full: bool) -> Tree:
    started = run["started"] and run["started"].astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    facts = (
        run["terminated_by"],
        run["agent"] or run["planner"],
        run["fork_of"] and f"fork of {short_id(run['fork_of'])}",
        run["retry_of"] and f"retry of {short_id(run['retry_of'])}",
        run["retried_by"] and f"retried as {short_id(run['retried_by'])}",
        started,
        run["wall_time_s"] and wording.seconds(run["wall_time_s"]),
        wording.spending(run["input_tokens"], run["output_tokens"], run["cost_usd"]),
    )
    head = terminal.styled((f"Run {run['id']} ", "bold"), wording.status(run["status"]), _facts(facts))
    tree = Tree(_lines(head, full, ("goal:", run["text"], "")), guide_style="dim")
    _add_below(tree, run, full)
    for name, style in (("answer", "bold"), ("error", "red"), ("reason", "yellow")):
        if run[name]:
            tree.add(terminal.labelled([(f"{name}:", (_cut(run[name], full, 2000), style))]))
    return tree


def _add_below(tree: Tree, node: Node, full: bool) -> None:
    for step in node["steps"]:
        branch = tree.add(_step_text(step, full))
        if step["kind"] == "invocation":
            _add_below(branch, step, full)
    tree.children += (_run_tree(child, full) for child in node["runs"])


def _step_text(step: Node, full: bool) -> Group:
    facts = [step["ended"] and wording.seconds((step["ended"] - step["started"]).total_seconds())]
    if step["kind"] == "completion":
        name, texts = (step["model"], "magenta"), [("text:", step["text"], "")]
        facts.append(wording.spending(step["input_tokens"], step["output_tokens"], step["cost_usd"]))
    else:
        name, texts = (step["tool"], "cyan"), [("in:", step["input"], ""), ("out:", step["output"], "")]
        facts += (step["attempts"] > 1 and f"{step['attempts']} attempts", _standing(step))
    head = terminal.styled((f"{step['index']} ", "bold"), name, _facts([*facts, step["shared"] and "shared"]))
    return _lines(head, full, *texts, ("error:", step["error"], "red"))


def _standing(call: Node) -> str | None:
    if decision := call["decision"]:
        return f"{'approved' if decision['approved'] else 'rejected'} by {decision['principal']}"
    if call["waiting"]:
        return "waits for approval"
    return None if call["ended"] else "no result yet" if call["started"] else "not started"


def _facts(facts: Iterable[Any]) -> terminal.Part:
    return "".join(f" · {fact}" for fact in facts if fact), "dim"


def _lines(head: Text, full: bool, *texts: tuple[str, str | None, str]) -> Group:
    lines = [(label, (_cut(text, full), style)) for label, text, style in texts if text]
    return Group(head, terminal.labelled(lines)) if lines else Group(head)


def _cut(text: str, full: bool, length: int = 200) -> str:
    return text if full else terminal.brief(text, length)
