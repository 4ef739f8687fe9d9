"""Questions in every shape that HotpotQA comes in, and the results of runs over them."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mentee.data.documents.documents import is_document
from mentee.data.tables import table
from mentee.data.tables.json_table import JsonTable, looks_like_json
from mentee.data.tables.opening import Layout, open_table
from mentee.data.tables.source import Source
from mentee.errors import InputError
from mentee.example import field_text
from mentee.kinds.choice import parse_list
from mentee.memory.search.passages import Passage
from mentee.record import items_of
from mentee.util.text import name_key

Row = Mapping[str, Any]

_UNTITLED = "context"
_COLUMNS = ("question", "answer", "answers", "context", "id", "level")


@dataclass(frozen=True)
class Question:
    """All that the agent and the advisor may see. The answer and the supporting facts stay in the row.

    Attributes:
        text: The question itself.
        paragraphs: The passages to search, if the question brings its own.
        id: The row's `_id` or `id`.
    """

    text: str
    paragraphs: tuple[Passage, ...] = field(default=(), repr=False)
    id: str | int | None = None

    @property
    def digest(self) -> str:
        """A hash of the text and its paragraphs, by which `learn` knows what it has studied."""
        titles = [one.text if one.title == _UNTITLED else one.title for one in self.paragraphs]
        return hashlib.sha256(json.dumps([self.text, titles]).encode()).hexdigest()[:32]


def read_rows(path: str | os.PathLike[str], layout: Layout | None = None) -> list[Row]:
    """Read JSON, JSON Lines or any other table, and check each row."""
    layout = layout or Layout()
    source = layout.source(path)
    is_json = not source.kind and looks_like_json(source)
    rows = _json_rows(source) if is_json else _table_rows(source, layout)
    if not rows:
        raise InputError(f"{source.name} has a header but no rows.", "Add at least one question.")
    for row in rows:
        try:
            question_of(row.cells)
        except InputError as error:
            raise InputError(f"{source.name}, {row.place}: {error.cause}", error.fix) from None
    return [row.cells for row in rows]


def _json_rows(source: Source) -> list[table.Row]:
    rows = list(JsonTable(source, unwrap=False).rows())
    return list(JsonTable(source).rows()) if len(rows) == 1 and "question" not in rows[0].cells else rows


def _table_rows(source: Source, layout: Layout) -> list[table.Row]:
    """Read a table's rows. The usual columns may be in any case, and an empty cell is a missing value."""
    opened = open_table(source, _COLUMNS, layout)
    key_of = {name: name_key(name) if name_key(name) in _COLUMNS else name for name in opened.columns}
    return [
        table.Row(row.place, {key_of[name]: cell for name, cell in row.cells.items() if cell != ""})
        for row in opened.rows()
    ]


def refuse_among_documents(file: object, folder: Path | None) -> None:
    if not (folder and isinstance(file, str | os.PathLike)):
        return
    if is_document(Path(file)) and Path(file).resolve().is_relative_to(folder.resolve()):
        raise InputError(
            f"{file} is among the documents, where the agent would read its answers.", "Move it out."
        )


def question_of(row: Row) -> Question:
    text = row.get("question") if isinstance(row, Mapping) else None
    if not isinstance(text, str) or not text.strip():
        raise InputError('each row needs a "question".', 'Write it like {"question": "Who ...?"}.')
    user_id = row.get("_id", row.get("id"))
    if user_id is not None and not isinstance(user_id, int):
        user_id = field_text(user_id)
    return Question(field_text(text).strip(), _paragraphs(row.get("context")), user_id)


def truths_of(row: Row) -> list[str]:
    """A row's true answers. There may be several: in a list, or under "text" as SQuAD has them."""
    answer = row.get("answer")
    answer = row.get("answers") if answer is None else answer
    if isinstance(answer, str) and answer.startswith(('["', "['")):  # A list in a table's cell.
        answer = parse_list(answer) or answer
    items = (one.get("text") if isinstance(one, Mapping) else one for one in items_of(answer))
    return [field_text(text) for item in items for text in items_of(item) if text is not None]


def _paragraphs(context: Any) -> tuple[Passage, ...]:
    if isinstance(context, str) and context.strip() and not context.lstrip().startswith(("[", "{")):
        context = [(_UNTITLED, context)]
    try:
        if isinstance(context, Mapping):  # Hugging Face keeps two parallel lists.
            context = list(zip(context["title"], context["sentences"], strict=True))
        return tuple(_paragraph(entry) for entry in context or ())
    except (KeyError, TypeError, ValueError):
        raise InputError(
            '"context" must be a text or paragraphs.',
            'Write paragraphs as a list of [title, [sentences]], or as {"title": [...], "sentences": [...]}.',
        ) from None


def _paragraph(entry: Any) -> Passage:
    if not isinstance(entry, list | tuple):
        raise TypeError
    title, sentences = entry
    text = sentences if isinstance(sentences, str) else " ".join(sentences)
    return Passage(field_text(title), " ".join(field_text(text).split()))


def read_results(path: str | os.PathLike[str], gold: str | os.PathLike[str] | None = None) -> Sequence[Row]:
    rows = [row.cells for row in JsonTable(Source(path), unwrap=False).rows()]
    predictions = rows[0].get("answer") if len(rows) == 1 else None
    if isinstance(predictions, dict):
        rows = [{"_id": id, "resp_answer": answer} for id, answer in predictions.items()]
    return rows if gold is None else _with_truths(rows, read_rows(gold))


def _with_truths(rows: Sequence[Row], gold: Sequence[Row]) -> list[Row]:
    by_id = {_id_of(row): row for row in gold}
    if None in by_id:
        if len(rows) != len(gold):
            raise InputError(
                "The true answers have no ids, so they pair by position; but there are "
                f"{len(gold):,} for {len(rows):,} results."
            )
    elif missing := [row for row in rows if _id_of(row) not in by_id]:
        raise InputError(
            f"{len(missing):,} results have no true answer, such as the id {_id_of(missing[0])}.",
            "Check --gold.",
        )
    else:
        gold = [by_id[_id_of(row)] for row in rows]
    return [{**truth, **row, "answer": truths_of(truth)} for row, truth in zip(rows, gold, strict=True)]


def _id_of(row: Row) -> str | None:
    found = row.get("_id", row.get("id"))
    return None if found is None else str(found)
