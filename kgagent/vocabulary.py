"""The IRIs that every layer shares."""

TRAILS = "urn:kgagent:trails#"
PROV = "http://www.w3.org/ns/prov#"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
XSD = "http://www.w3.org/2001/XMLSchema#"

#: Predeclared in every query and update.
PREFIXES = {
    "trails": TRAILS,
    "prov": PROV,
    "rdf": RDF,
    "rdfs": RDFS,
    "xsd": XSD,
    "owl": "http://www.w3.org/2002/07/owl#",
    "sh": "http://www.w3.org/ns/shacl#",
    "skos": "http://www.w3.org/2004/02/skos/core#",
}

#: The one graph that is kgagent's. All others are the user's.
HISTORY = "urn:kgagent:history"

#: Who acts when nobody is named.
LOCAL_PRINCIPAL = "urn:kgagent:principal:local"

#: Whoever wrote straight into the store, past kgagent.
UNKNOWN_PRINCIPAL = "urn:kgagent:principal:author:unknown"
