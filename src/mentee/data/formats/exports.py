"""What labelling and survey tools export. A small function for each turns its rows into ordinary ones."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from mentee.data.columns import INPUT_NAMES, LABEL_NAMES
from mentee.data.tables.table import Row, Table, parsed_json, value_at
from mentee.errors import InputError
from mentee.example import field_text, label_key
from mentee.util.text import excerpt, name_key

Cells = dict[str, Any]

_SAMPLE_ROWS = 200
_USERS, _ASSISTANTS = ("user", "human"), ("assistant", "gpt", "model")
_QUALTRICS_WORDINGS = (("ResponseId", "responseid"), ("V1", "responseid"), ("StartDate", "startdate"))


@dataclass(frozen=True)
class Conversion:
    """How one tool's rows become ordinary ones."""

    title: str
    convert: Callable[[Cells], Cells | None]
    """Gives the cells to add or replace, or None to leave the row out."""
    hidden: Sequence[str] = ()
    """The columns that it has used up. They can still be named."""
    remark: str = ""


class ConvertedTable:
    has_header = False

    def __init__(self, original: Table, conversion: Conversion) -> None:
        self.name, self._original, self._conversion = original.name, original, conversion
        names = dict.fromkeys(name for row in self.rows() for name in row.cells)
        self.columns = [name for name in names or original.columns if name not in conversion.hidden]

    def rows(self) -> Iterator[Row]:
        return (converted for _, converted in self.pairs())

    def pairs(self) -> Iterator[tuple[Row, Row]]:
        """Yield each row as it was, and as it is read."""
        for row in self._original.rows():
            changed = self._conversion.convert(row.cells)
            if changed is not None:
                yield row, Row(row.place, row.cells | changed)


def conversion_of(table: Table) -> Conversion | None:
    sample = [row.cells for row in islice(table.rows(), _SAMPLE_ROWS)]
    recognisers = (_label_studio, _label_studio_flat, _prodigy, _doccano, _spacy, _chat, _qualtrics)
    return next(filter(None, (recognise(table, sample) for recognise in recognisers if sample)), None)


def _label_studio(table: Table, sample: list[Cells]) -> Conversion | None:
    key = "annotations" if "annotations" in table.columns else "completions"
    is_like = any(isinstance(row.get(key), list) for row in sample) or set(table.columns) <= {
        "id",
        "data",
        "predictions",
    }
    if not (is_like and all(isinstance(row.get("data"), dict) for row in sample)):
        return None

    def answers(cells: Cells) -> dict[str, list[Any]]:
        given = [one for one in _objects(cells.get(key)) if not one.get("was_cancelled")]
        votes: dict[str, Counter[tuple[Any, ...]]] = {}
        for annotation in [one for one in given if one.get("ground_truth")] or given[::-1]:
            for result in _objects(annotation.get("result")):
                if choices := _choices_in(result.get("value")):
                    votes.setdefault(label_key(str(result.get("from_name"))), Counter())[
                        tuple(sorted(choices, key=str))
                    ] += 1
        return {question: list(counts.most_common(1)[0][0]) for question, counts in votes.items()}

    sizes: Counter[str] = Counter()
    for row in table.rows():
        sizes |= Counter({question: len(choices) for question, choices in answers(row.cells).items()})

    def convert(cells: Cells) -> Cells:
        found, data = answers(cells), cells.get("data")
        labels = {question: _unlisted(found.get(question), size) for question, size in sizes.items()}
        only = {"label": labels[next(iter(sizes))]} if len(sizes) == 1 else {}
        return (data if isinstance(data, dict) else {}) | labels | only

    hidden = [name for name in table.columns if name != "id" and name not in sample[0]["data"]]
    if len(sizes) == 1:
        hidden += sizes.keys() - {"label"}
    elif sizes and "label" not in sizes:
        hidden.append("label")  # One that came with the data must not outrank the annotators.
    remark = "Where annotators differ, the commonest answer stands."
    return Conversion("a Label Studio export", convert, hidden, remark if sizes else "It holds no choices.")


def _label_studio_flat(table: Table, sample: list[Cells]) -> Conversion | None:
    """Recognise Label Studio's JSON-MIN and CSV, where several choices are an object and one is a text."""
    is_named = {"annotation_id", "annotator"} <= set(map(name_key, table.columns))
    values = (parsed_json(cell) for row in sample for cell in row.values())
    if not (is_named or any(isinstance(cell, dict) and list(cell) == ["choices"] for cell in values)):
        return None

    def convert(cells: Cells) -> Cells:
        changed = {}
        for name, cell in cells.items():
            value = parsed_json(cell)
            if isinstance(value, dict) and (choices := _choices_in(value)):
                changed[name] = choices
            elif choices := [choice for item in _objects(value) for choice in _choices_in(item)]:
                changed[name] = _unlisted(choices, len(choices))
        return changed

    return Conversion("a Label Studio export", convert)


def _prodigy(table: Table, sample: list[Cells]) -> Conversion | None:
    columns = set(table.columns)
    answers = {field_text(row.get("answer")) for row in sample} - {""}
    has_decisions = bool(answers) and answers <= {"accept", "reject", "ignore"}
    signs = {"_input_hash", "_task_hash"} | (set() if table.has_header else {"label", "accept"})
    if not (has_decisions and columns & signs):
        return None
    max_choices = _longest(table, lambda cells: cells.get("accept"))
    is_binary = len({label_key(field_text(row.cells.get("label"))) for row in table.rows()}) == 1

    def label_of(cells: Cells) -> Any:
        answer, label = cells.get("answer"), cells.get("label")
        if answer not in ("accept", "reject"):
            return None
        if isinstance(cells.get("accept"), list):
            numbered = (
                option for option in _objects(cells.get("options")) if isinstance(option.get("id"), int)
            )
            names = {str(option["id"]): option.get("text", option["id"]) for option in numbered}
            chosen = [names.get(str(id), id) for id in cells["accept"]]
            return _unlisted(chosen, max_choices) if answer == "accept" else None
        if answer == "accept" or label is None:
            return answer if label is None else label
        return f"not {label}" if is_binary else None

    remark = "Ignored and rejected rows have no label."
    if is_binary and "accept" not in columns:
        remark = "Rejected rows get the opposite label, and ignored ones none."
    hidden = ["answer", "options", "accept", *(name for name in columns if name.startswith("_"))]
    return Conversion(
        "a Prodigy export", lambda cells: dict.fromkeys(("label", "accept"), label_of(cells)), hidden, remark
    )


def _doccano(table: Table, sample: list[Cells]) -> Conversion | None:
    columns = set(table.columns)
    is_like = columns >= {"id", "label", "Comments"} or columns == {"id", "data", "label"}
    if not (is_like and all(isinstance(row.get("label"), list) for row in sample)):
        return None
    return Conversion(
        "a doccano export",
        lambda cells: {"label": cells.get("label") or None},
        remark="Rows with an empty list have no label.",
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
        lambda cells: {"label": _unlisted(chosen(cells), 1) if is_exclusive else chosen(cells)},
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
    return Conversion("chats", convert, [key] if has_labels else [key, "conversation"], remark)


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
    for message in _objects(messages):
        role = message.get("role", message.get("from"))
        said = message.get("content", message.get("value", message.get("parts")))
        if isinstance(said, list):
            said = "\n".join(map(field_text, value_at({"parts": said}, "parts.text") or ()))
        if role in (*_USERS, *_ASSISTANTS) and said:
            turns.append((role, field_text(said)))
    return turns


def _choices_in(value: Any) -> list[Any]:
    if not isinstance(value, Mapping):
        return []
    choices = value.get("choices") or value.get("taxonomy") or [value.get("rating")]
    if not isinstance(choices, list):
        return []
    return [
        " > ".join(map(field_text, choice)) if isinstance(choice, list) else choice
        for choice in choices
        if isinstance(choice, str | int | float | list)
    ]


def _objects(value: Any) -> list[Cells]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _longest(table: Table, choices_of: Callable[[Cells], Any]) -> int:
    found = (choices_of(row.cells) for row in table.rows())
    return max((len(choices) for choices in found if isinstance(choices, list)), default=0)


def _unlisted(choices: Any, max_choices: int) -> Any:
    """Take a choice out of its list, if no row has more than one: those are labels and not tags."""
    if isinstance(choices, list) and max_choices <= 1:
        return choices[0] if choices else None
    return choices
