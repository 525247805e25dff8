"""Every limit on the size and nesting of what the store takes in.

The engine recurses over a query's structure and overflows an 8 MB stack from about 5,000 chained BINDs
or 1,000 nested calls, so the limits on structure sit below that.
"""

from kgagent.errors import TooLarge

QUERY_CHARACTERS = 16 * 2**20
UPDATE_CHARACTERS = 128 * 2**20

#: Brackets of any kind inside one another.
NESTING = 128

#: Patterns, groups and operators in one query or one operation of an update.
#: Data does not count: INSERT DATA, DELETE DATA, templates, VALUES rows and IN lists.
OPERATORS = 2_500

#: One literal or IRI in an RDF file or in the history. The engine's parsers set this.
TERM_BYTES = 16 * 2**20

#: All of an RDF/XML file's entity declarations, once expanded.
XML_ENTITY_CHARACTERS = 2**20

#: One document that LOAD fetches.
FETCH_BYTES = 64 * 2**20

#: Overlapping graphs merged in memory take about 400 bytes a triple, and twice that if read by name too.
COPIED_TRIPLES_PER_MB = 1000


def check_length(text: str, characters: int) -> None:
    if len(text) > characters:
        raise TooLarge(f"The text is over {characters:,} characters long; split it, or load data as a file.")
