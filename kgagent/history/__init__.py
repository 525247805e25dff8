"""Records to RDF and back: the only code that knows the stored shape."""
