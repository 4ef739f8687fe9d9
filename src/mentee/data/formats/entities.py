"""Entities that are marked by offsets or by BIO tags. They are read as a record with a list for each type."""

import ast
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from mentee.data.columns import INPUT_NAMES, LABEL_NAMES
from mentee.data.formats.conversion import Cells, Conversion
from mentee.data.tables.frames import ParquetTable
from mentee.data.tables.table import Table, parsed_json
from mentee.errors import InputError
from mentee.example import field_text
from mentee.util.text import excerpt, name_key

BIO_TAG = re.compile(r"O|([BIESLU])-([^\W\d]\S*)")
_TOKEN_NAMES = ("tokens", "tokenized_text", "words")
_TAG_NAMES = re.compile(r"ner|(\w+_)?(ner|pos|chunk|slot)_?(tags?|labels?)|tags|labels")
_TOKENS = "mentee_tokens"
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
_LONGEST_LITERAL = 100_000
_AS_RECORDS = 'Give each text an object that lists its entities, such as {"person": ["Ada Wren"]}.'

Row = Mapping[str, Any]
Reader = Callable[[Row], Any]


class Span(NamedTuple):
    start: int
    end: int
    type: str
    text: str | None = None


def are_bio_tags(tags: Sequence[Any]) -> bool:
    is_each = all(isinstance(tag, str) and BIO_TAG.fullmatch(tag) for tag in tags)
    return is_each and "O" in tags and any(tag[0] in "BI" or tag[2:].isupper() for tag in tags)


def entities(table: Table, sample: list[Cells]) -> Conversion | None:
    """Recognise columns of entities. Tokens become a text, also in a file that is yet to be labelled."""
    filled = {
        column: cells
        for column in table.columns
        if (cells := [row[column] for row in sample if row.get(column) not in (None, "", "[]", [])])
    }
    lists = [column for column, cells in filled.items() if all(map(_tokens_in, cells))]
    texts = [column for column, cells in filled.items() if column not in lists and isinstance(cells[0], str)]
    tokens = _named(lists, _TOKEN_NAMES) or _named(lists, INPUT_NAMES)
    text = _named(texts, INPUT_NAMES) or tokens
    text = text or max(
        texts, key=lambda name: (not _may_mark(filled[name][0]), len(filled[name][0])), default=""
    )
    readers = {
        column: reader
        for column, cells in filled.items()
        if text and column not in (text, tokens) and _may_mark(cells[0])
        if (reader := _Column(table, column, text, tokens).reader(sample))
    }
    if not (readers or (text == tokens and name_key(text) in _TOKEN_NAMES)):
        return None

    def convert(cells: Cells) -> Cells:
        words = _tokens_in(cells.get(tokens)) if tokens else None
        return {tokens: _joined(words), _TOKENS: words} if tokens and words else {}

    has_labels = _named(list(filled.keys() - readers.keys()), LABEL_NAMES)
    answers = [column for column in readers if "ner" in column.casefold()] or list(readers)
    remark = "Entities are read as a record, with a list for each type." if readers else ""
    title = "texts with entities" if readers else "texts in tokens"
    return Conversion(title, convert, [_TOKENS], remark, () if has_labels else answers, readers)


class _Column:
    """A column that may mark the entities of a text, or of a list of tokens."""

    def __init__(self, table: Table, name: str, text: str, tokens: str | None) -> None:
        self._name, self._text, self._tokens = name, text, tokens
        self._tag_names = dict(enumerate(table.label_names(name) if isinstance(table, ParquetTable) else ()))

    def reader(self, sample: Sequence[Row]) -> Reader | None:
        rows = [row for row in sample if self._items(row)]
        items = [item for row in rows for item in self._items(row)]
        if are_bio_tags(items) and len(items) > len(rows):
            return partial(self._record, self._tagged)
        if are_bio_tags(items):
            return self._refusal("has a BIO tag for one word in each row")
        if items and all(map(_span_of, items)):
            return self._offset_reader(rows)
        is_aligned = self._tokens and all(len(self._items(row)) == len(self._words(row)) for row in rows)
        if items and is_aligned and _TAG_NAMES.fullmatch(name_key(self._name)):
            return self._refusal("has a tag for each token, but no BIO tags such as B-PER")
        return None

    def _offset_reader(self, rows: Sequence[Row]) -> Reader:
        spans = [(row, span) for row in rows for span in self._spans(row)]
        if self._text != self._tokens:
            ends = ((field_text(row.get(self._text)), span.end) for row, span in spans if not span.text)
            cut = sum(bool(re.fullmatch("[A-Za-z]{2}", text[end - 1 : end + 1])) for text, end in ends)
            if 2 * cut > len(spans):
                return self._refusal(f"has offsets that end inside the words of '{self._text}'")
            return partial(self._record, self._by_characters)
        # GLiNER's end is the last token, and that of others is the one after it.
        if self._tokens == "tokenized_text" or any(span.start == span.end for _, span in spans):
            return partial(self._record, partial(self._by_tokens, 1))
        if max(span.end - len(self._words(row)) for row, span in spans) == 0:
            return partial(self._record, partial(self._by_tokens, 0))
        return self._refusal("has offsets that could be counted in several ways")

    def _refusal(self, problem: str) -> Reader:
        def refuse(row: Row) -> None:
            raise InputError(f"The column '{self._name}' {problem}.", _AS_RECORDS)

        return refuse

    def _record(self, marked: Callable[[Row], list[tuple[str, str]]], row: Row) -> Any:
        if row.get(self._name) in (None, ""):
            return None
        record: dict[str, list[str]] = {}
        for type, text in marked(row):
            record.setdefault(type, []).append(text.strip())
        return record

    def _tagged(self, row: Row) -> list[tuple[str, str]]:
        tags, words = self._items(row), self._words(row)
        if len(tags) != len(words):
            raise InputError(f"There are {len(tags)} tags for {len(words)} words.", "Give each word a tag.")
        spans: list[Span] = []
        is_open = False
        for position, tag in enumerate(tags):
            found = BIO_TAG.fullmatch(field_text(tag))
            if not found:
                raise InputError(f"'{excerpt(tag)}' is no BIO tag.", "Write it like O, B-PER or I-PER.")
            part, type = found.groups()
            if is_open and part in ("I", "E", "L") and spans[-1].type == type:
                spans[-1] = Span(spans[-1].start, position + 1, type)
            elif part:
                spans.append(Span(position, position + 1, type))
            is_open = part in ("B", "I")
        return [(span.type, self._phrase(row, words[span.start : span.end])) for span in spans]

    def _by_tokens(self, to_end: int, row: Row) -> list[tuple[str, str]]:
        words = self._words(row)
        return [(span.type, _joined(_part(words, span, to_end))) for span in self._spans(row)]

    def _by_characters(self, row: Row) -> list[tuple[str, str]]:
        text = field_text(row.get(self._text))
        return [(span.type, span.text or _part(text, span, 0)) for span in self._spans(row)]

    def _phrase(self, row: Row, words: Sequence[str]) -> str:
        """Return these tokens as the text spaces them."""
        if self._text == self._tokens:
            return _joined(words)
        found = re.search(r"\s*".join(map(re.escape, words)), field_text(row.get(self._text)))
        return found[0] if found else _joined(words)

    def _words(self, row: Row) -> list[str]:
        words = row.get(_TOKENS) or _tokens_in(row.get(self._tokens or ""))
        return words or field_text(row.get(self._text)).split()

    def _items(self, row: Row) -> list[Any]:
        cell = _parsed(row.get(self._name))
        cell = cell.get("entities") if isinstance(cell, dict) else cell
        items = cell.split() if isinstance(cell, str) else cell if isinstance(cell, list) else []
        return [self._tag_names.get(item, item) if isinstance(item, int) else item for item in items]

    def _spans(self, row: Row) -> list[Span]:
        spans = []
        for item in self._items(row):
            if not (span := _span_of(item)):
                raise InputError(f"'{excerpt(item)}' is no entity.", "Give it a start, an end and a type.")
            spans.append(span)
        return sorted(spans, key=lambda span: span[:2])


def _named(columns: Sequence[str], names: Collection[str]) -> str | None:
    return next((column for column in columns if name_key(column) in names), None)


def _may_mark(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.startswith(("[", "{")) or bool(BIO_TAG.fullmatch(cell.partition(" ")[0]))
    return isinstance(cell, list | dict)


def _span_of(item: Any) -> Span | None:
    text = None
    if isinstance(item, dict):
        type = next(filter(None, map(item.get, ("label", "labels", "entity", "entity_group", "type"))), None)
        text = item["text"] if isinstance(item.get("text"), str) else None
        start, end = (item.get(edge, item.get(f"{edge}_offset")) for edge in ("start", "end"))
        item = [start, end, type[0] if isinstance(type, list) else type]
    match item:
        case [int(), int(), str()]:
            return Span(item[0], item[1], item[2], text)
    return None


def _part(whole: Any, span: Span, to_end: int) -> Any:
    if not 0 <= span.start < span.end + to_end <= len(whole):
        raise InputError(f"The entity from {span.start} to {span.end} is not in its text.", "Correct it.")
    return whole[span.start : span.end + to_end]


def _tokens_in(cell: Any) -> list[str] | None:
    value = _parsed(cell)
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else None


def _joined(words: Sequence[str]) -> str:
    """Join tokens with spaces, but not Chinese or Japanese ones."""
    pairs = zip((" ", *words), words, strict=False)
    return "".join(word if _UNSPACED.match(last[-1:] + word) else f" {word}" for last, word in pairs)[1:]


def _parsed(cell: Any) -> Any:
    """Parse a cell that holds JSON, or a list as pandas writes it."""
    value = parsed_json(cell)
    # NumPy leaves out the commas, without which Python would join the texts.
    if isinstance(value, str) and value.startswith(("['", '["', "[(", "[[", "[{")):
        errors = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)
        with suppress(*errors), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", value[:_LONGEST_LITERAL]))
    return value
