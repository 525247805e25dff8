"""Check a change with pySHACL, on the resources whose conformance it can alter and on no others."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import pyoxigraph as ox
import rdflib
from pyshacl.constraints import ALL_CONSTRAINT_PARAMETERS
from pyshacl.pytypes import SHACLExecutor
from pyshacl.rdfutil.stringify import stringify_blank_node
from pyshacl.shapes_graph import ShapesGraph
from rdflib import RDF, SH, XSD, paths
from rdflib.extras.shacl import parse_shacl_path

from kgagent.errors import KGAgentError, Refused
from kgagent.history.changes import Changes
from kgagent.store.casts import INTEGER_RANGES
from kgagent.tools.rows import to_node
from kgagent.tools.writing.data import Draft
from kgagent.tools.writing.neighbourhood import Neighbourhood
from kgagent.tools.writing.shapes import SUBCLASS

#: The store holds these types as xsd:integer, so a shape that asks for one gets its bounds instead.
_INTEGERS: dict[Any, tuple[float, float]] = {XSD[name]: bounds for name, bounds in INTEGER_RANGES.items()}
_NESTED = (SH.property, SH.node, SH["not"], SH.qualifiedValueShape)
_NESTED_LISTS = (SH["and"], SH["or"], SH.xone)
_PAIRS = (SH.equals, SH.disjoint, SH.lessThan, SH.lessThanOrEquals)
_QUALIFIED = (SH.QualifiedMaxCountConstraintComponent, SH.QualifiedMinCountConstraintComponent)
_TOO_MANY = (SH.MaxCountConstraintComponent, SH.UniqueLangConstraintComponent, _QUALIFIED[0])


class Violation(NamedTuple):
    focus: Any
    shape: Any
    component: Any
    path: Any
    value: Any


class _Touched:
    """A change's triples by predicate, over a graph that has what is added and what is removed."""

    def __init__(self, changes: Iterable[ox.Quad], graph: rdflib.Graph) -> None:
        self.graph = graph
        self.pairs: dict[Any, list[tuple[Any, Any]]] = defaultdict(list)
        for quad in changes:
            self.pairs[to_node(quad.predicate)].append((to_node(quad.subject), to_node(quad.object)))

    def ends(self, predicates: Iterable[Any], end: int = 0) -> set[Any]:
        return {pair[end] for predicate in predicates for pair in self.pairs.get(predicate, ())}

    def typed(self, classes: set[Any]) -> set[Any]:
        return {node for node, kind in self.pairs.get(RDF.type, ()) if kind in classes}

    def back(self, path: Any, nodes: set[Any], end: int = 0) -> set[Any]:
        """Where `path` starts if it reaches `nodes`; with `end` 1, where it leads from them."""
        follow = self.graph.objects if end else lambda node, path: self.graph.subjects(path, node)
        return {found for node in nodes for found in follow(node, path)}

    def on(self, path: Any, end: int = 0) -> set[Any]:
        """The nodes from which `path` passes a changed triple; with `end` 1, at which it then arrives."""
        if isinstance(path, paths.InvPath):
            return self.on(path.arg, 1 - end)
        if isinstance(path, paths.AlternativePath):
            return {node for one in path.args for node in self.on(one, end)}
        if isinstance(path, paths.MulPath):
            return self.back(path, nodes := self.on(path.path, end), end) | nodes
        if isinstance(path, paths.SequencePath):
            nodes = set()
            for one in path.args if end else reversed(path.args):
                nodes = self.on(one, end) | self.back(one, nodes, end)
            return nodes
        return self.ends([path], end)


class Validator:
    def __init__(self, triples: list[ox.Triple], classes: Mapping[Any, set[Any]], timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._graph = graph = rdflib.Graph()
        graph += (tuple(map(to_node, triple)) for triple in triples)
        _expect_stored_types(graph)
        self._subclasses = {to_node(one): set(map(to_node, below)) for one, below in classes.items()}
        # The run's own graphs may leave out the ontology, and the shapes must not be weaker for that.
        self._hierarchy: dict[Any, list[ox.Quad]] = defaultdict(list)
        for one, below in classes.items():
            for sub in below:
                self._hierarchy[sub].append(ox.Quad(sub, SUBCLASS, one))
        self._shapes: Any = ShapesGraph(graph)
        self._targets = cache(self._read_targets)
        self._path = cache(lambda node: parse_shacl_path(graph, node))
        self._parts = cache(self._read_parts)
        self._facts = cache(self._read_facts)

    def new_violations(self, data: Draft, changes: Changes, compact: Callable[[str], str]) -> list[str]:
        deadline = time.monotonic() + self._timeout_s
        additions = {quad: True for quad, adds in changes.items() if adds}
        before, after, both = (self._view(Draft(data, some), deadline) for some in ({}, changes, additions))
        real = [quad for quad, adds in changes.items() if data.holds(quad) != adds]
        try:
            found = dict(self._compare(_Touched(real, both), before, after))
        except KGAgentError:
            raise
        except Exception as error:  # pySHACL and rdflib raise all kinds for an ill-formed shape
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
            where = "".join(getattr(error, "__notes__", ()))
            raise Refused(
                f"The graph's SHACL shapes cannot be used, so nothing is written: {cause}{where}."
            ) from error
        finally:
            vars(stringify_blank_node)["dict_cache"].clear()  # it only grows, and is keyed by id()
        return sorted({self._shown(one, message, compact) for one, message in found.items()})

    def _view(self, data: Draft, deadline: float) -> Neighbourhood:
        def match(subject: Any, predicate: Any, value: Any) -> list[ox.Quad]:
            known = self._hierarchy.get(subject, []) if predicate == SUBCLASS and value is None else []
            return data.match(subject, predicate, value) + known

        return Neighbourhood(match, deadline)

    def _compare(self, touched: _Touched, before: Any, after: Any) -> Iterator[tuple[Violation, str]]:
        for shape in self._shapes.shapes:
            if shape.deactivated or not any(targets := self._targets(shape)):
                continue
            try:
                yield from self._compare_shape(shape, touched, before, after)
            except Exception as error:
                target = min(one for some in targets for one in map(str, some))
                is_named = isinstance(shape.node, rdflib.URIRef)
                error.add_note(f"; correct {shape.node.n3() if is_named else f'the shape for <{target}>'}")
                raise

    def _compare_shape(
        self, shape: Any, touched: _Touched, before: Any, after: Any
    ) -> Iterator[tuple[Violation, str]]:
        classes, _, subjects_of, objects_of = self._targets(shape)
        entering = touched.typed(classes) | touched.ends(subjects_of) | touched.ends(objects_of, 1)
        for part in self._parts(shape):
            nodes = entering | self._affected(part.node, touched, ())
            if now := _validate(part, after, self._focus(shape, after, nodes)):
                was = _validate(part, before, self._focus(shape, before, nodes))
                yield from (
                    (one, message)
                    for one, message in now.items()
                    if one not in was or self._is_worse(one, before, after)
                )

    def _read_targets(self, shape: Any) -> tuple[set[Any], ...]:
        classes = self._below([*shape.target_classes(), *shape.implicit_class_targets()])
        if (shape.node, RDF.type, rdflib.OWL.Class) in self._graph:
            classes |= self._below([shape.node])
        others = (shape.target_nodes(), shape.target_subjects_of(), shape.target_objects_of())
        return classes, *map(set, others)

    def _read_parts(self, shape: Any) -> list[Any]:
        """A shape that only lists properties is checked one at a time, so the untouched are never read."""
        facts = self._facts(shape.node)
        own = set(facts).intersection(ALL_CONSTRAINT_PARAMETERS) - {SH.property}
        if own or shape.is_property_shape or shape.find_custom_constraints():
            return [shape]
        return [self._shapes.lookup_shape_from_node(node) for node in facts.get(SH.property, ())]

    def _read_facts(self, node: Any) -> dict[Any, list[Any]]:
        facts: dict[Any, list[Any]] = defaultdict(list)
        for predicate, value in self._graph.predicate_objects(node):
            facts[predicate] += self._graph.items(value) if predicate in _NESTED_LISTS else [value]
        return dict(facts)

    def _below(self, classes: Iterable[Any]) -> set[Any]:
        found = level = set(classes)
        while level := {sub for one in level for sub in self._subclasses.get(one, ())} - found:
            found = found | level
        return found

    def _focus(self, shape: Any, graph: Any, nodes: set[Any]) -> list[Any]:
        classes, listed, subjects_of, objects_of = self._targets(shape)
        return [
            node
            for node in nodes
            if node in listed
            or (classes and not classes.isdisjoint(graph.objects(node, RDF.type)))
            or any((node, predicate, None) in graph for predicate in subjects_of)
            or any((None, predicate, node) in graph for predicate in objects_of)
        ]

    def _affected(self, shape: Any, touched: _Touched, above: tuple[Any, ...]) -> set[Any]:
        """The nodes that may conform to `shape` differently after the change."""
        facts = self._facts(shape)
        values = touched.typed(self._below(facts.get(SH["class"], ())))
        for nested in (one for name in (*_NESTED, *_NESTED_LISTS) for one in facts.get(name, ())):
            if above.count(nested) < 2:  # a recursive shape is followed twice round its cycle
                values |= self._affected(nested, touched, (*above, shape))
        if SH.closed in facts:
            values |= touched.ends(touched.pairs)
        nodes = touched.ends(one for name in _PAIRS for one in facts.get(name, ()))
        if SH.sparql in facts or self._is_custom(shape):  # what a query reads cannot be told from outside
            everything = touched.ends(touched.pairs) | touched.ends(touched.pairs, 1)
            nodes |= {node for node in everything if not isinstance(node, rdflib.Literal)}
        if SH.path not in facts:
            return nodes | values
        path = self._path(facts[SH.path][0])
        return nodes | touched.on(path) | touched.back(path, values)

    def _is_custom(self, node: Any) -> bool:
        if not self._shapes.custom_constraints:
            return False
        return bool(self._shapes.lookup_shape_from_node(node).find_custom_constraints())

    def _is_worse(self, one: Violation, before: Any, after: Any) -> bool:
        """A count that was already wrong is reported just as before when it moves further off."""
        if one.component not in (*_TOO_MANY, *_QUALIFIED, SH.MinCountConstraintComponent):
            return False
        values = [set(graph.objects(one.focus, self._path(one.path))) for graph in (before, after)]
        if one.component == SH.UniqueLangConstraintComponent:
            tags = [[tag for value in some if (tag := getattr(value, "language", None))] for some in values]
            was, now = (len(some) - len(set(some)) for some in tags)
        elif one.component in _QUALIFIED:
            wanted = self._shapes.lookup_shape_from_node(self._facts(one.shape)[SH.qualifiedValueShape][0])
            was, now = (
                sum(not _validate(wanted, graph, [value]) for value in some)
                for graph, some in zip((before, after), values, strict=True)
            )
        else:
            was, now = map(len, values)
        return now > was if one.component in _TOO_MANY else now < was

    def _shown(self, one: Violation, message: str, compact: Callable[[str], str]) -> str:
        def name(node: Any) -> str:
            return compact(str(node)) if isinstance(node, rdflib.URIRef) else str(node.n3())[:200]

        path = one.path and (
            name(one.path) if isinstance(one.path, rdflib.URIRef) else self._path(one.path).n3()
        )
        value = None if one.value in (None, one.focus) else name(one.value)
        return f"{' '.join(filter(None, [name(one.focus), path, value]))}: {message[:300].rstrip('.')}"


def _validate(shape: Any, graph: Any, focus: list[Any]) -> dict[Violation, str]:
    """Each violation with its message, and those inside an sh:node too. Warnings do not count."""
    found = {}
    for _, _, triples in shape.validate(SHACLExecutor(), graph, focus)[1] if focus else ():
        results: dict[Any, dict[Any, Any]] = defaultdict(dict)
        for result, predicate, value in triples:
            results[result][predicate] = value[1] if isinstance(value, tuple) else value
        if next(iter(results.values()))[SH.resultSeverity] not in (SH.Warning, SH.Info):
            for result in results.values():
                names = (SH.focusNode, SH.sourceShape, SH.sourceConstraintComponent, SH.resultPath, SH.value)
                one = Violation(*map(result.get, names))
                found[one] = str(result.get(SH.resultMessage) or one.component.removeprefix(str(SH)))
    return found


def _expect_stored_types(graph: rdflib.Graph) -> None:
    for shape, datatype in list(graph.subject_objects(SH.datatype)):
        if datatype == XSD.dateTimeStamp:
            graph.set((shape, SH.datatype, XSD.dateTime))
        elif datatype in _INTEGERS:
            graph.set((shape, SH.datatype, XSD.integer))
            for name, bound in zip((SH.minInclusive, SH.maxInclusive), _INTEGERS[datatype], strict=True):
                if isinstance(bound, int):
                    graph.add((shape, name, rdflib.Literal(bound)))
