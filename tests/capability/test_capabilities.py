import asyncio
import datetime
import functools
import json
import threading
from dataclasses import dataclass
from typing import Literal

import pytest
import rdflib
from pydantic import SecretStr

import kgagent
from kgagent import IRI, capability
from kgagent.agent.planners import react
from kgagent.capability import registry
from kgagent.errors import BadInput, CapabilityError, Refused, TimedOut
from tests.support.scripts import call, count, script

pytestmark = pytest.mark.usefixtures("kg")


def test_the_schema_comes_from_hints_and_docstring():
    @capability
    def find(ctx, author: str, kind: Literal["novel", "essay"] = "novel", json: IRI | None = None):
        """Books by an author.

        Args:
            author: The family name.
        """

    found = registry["find"]
    assert found.description == "Books by an author."
    assert found.schema["required"] == ["author"]
    assert found.schema["properties"]["author"] == {"type": "string", "description": "The family name."}
    assert found.schema["properties"]["kind"]["enum"] == ["novel", "essay"]
    assert {"type": "string", "format": "iri"} in found.schema["properties"]["json"]["anyOf"]


def test_arguments_arrive_as_their_declared_types():
    @dataclass
    class Span:
        start: datetime.date

    @capability
    def kinds(span: Span, where: IRI, n: "int", /):  # noqa: UP037 (a hint may be text)
        return [type(span.start).__name__, type(where).__name__, where, n]

    given = {"span": {"start": "2026-01-02"}, "where": "<urn:ex:a>", "n": "3"}
    assert kgagent.invoke("kinds", given).result == ["date", "IRI", "urn:ex:a", 3]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({}, "n: Field required"), ({"n": "x"}, "valid integer"), ({"n": 1, "m": 2}, "m: Extra inputs")],
)
def test_bad_arguments_are_named_and_nothing_runs(arguments, cause):
    ran = []
    capability(lambda n: None, id="other")

    @capability
    def double(n: int):
        ran.append(n)

    with pytest.raises(BadInput, match=f"{cause}.*double takes n"):
        kgagent.invoke("double", arguments)
    assert ran == []


def test_a_given_schema_is_enforced():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 3}}}
    capability(lambda **given: given, id="small", schema=schema)
    assert kgagent.invoke("small", {"n": 2}).result == {"n": 2}
    with pytest.raises(BadInput, match="n: 9 is greater"):
        kgagent.invoke("small", {"n": 9})


def test_async_functions_objects_methods_and_partials_work():
    class Counter:
        """Counts."""

        total = 0

        async def __call__(self, by: int):
            self.total += by
            return self.total

        def read(self):
            return self.total

    counter = capability(id="count")(Counter())
    capability(counter.read, id="read")
    capability(functools.partial(pow, exp=2), id="square", schema={"type": "object"})
    assert [kgagent.invoke("count", {"by": 2}).result for _ in range(2)] == [2, 4]
    assert kgagent.invoke("read").result == 4
    assert kgagent.invoke("square", {"base": 3}).result == 9
    assert registry["count"].description == "Counts."


def test_a_hint_with_no_schema_is_an_error_at_the_definition():
    with pytest.raises(BadInput, match="type hints of odd give no JSON Schema"):

        @capability
        def odd(lock: threading.Thread): ...


@pytest.mark.parametrize(("idempotent", "attempts"), [(True, 3), (False, 1)])
def test_only_idempotent_calls_are_retried(idempotent, attempts):
    tries = []

    @capability(idempotent=idempotent)
    def flaky():
        tries.append(1)
        raise ConnectionError("down")

    with pytest.raises(CapabilityError, match="ConnectionError: down") as raised:
        kgagent.invoke("flaky")
    assert len(tries) == attempts
    assert isinstance(raised.value.__cause__, ConnectionError)


def test_a_retry_that_works_is_a_success_and_says_how_many_it_took(kg):
    outcomes = iter([0, 1])
    capability(lambda: 1 / next(outcomes), id="flaky", idempotent=True)
    envelope = kgagent.invoke("flaky")
    assert envelope.result == 1
    assert kg.query("ASK { ?call trails:attempts 2 }", call=IRI(envelope.iri))


def test_a_call_that_hangs_times_out_and_its_outcome_is_called_unknown():
    release = threading.Event()
    capability(lambda: release.wait(), id="hang", timeout=0.05)
    with pytest.raises(TimedOut, match=r"timed out after 0\.05 s.*unknown"):
        kgagent.invoke("hang")
    release.set()


def test_an_async_call_that_times_out_is_cancelled():
    cancelled = threading.Event()

    @capability(timeout=0.05)
    async def hang():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    with pytest.raises(TimedOut):
        kgagent.invoke("hang")
    assert cancelled.wait(10)


@pytest.mark.parametrize(
    ("value", "observation"),
    [
        (object, "error: it ran, but its result cannot be written as JSON"),
        (lambda: "x" * 3_000_000, "error: it ran, but its result of 3,000,002 characters"),
        (lambda: {"when": datetime.date(2026, 1, 2), "n": float("nan")}, '{"when":"2026-01-02","n":null}'),
        (lambda: 'a\ud800\x00"\n', 'a\ufffd\x00"\n'),
        (lambda: exit(3), "error: SystemExit: 3"),
    ],
)
def test_no_result_breaks_the_run(kg, value, observation):
    capability(lambda: value(), id="odd")
    result = react.run("Go.", llm=script(call("odd"), "Done."))
    assert result.answer == "Done."
    assert kg.result(result.iri).steps[0].observation.startswith(observation)


def test_invoke_records_who_called_what(kg):
    capability(lambda n: n * 2, id="math.double", description="Doubles.")
    envelope = kgagent.invoke("math.double", {"n": 4}, principal="did:local:a")
    rows = kg.query(
        """SELECT ?id ?in ?out ?who ?name { ?call trails:input ?in ; trails:output ?out ;
           trails:capability [ trails:id ?id ; trails:parameter/trails:name ?name ] ;
           trails:run/prov:wasAssociatedWith ?who }""",
        call=IRI(envelope.iri),
    )
    assert rows == [{"id": "math.double", "in": '{"n":4}', "out": "8", "who": "did:local:a", "name": "n"}]


def test_a_redefined_capability_is_a_new_version(kg):
    for description in ("First.", "Second."):
        capability(lambda: 1, id="one", description=description)
        kgagent.invoke("one")
    assert count(kg, '?version a trails:Capability ; trails:id "one"') == 2


def test_an_unknown_id_gets_the_near_match():
    capability(lambda: 1, id="books.find")
    with pytest.raises(BadInput, match=r"did you mean 'books\.find'"):
        kgagent.invoke("book.find")


def test_values_are_bound_and_never_pasted(kg):
    kg.update('INSERT DATA { <urn:ex:b> <urn:ex:author> "Le Guin" ; <urn:ex:next> <urn:ex:c> }')

    @capability
    def find(ctx, author: str):
        return [
            row["book"]
            for row in ctx.kg.query("SELECT ?book { ?book <urn:ex:author> ?author }", author=author)
        ]

    assert kgagent.invoke("find", {"author": "Le Guin"}).result == ["urn:ex:b"]
    assert kgagent.invoke("find", {"author": '" } UNION { ?book ?p ?o } #'}).result == []
    view = kg.context().kg
    assert [
        bool(view.query("ASK { ?s ?p ?o }", o=o))
        for o in ("urn:ex:c", IRI("urn:ex:c"), rdflib.URIRef("urn:ex:c"))
    ] == [False, True, True]


def test_a_secret_argument_reaches_the_function_and_nothing_else(kg):
    @capability
    def log_in(user: str, password: SecretStr):
        raise ValueError(f"{password.get_secret_value()} is wrong for {user}")

    result = react.run("Go.", llm=script(call("log_in", user="ann", password="hunter2"), "Done."))
    assert result.steps[0].observation == "error: ValueError: ********** is wrong for ann"
    assert "hunter2" not in json.dumps(kg.query("SELECT ?o { ?s ?p ?o }"))


type Key = SecretStr
type Tree = Key | list[Tree]
type Plain = str | list[Plain]


@dataclass
class Login:
    key: Key


@pytest.mark.parametrize(
    ("hint", "given"),
    [(Key, "hunter2"), (Tree, ["hunter2"]), (Login, {"key": "hunter2"}), (Plain, "hunter2")],
)
def test_a_secret_is_found_inside_an_alias_or_a_dataclass(kg, hint, given):
    @capability
    def log_in(key: hint): ...

    kgagent.invoke("log_in", {"key": given})
    assert ("hunter2" in json.dumps(kg.query("SELECT ?o { ?s ?p ?o }"))) == (hint is Plain)


def test_a_call_inside_a_run_cannot_name_another_principal_or_graph():
    capability(lambda: 1, id="one")
    capability(lambda: kgagent.invoke("one", principal="bob").result, id="outer")
    with pytest.raises(Refused, match="that one's principal"):
        kgagent.invoke("outer", principal="ann")
    assert kgagent.invoke("outer", principal="bob").result == 1


def test_only_the_hint_of_ctx_may_name_what_is_not_imported():
    @capability
    def double(ctx: Context, n: int) -> Unknown:  # noqa: F821
        return 2 * n

    def vague(shape: Unknown): ...  # noqa: F821

    assert kgagent.invoke("double", {"n": "2"}).result == 4
    with pytest.raises(BadInput, match="type hints of vague"):
        capability(vague)
