"""One declaration as a capability."""

from kgagent.capability import Capability
from kgagent.errors import BadInput
from kgagent.history.declarations import single
from kgagent.history.register import Declaration
from kgagent.tools.declared.checks import check_properties, count_at
from kgagent.tools.declared.lookup import Lookup
from kgagent.tools.declared.parameters import Parameters
from kgagent.tools.declared.queries import MAX_ROWS, USUAL_ROWS, USUAL_WRITES, DeclaredQuery
from kgagent.tools.declared.texts import form_of, with_prefixes
from kgagent.tools.knowledge import Knowledge

_COMMON = ("id", "description", "approval")
_KEPT = ("kg.", "history.", "agent.")
_GRACE_S = 5  # so that the query's or the request's own time-out, which says more, comes first


def is_exported(one: Declaration) -> bool:
    """Whether this is a history's record of a capability, loaded as data."""
    return one.iri.startswith("urn:kgagent:capability:")


def build(one: Declaration, knowledge: Knowledge) -> Capability:
    """Raises BadInput if the declaration is wrong, and Refused if its host is not allowed."""
    said = one.said()
    text, url = single(said, "query", str), single(said, "url", str)
    if (text is None) == (url is None):
        raise BadInput("A capability needs either a trails:query or a trails:url; give it one of them.")
    check_properties(
        said, "trails", (*_COMMON, *(("url",) if text is None else ("query", "writes", "maxRows")))
    )
    check_properties(said, "sh", ("parameter",))
    id, description = single(said, "id", str), single(said, "description", str)
    if not id or not description:
        raise BadInput("A capability needs a trails:id and a trails:description; a model chooses it by them.")
    if id.startswith(_KEPT):
        raise BadInput(f"The id {id!r} is in a namespace that kgagent keeps; choose another.")
    writes, parameters = single(said, "writes", bool) or False, Parameters(one, knowledge.prefixes)

    action: DeclaredQuery | Lookup
    if text is None:
        action = Lookup(url, parameters, knowledge.options)
    else:
        text = with_prefixes(text, one, knowledge)
        form = form_of(text, knowledge, parameters.samples())
        if writes and form != "CONSTRUCT":
            raise BadInput(f"Only a CONSTRUCT can have trails:writes, and this is a {form}; remove it.")
        max_rows = count_at(said, "maxRows", USUAL_WRITES if writes else USUAL_ROWS, MAX_ROWS)
        action = DeclaredQuery(text, parameters, max_rows, writes)
    return Capability(
        id,
        description,
        parameters.schema,
        parameters.validate,
        action,
        idempotent=True,  # what it adds commits with its result
        approval=single(said, "approval", bool) or False,
        timeout_s=knowledge.options.timeout_s + _GRACE_S,
        attempts=action.attempts,
        offered="with_target" if writes else "always",
        code=f"{action.code} {parameters.all}",
    )
