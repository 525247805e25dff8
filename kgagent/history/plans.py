"""The stored shape of plans and critiques."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kgagent.errors import BadInput
from kgagent.history.declarations import single
from kgagent.history.rdf import Resource, describe, in_history, select, term
from kgagent.history.records import Completion, PlanStep
from kgagent.store.base import Store
from kgagent.terms import IRI


def placed(plan: str, steps: Sequence[PlanStep]) -> list[PlanStep]:
    """The steps with their IRIs, each after steps of this plan only."""
    names = {step.name for step in steps}
    if len(names) < len(steps):
        raise BadInput("Two steps of the plan have the same name; give each its own.")
    return [
        replace(step, iri=f"{plan}/{position}", after=tuple(sorted(names.intersection(step.after))))
        for position, step in enumerate(steps, 1)
    ]


def describe_plan(iri: str, run: str, steps: Sequence[PlanStep], by: str, revises: list[str]) -> str:
    iris = {step.name: IRI(step.iri) for step in steps}
    facts = describe(
        iri,
        a=(term("Plan"), term("prov_Plan"), term("prov_Entity")),
        inRun=IRI(run),
        step=list(iris.values()),
        prov_wasGeneratedBy=IRI(by),
        prov_wasRevisionOf=[IRI(plan) for plan in revises],
    )
    for position, step in enumerate(steps, 1):
        facts += describe(
            iris[step.name],
            a=(term("PlanStep"), term("prov_Entity")),
            position=position,
            name=step.name,
            tool=step.tool,
            input=step.input,
            description=step.description or None,
            after=[iris[name] for name in step.after],
        )
    return facts


def plan_steps(found: Mapping[str, Resource]) -> list[PlanStep]:
    """The steps of a plan that a user wrote, in order."""
    names = {iri: str(one.get("name") or _last_segment(iri)) for iri, one in found.items()}
    unnamed = [iri for iri, one in found.items() if iri.startswith("_:") and not one.get("name")]
    unnamed.sort(key=lambda iri: (str(found[iri].get("tool")), str(found[iri].get("input"))))
    names |= {iri: f"step{n}" for n, iri in enumerate(unnamed, 1)}
    steps = []
    for iri, one in sorted(
        found.items(), key=lambda item: (single(item[1], "position", int) or 0, names[item[0]])
    ):
        if len(one.all("tool")) != 1 or len(one.all("input")) > 1:
            raise BadInput(
                f"The plan's step {names[iri]!r} needs one trails:tool and at most one trails:input."
            )
        if strays := [after for after in one.all("after") if after not in names]:
            raise BadInput(
                f"The plan's step {names[iri]!r} is after <{strays[0]}>, which is not in the plan."
            )
        after = tuple(sorted(names[after] for after in one.all("after")))
        steps.append(
            PlanStep(
                names[iri],
                str(one.get("tool")),
                str(one.get("input", "{}")),
                after,
                one.get("description", ""),
                iri,
            )
        )
    return steps


def _last_segment(iri: str) -> str:
    return iri[max(map(iri.rfind, "/#:")) + 1 :]


def describe_critique(completion: Completion, text: str, accepted: bool) -> str:
    return describe(
        f"{completion.iri}/critique",
        a=(term("Critique"), term("prov_Entity")),
        inRun=IRI(completion.run),
        text=text,
        accepted=accepted,
        prov_wasGeneratedBy=IRI(completion.iri),
        prov_generatedAtTime=completion.ended,
    )


def critiques_in_session(store: Store, session: str) -> list[str]:
    pattern = in_history(
        "?run trails:session ?session . ?critique trails:inRun ?run ; a trails:Critique ;"
        "trails:text ?text ; prov:generatedAtTime ?time"
    )
    return [
        text
        for (text,) in select(store, f"SELECT ?text {{ {pattern} }} ORDER BY ?time", session=IRI(session))
    ]
