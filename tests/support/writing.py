"""A small graph with shapes, and short ways to have a scripted model change it."""

import pyoxigraph as ox

import kgagent
from kgagent.agent.planners import react
from tests.support.scripts import call, script

EX = "http://example.org/"
DATA = EX + "data"
PREFIXES = f"""
@prefix ex: <{EX}> . @prefix sh: <http://www.w3.org/ns/shacl#> . @prefix trails: <urn:kgagent:trails#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
"""
SUPPLIERS = """
ex:Oslo a ex:City ; rdfs:label "Oslo" . ex:Bergen a ex:Port . ex:Port rdfs:subClassOf ex:City .
ex:acme a ex:Supplier ; ex:city ex:Oslo ; ex:staff 12 ; ex:note "old" .
ex:bolt a ex:Supplier . ex:cog a ex:Supplier .
"""
SHAPE = """
ex:SupplierShape sh:targetClass ex:Supplier ;
  sh:property [ sh:path ex:city ; sh:maxCount 1 ; sh:class ex:City ],
    [ sh:path ex:staff ; sh:datatype xsd:int ] .
"""


def load(kg, turtle, graph=DATA):
    kg.load(data=PREFIXES + turtle, graph=graph)


def suppliers(kg):
    load(kg, SUPPLIERS)
    load(kg, SHAPE, EX + "shapes")
    return kg


def open_suppliers():
    """For a fixture: the suppliers in memory, where removals need no approval."""
    with kgagent.open(approve_removals=False) as kg:
        yield suppliers(kg)


def add(turtle):
    return call("kg.add", turtle=turtle)


def remove(turtle):
    return call("kg.remove", turtle=turtle)


def run(*calls, **options):
    return react.run("Improve the graph.", llm=script(*calls, "Done."), **{"target_graph": DATA, **options})


def said(*calls, **options):
    """What the model is told of its last call."""
    return [step for step in run(*calls, **options).steps if step.action in calls[-1].values()][
        -1
    ].observation


def holds(kg, pattern):
    return kg.query(f"PREFIX ex: <{EX}> ASK {{ GRAPH <{DATA}> {{ {pattern} }} }}")


def quads(kg):
    return set(ox.parse(kg.export(format="nq"), ox.RdfFormat.N_QUADS))
