"""How large a document may be. Most limits are checked before the work that they would make slow."""

from mentee.errors import InputError

MAX_BYTES = 200_000_000
MAX_CHARACTERS = 3_000_000
MAX_PAGES = 2000
MAX_WORD_XML_BYTES = 20_000_000
MAX_PARAGRAPHS = 20_000
MAX_RUNS = 100_000
MAX_TAGS = 50_000
MAX_DEPTH = 500
MAX_TABLE_CELLS = 50_000

# For whatever those do not foresee.
MAX_MEMORY_BYTES = 1_000_000_000
MAX_CPU_SECONDS = 60

STAMP_CHARACTERS = 100
"""A scan may bear this much as text, such as a page number or a fax line."""


def check_limit(count: float, limit: int, unit: str) -> None:
    """Refuse a document. Whoever knows its name puts that before the cause."""
    if count > limit:
        raise InputError(f"has over {limit:,} {unit}.", "Split it, or save it as plain text.")
