"""A small graph, and calls of the reading tools."""

import kgagent

EX = "http://example.org/"

LIBRARY = """
@prefix ex: <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
ex:Novel rdfs:subClassOf ex:Book .
ex:b1 a ex:Novel ; rdfs:label "The Dispossessed"@en ; ex:author ex:ursula ; ex:shelfCode "K-367" .
ex:b2 a ex:Novel ; rdfs:label "Sult" ; ex:author ex:knut ; ex:setIn ex:Oslo .
ex:ursula a ex:Person ; rdfs:label "Ursula Le Guin" ; ex:livedIn ex:United_States ; ex:city "Portland" .
ex:knut a ex:Person ; rdfs:label "Knut Hamsun" ; ex:address [ ex:street "Nørholm" ] .
ex:soren a ex:Person ; rdfs:label "Søren Müller" .
ex:press a ex:Publisher ; rdfs:label "Hamsun" ; ex:in ex:Poland .
ex:sky rdfs:label "SkySync" . ex:tokyo rdfs:label "東京都" .
<http://example.org/empl-A.B.Cole%40example.org> rdfs:label "Ada Cole" .
"""


def call(tool, graphs=None, principal=None, **arguments):
    return kgagent.invoke(tool, arguments, source_graphs=graphs, principal=principal).result


def found(text, **options):
    return [hit["iri"] for hit in call("kg.search", text=text, **options)["hits"]]


def asks(tool, **arguments):
    """A scripted model's call."""
    return {"action": tool, "action_input": arguments}
