"""Finding resources by name: an index proposes candidates, and the graph itself decides among them."""
