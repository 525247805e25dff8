"""Reading and rewriting SPARQL text, since the engine does not expose its parser."""
