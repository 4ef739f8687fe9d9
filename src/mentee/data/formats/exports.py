"""What labelling and survey tools export. A small function for each turns its rows into ordinary ones."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from mentee.data.columns import INPUT_NAMES, LABEL_NAMES
from mentee.data.formats import label_studio
from mentee.data.formats.conversion import (
    Cells,
    Conversion,
    ConvertedTable,
    as_label,
    commonest,
    has_several,
    objects_in,
)
from mentee.data.formats.entities import entities
from mentee.data.tables.json_table import JsonTable
from mentee.data.tables.table import Table, parsed_json, sample_of, value_at
from mentee.errors import InputError
from mentee.example import field_text, label_key
from mentee.util.text import excerpt, name_key

_SAMPLE_ROWS = 200
_USERS, _ASSISTANTS = ("user", "human"), ("assistant", "gpt", "model")
_QUALTRICS_WORDINGS = (("ResponseId", "responseid"), ("V1", "responseid"), ("StartDate", "startdate"))
_ARGILLA_REMARK = "The commonest of the submitted responses stands."
_UNNAMED = re.compile(r"(column|Unnamed:) \d+")
_ESCAPE = re.compile(r'\\(u[0-9a-fA-F]{4}|[n"])')


def conversion_of(table: Table) -> Conversion | None:
    """Recognise the tool that wrote a table, and any entities in what that gives."""
    sample = sample_of(table, _SAMPLE_ROWS)
    recognisers = (
        *(label_studio.tasks, label_studio.annotations, _prodigy, _doccano, _argilla, _nested_argilla),
        *(_mechanical_turk, _spacy, _chat, _qualtrics, _second_header, _json_texts),
    )
    tool = next(filter(None, (recognise(table, sample) for recognise in recognisers if sample)), None)
    if tool is None:
        return entities(table, sample)
    converted = ConvertedTable(table, tool)
    marked = entities(converted, sample_of(converted, _SAMPLE_ROWS))
    if marked is None:
        return tool

    def convert(cells: Cells) -> Cells | None:
        changed = tool.convert(cells)
        return None if changed is None else changed | (marked.convert(cells | changed) or {})

    hidden, remark = [*tool.hidden, *marked.hidden], f"{tool.remark} {marked.remark}".strip()
    return Conversion(tool.title, convert, hidden, remark, tool.answers or marked.answers, marked.readers)


def _prodigy(table: Table, sample: list[Cells]) -> Conversion | None:
    columns = set(table.columns)
    answers = {field_text(row.get("answer")) for row in sample} - {""}
    has_decisions = bool(answers) and answers <= {"accept", "reject", "ignore"}
    signs = {"_input_hash", "_task_hash"} | (set() if table.has_header else {"label", "accept", "spans"})
    if not (has_decisions and columns & signs):
        return None
    remark = "Ignored and rejected rows have no label."
    hidden = ["answer", "options", "accept", *(name for name in columns if name.startswith("_"))]
    are_tags = has_several(row.cells.get("accept") for row in table.rows())

    def chosen(cells: Cells) -> Any:
        if not (cells["answer"] == "accept" and isinstance(cells.get("accept"), list)):
            return cells.get("label") if cells["answer"] == "accept" else None
        numbered = (one for one in objects_in(cells.get("options")) if isinstance(one.get("id"), int))
        texts = {str(option["id"]): option.get("text", option["id"]) for option in numbered}
        return as_label([texts.get(str(id), id) for id in cells["accept"]], are_tags)

    def marked(cells: Cells) -> Any:
        return (cells.get("spans") or []) if cells["answer"] == "accept" else None

    def yes_or_no(cells: Cells) -> Any:
        label = cells.get("label")
        return cells["answer"] if label is None else label if cells["answer"] == "accept" else f"not {label}"

    label_of: Callable[[Cells], Any]
    if "accept" in columns:
        label_of = chosen
    elif "spans" in columns and "label" not in columns:
        label_of, hidden = marked, [*hidden, "spans"]
    elif len({label_key(field_text(row.cells.get("label"))) for row in table.rows()}) == 1:
        label_of, remark = yes_or_no, "Rejected rows get the opposite label, and ignored ones none."
    else:
        label_of, remark = _accepted_labels(table), "An input has the labels that most of its rows accept."

    def convert(cells: Cells) -> Cells:
        label = label_of(cells) if cells.get("answer") in ("accept", "reject") else None
        return {"label": label, "accept": label}

    return Conversion("a Prodigy export", convert, hidden, remark)


def _accepted_labels(table: Table) -> Callable[[Cells], Any]:
    """Pool Prodigy's rows, each of which is one person's yes or no to one label of an input."""

    def input_of(cells: Cells) -> str:
        rest = [cell for name, cell in cells.items() if name not in ("label", "answer") and name[:1] != "_"]
        return field_text(cells.get("text") or cells.get("_input_hash") or rest)

    votes: dict[str, dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for cells in (row.cells for row in table.rows()):
        if cells.get("answer") in ("accept", "reject") and isinstance(cells.get("label"), str | int):
            votes[input_of(cells)][cells["label"]].append(cells["answer"])
    accepted = {
        input: [label for label, answers in asked.items() if commonest(answers) == "accept"]
        for input, asked in votes.items()
    }
    are_tags, labels = has_several(accepted.values()), {label for asked in votes.values() for label in asked}
    # Rejecting one label says nothing of those that were never asked about.
    known = {input: chosen for input, chosen in accepted.items() if chosen or votes[input].keys() == labels}
    return lambda cells: as_label(known.get(input_of(cells)), are_tags)


def _doccano(table: Table, sample: list[Cells]) -> Conversion | None:
    columns = set(table.columns)
    name = next((name for name in ("label", "cats", "entities") if name in columns), "")
    # Some versions write only id, text and label, like any file of tags. There an empty list is an answer.
    is_joined = isinstance(table, JsonTable) and table.source.has_annotators
    is_like = is_joined or columns >= {"id", "Comments"} or columns == {"id", "data", "label"}
    if not (is_like and all(isinstance(row.get(name), list) for row in sample)):
        return None
    are_tags = has_several(row.cells.get(name) for row in table.rows())
    return Conversion(
        "a doccano export",
        lambda cells: {name: as_label(cells.get(name) or None, are_tags)},
        remark="Rows with an empty list have no label.",
        answers=[name],
    )


def _argilla(table: Table, sample: list[Cells]) -> Conversion | None:
    """Recognise Argilla's flat rows, which list each question's responses beside their users and states."""
    questions = [
        name
        for name in table.columns
        if name.endswith(".responses") and not {f"{name}.users", f"{name}.status"}.isdisjoint(table.columns)
    ]
    if not questions:
        return None

    def submitted(cells: Cells, question: str) -> Any:
        given, states = (parsed_json(cells.get(name)) for name in (question, f"{question}.status"))
        if not isinstance(given, list):
            return given
        states = states if isinstance(states, list) else ["submitted"] * len(given)
        pairs = zip(given, states, strict=False)
        return commonest(value for value, state in pairs if state == "submitted" and value is not None)

    return Conversion(
        "an Argilla export",
        lambda cells: {question: submitted(cells, question) for question in questions},
        remark=_ARGILLA_REMARK,
        answers=questions,
    )


def _nested_argilla(table: Table, sample: list[Cells]) -> Conversion | None:
    """Recognise Argilla's records, whose responses are listed by question or, in version 1, by user."""
    if "responses" not in table.columns or not all(isinstance(row.get("fields"), dict) for row in sample):
        return None

    def responses(cells: Cells) -> Iterator[tuple[str, Cells]]:
        given = cells.get("responses")
        if isinstance(given, dict):
            yield from ((question, one) for question in given for one in objects_in(given[question]))
        for user in objects_in(given):
            values = user["values"] if isinstance(user.get("values"), dict) else {}
            yield from (
                (question, user | one) for question in values for one in objects_in([values[question]])
            )

    questions = list({question: None for row in table.rows() for question, _ in responses(row.cells)})

    def convert(cells: Cells) -> Cells:
        submitted: dict[str, list[Any]] = {question: [] for question in questions}
        for question, one in responses(cells):
            if one.get("status") in (None, "submitted") and one.get("value") is not None:
                submitted[question].append(one["value"])
        fields = cells["fields"] if isinstance(cells.get("fields"), dict) else {}
        return fields | {question: commonest(values) for question, values in submitted.items()}

    hidden = [name for name in table.columns if name not in ("id", *questions, *sample[0]["fields"])]
    return Conversion("an Argilla export", convert, hidden, _ARGILLA_REMARK, questions)


def _mechanical_turk(table: Table, sample: list[Cells]) -> Conversion | None:
    answers = [name for name in table.columns if name.startswith("Answer.")]
    if not (answers and "AssignmentStatus" in table.columns):
        return None
    return Conversion(
        "Mechanical Turk's results",
        lambda cells: dict.fromkeys(answers if cells.get("AssignmentStatus") == "Rejected" else ()),
        remark="Rejected assignments have no label.",
        answers=answers,
    )


def _spacy(table: Table, sample: list[Cells]) -> Conversion | None:
    if _has_label_column(table) or not _holds(sample, "cats", lambda cell: isinstance(cell, dict)):
        return None

    def chosen(cells: Cells) -> list[str] | None:
        scores = cells.get("cats")
        if not (scores and isinstance(scores, dict)):
            return None
        return [name for name, score in scores.items() if _score(score, table) >= 0.5]

    is_exclusive = all(len(chosen(row.cells) or ()) == 1 for row in table.rows() if row.cells.get("cats"))
    return Conversion(
        "spaCy's categories",
        lambda cells: {"label": as_label(chosen(cells), not is_exclusive)},
        ["cats"],
    )


def _chat(table: Table, sample: list[Cells]) -> Conversion | None:
    key = next((name for name in ("messages", "conversations", "contents") if name in table.columns), "")
    has_labels, has_inputs = (
        _has_label_column(table),
        not INPUT_NAMES.isdisjoint(map(name_key, table.columns)),
    )
    if "text" in table.columns or (has_labels and has_inputs) or not _holds(sample, key, _turns):
        return None

    def convert(cells: Cells) -> Cells:
        turns = _turns(cells.get(key))
        whole = {"conversation": _transcript(turns)}
        if has_labels:
            return whole
        stated = parsed_json(turns.pop()[1]) if turns and turns[-1][0] in _ASSISTANTS else None
        if isinstance(stated, dict) and len(stated) == 1:
            (stated,) = stated.values()
        return whole | {"text": _transcript(turns), "label": stated}

    remark = "System messages are left out, so give the task an instruction."
    hidden = [key] if has_labels else [key, "conversation"]
    return Conversion("chats", convert, hidden, remark, whole_input="conversation")


def _qualtrics(table: Table, sample: list[Cells]) -> Conversion | None:
    """Recognise a Qualtrics export by the questions' wording and ids below its header."""

    def has_ids(cells: Cells) -> bool:
        return any(str(cell).startswith(('{"ImportId"', "{'ImportId'")) for cell in cells.values())

    if len(sample) > 1 and has_ids(sample[1]):
        extra = sample[:2]
    elif has_ids(sample[0]) or any(
        (name, str(cell).replace(" ", "").casefold()) in _QUALTRICS_WORDINGS
        for name, cell in sample[0].items()
    ):
        extra = sample[:1]
    else:
        return None
    remark = "Its extra header rows are left out."
    return Conversion("a Qualtrics export", lambda cells: None if cells in extra else {}, remark=remark)


def _second_header(table: Table, sample: list[Cells]) -> Conversion | None:
    """Recognise a row that names the parts of the questions above it, as SurveyMonkey writes one."""
    (first, *rest), edge = sample, table.columns[0]
    if not table.has_header or first[edge] or not all(row[edge] for row in rest):
        return None
    unnamed = {name for name in table.columns[1:] if _UNNAMED.fullmatch(name)}
    is_survey = name_key(edge) in ("respondent_id", "respondentid") or "Open-Ended Response" in first.values()
    spanning = [name for name, after in pairwise(table.columns) if after in unnamed and name != edge]
    # A first row that lacks its id and has a note at its side is no header: its other cells recur below it.
    are_parts = all(first[name] for name in spanning) and all(
        first[name] and any(row[name] for row in rest) for name in unnamed
    )
    recurs = any(cell and cell == row[name] for row in rest for name, cell in first.items())
    if not (is_survey or (spanning and are_parts and not recurs)):
        return None
    remark = "The second is left out."
    return Conversion(
        "a table with two header rows", lambda cells: None if cells == first else {}, (), remark
    )


def _json_texts(table: Table, sample: list[Cells]) -> Conversion | None:
    """Recognise columns whose texts are written as JSON, with quotes and escapes, as Langfuse writes them."""
    if not table.has_header:
        return None
    encoded = [
        name for name in table.columns if _holds(sample, name, lambda cell: _decoded(cell) is not None)
    ]
    cells = [row[name] for row in sample for name in encoded]
    is_escaped = any(_ESCAPE.search(cell) and _decoded(cell) != cell for cell in cells)
    is_quoted = "expectedOutput" in table.columns and any(cell.startswith('"') for cell in cells)
    if not (is_escaped or is_quoted):
        return None
    return Conversion(
        "a table of JSON values",
        lambda cells: {name: text for name in encoded if (text := _decoded(cells[name])) is not None},
    )


def _decoded(cell: str) -> str | None:
    """Return the text of a JSON string, or an object or a list with its letters spelt out. Else None."""
    if cell.startswith(('"', "{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(cell)
            if isinstance(value, str):
                return _decoded(value) or value
            return json.dumps(value, ensure_ascii=False) if "\\u" in cell else cell
    return "" if cell == "null" else None


def _has_label_column(table: Table) -> bool:
    return not LABEL_NAMES.isdisjoint(map(name_key, table.columns))


def _holds(sample: list[Cells], column: str, is_fit: Callable[[Any], object]) -> bool:
    """Whether the column has cells that are not empty, and all of those fit."""
    cells = [row[column] for row in sample if row.get(column)]
    return bool(cells) and all(map(is_fit, cells))


def _transcript(turns: Sequence[tuple[str, str]]) -> str:
    return turns[0][1] if len(turns) == 1 else "\n".join(f"{role}: {said}" for role, said in turns)


def _score(value: Any, table: Table) -> float:
    try:
        return float(value or 0)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"A category in {table.name} has the score '{excerpt(value)}'.", "Make it a number."
        ) from None


def _turns(messages: Any) -> list[tuple[str, str]]:
    turns = []
    for message in objects_in(messages):
        role = message.get("role", message.get("from"))
        said = message.get("content", message.get("value", message.get("parts")))
        if isinstance(said, list):
            said = "\n".join(map(field_text, value_at({"parts": said}, "parts.text") or ()))
        if isinstance(role, str) and role not in ("system", "developer") and said:
            turns.append((role, field_text(said)))
    return turns if any(role in (*_USERS, *_ASSISTANTS) for role, _ in turns) else []
