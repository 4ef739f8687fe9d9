"""A document as headings, paragraphs and table rows, and how those are packed into passages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mentee.util.passages import sentences_of
from mentee.util.text import excerpt, storable

# About what the default embedder reads.
_PASSAGE_CHARACTERS = 900
_TITLE_CHARACTERS = 200


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class TableRow:
    text: str


Block = Heading | TableRow | str


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    place: str = ""


@dataclass(frozen=True)
class Document:
    passages: list[Section]
    unread: str = ""
    """The pages or pictures that could not be read."""


def title_of(path: Path) -> str:
    return re.sub(r"[_-]+", " ", path.stem)


def table_rows(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[TableRow]:
    """Yield a table's rows. Each names its columns, since the header may be in another passage."""
    for row in rows:
        names = [*header, *[""] * len(row)]
        cells = [f"{name}: {cell}" if name else cell for name, cell in zip(names, row, strict=False) if cell]
        if cells:  # With no header, only its position tells a cell's column, so empty cells stay.
            yield TableRow(f"| {' | '.join(dict.fromkeys(cells) if header else row)} |")


def under_headings(blocks: Iterable[Block], name: str) -> Iterator[Section]:
    """Yield passages whose titles hold the document's name and the headings above them."""
    groups: list[tuple[Heading | None, list[TableRow | str]]] = [(None, [])]
    for block in blocks:
        if isinstance(block, Heading):
            groups.append((block, []))
        elif isinstance(block, TableRow) or block.strip():
            groups[-1][1].append(block)
    above: dict[int, str] = {}
    followers = [heading for heading, _ in groups[1:]]
    for (heading, body), following in zip(groups, [*followers, None], strict=True):
        title = name
        if heading:
            above = {level: text for level, text in above.items() if level < heading.level}
            above[heading.level] = heading.text
            path = ": ".join(above.values())
            title = path if name.casefold() in path.casefold() else f"{name}: {path}"
            is_leaf = following is None or following.level <= heading.level
            if (is_leaf and not body) or len(title) > _TITLE_CHARACTERS:  # A clause may be set as a heading.
                body = [heading.text, *body]
        yield from as_passages(title, body)


def as_passages(title: str, blocks: Iterable[TableRow | str], place: str = "") -> Iterator[Section]:
    """Pack whole sentences and whole rows together, up to the size of a passage."""
    title = excerpt(storable(title), _TITLE_CHARACTERS)
    packed = ""
    for piece in (piece for block in blocks for piece in _pieces(block)):
        if packed and len(packed) + len(piece) > _PASSAGE_CHARACTERS:
            yield Section(title, packed, place)
            packed = ""
        packed = f"{packed} {piece}".strip()
    if packed:
        yield Section(title, packed, place)


def _pieces(block: TableRow | str) -> Iterator[str]:
    text = storable(block if isinstance(block, str) else block.text)
    if isinstance(block, TableRow) and len(text) <= 2 * _PASSAGE_CHARACTERS:
        yield text  # The word search reads all of a long row, even where the embedder stops.
        return
    for paragraph in re.split(r"\n\s*\n", text):
        yield from sentences_of(" ".join(paragraph.split()), _PASSAGE_CHARACTERS)
