"""Where the ontology and the named queries are: in the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "ontology").is_dir() else _PACKAGE.parent

ONTOLOGY = _ROOT / "ontology" / "trails.ttl"
SHAPES = _ROOT / "ontology" / "shapes.ttl"
QUERIES = _ROOT / "queries"
