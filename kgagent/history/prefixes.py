"""The prefixes that the user's files and updates have declared."""

from collections.abc import Mapping

from kgagent.history.rdf import describe, in_history, select, term
from kgagent.store.base import Commit, Store
from kgagent.terms import IRI

_OWNER = IRI("urn:kgagent:prefixes")


def read_prefixes(store: Store) -> dict[str, str]:
    pattern = in_history("?owner sh:declare ?one . ?one sh:prefix ?name ; sh:namespace ?namespace")
    return dict(select(store, f"SELECT ?name ?namespace {{ {pattern} }}", owner=_OWNER))


def add_prefixes(store: Store, prefixes: Mapping[str, str]) -> None:
    facts = "".join(
        describe(_OWNER, sh_declare=IRI(f"{_OWNER}:{name}"))
        + describe(f"{_OWNER}:{name}", a=term("sh_PrefixDeclaration"), sh_prefix=name)
        + f'<{_OWNER}:{name}> <{term("sh_namespace")}> "{namespace}"^^<{term("xsd_anyURI")}> .\n'
        for name, namespace in prefixes.items()
    )
    store.commit(Commit(facts))
