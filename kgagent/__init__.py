"""A SPARQL server in which agents live."""
