"""Label Studio's exports: JSON has a row for each task, and JSON-MIN and CSV one for each annotation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from mentee.data.columns import BOOKKEEPING, INPUT_NAMES, LABEL_NAMES, is_time
from mentee.data.formats.conversion import Cells, Conversion, as_label, commonest, objects_in
from mentee.data.tables.table import Table, parsed_json
from mentee.example import field_text, label_key
from mentee.util.text import name_key

_TITLE = "a Label Studio export"
_REMARK = "Where annotators differ, the commonest answer stands."

Answers = dict[str, list[Any]]
"""What an annotator chose or marked, by the name of the question."""


def tasks(table: Table, sample: list[Cells]) -> Conversion | None:
    key = "annotations" if "annotations" in table.columns else "completions"
    is_unannotated = set(table.columns) <= {"id", "data", "predictions"}
    is_like = is_unannotated or any(isinstance(row.get(key), list) for row in sample)
    if not (is_like and all(isinstance(row.get("data"), dict) for row in sample)):
        return None

    def given_in(cells: Cells) -> list[Answers]:
        given = [one for one in objects_in(cells.get(key)) if not one.get("was_cancelled")]
        return list(map(_answers_in, [one for one in given if one.get("ground_truth")] or given))

    are_lists: dict[str, bool] = {}
    marked: set[str] = set()
    for answers in (answers for row in table.rows() for answers in given_in(row.cells)):
        marked.update(question for question, answer in answers.items() if objects_in(answer))
        for question, answer in answers.items():
            are_lists[question] = are_lists.get(question, False) or len(answer) > 1 or question in marked
    asked = [question for question in are_lists if question not in marked] or list(are_lists)
    only = asked[0] if len(asked) == 1 else None

    def convert(cells: Cells) -> Cells:
        given, data = given_in(cells), cells.get("data")
        labels = {  # An annotator who ticked nothing has voted for that.
            question: as_label(commonest(answers.get(question, []) for answers in given), is_list)
            for question, is_list in are_lists.items()
        }
        return (data if isinstance(data, dict) else {}) | labels | ({"label": labels[only]} if only else {})

    hidden = [name for name in table.columns if name != "id" and name not in sample[0]["data"]]
    hidden += [only] if only and only != "label" else []
    columns = ["label"] if only or "label" in asked else asked
    return Conversion(_TITLE, convert, hidden, _REMARK if asked else "It holds no choices.", columns)


def annotations(table: Table, sample: list[Cells]) -> Conversion | None:
    """Recognise JSON-MIN and CSV, where several choices are an object and one is a text."""
    is_named = {"annotation_id", "annotator"} <= set(map(name_key, table.columns))
    values = (parsed_json(cell) for row in sample for cell in row.values())
    if not (is_named or any(isinstance(cell, dict) and list(cell) == ["choices"] for cell in values)):
        return None
    by_task: dict[str, list[Cells]] = defaultdict(list)
    listed: set[str] = set()
    tagged: set[str] = set()
    for row in table.rows():
        choices = _listed_choices(row.cells)
        listed.update(choices)
        tagged.update(name for name, chosen in choices.items() if len(chosen) > 1)
        if _is_annotated(row.cells):
            by_task[field_text(row.cells.get("id")) or row.place].append(row.cells | choices)
    answers = _answer_columns(table, list(by_task.values()), listed) if is_named else []

    def ticked(cell: Any) -> list[Any]:
        return cell if isinstance(cell, list) else [] if cell in (None, "") else [cell]

    def convert(cells: Cells) -> Cells:
        changed = {name: as_label(chosen, name in tagged) for name, chosen in _listed_choices(cells).items()}
        task = by_task.get(field_text(cells.get("id")), [cells | changed]) if _is_annotated(cells) else []
        for name in {*answers, *tagged} if task else ():
            given = [ticked(annotation.get(name)) for annotation in task]
            standing = commonest(given) if any(given) else None
            if name in tagged or not standing:  # Single labels stay apart, to show how far raters agree.
                changed[name] = as_label(standing, name in tagged)
        return changed

    return Conversion(_TITLE, convert, remark=_REMARK if answers else "", answers=answers)


def _answer_columns(table: Table, tasks: Sequence[list[Cells]], listed: set[str]) -> list[str]:
    """Find the columns that may be the annotators'. The file does not tell them from imported ones."""

    def values(column: str) -> list[set[str]]:
        return [{field_text(cells.get(column)) for cells in task} - {""} for task in tasks]

    others = {"id", *BOOKKEEPING, *INPUT_NAMES}
    by_task = {column: values(column) for column in table.columns if name_key(column) not in others}
    distinct = {column: set[str]().union(*found) for column, found in by_task.items()}
    named = [column for column in by_task if name_key(column) in LABEL_NAMES]
    labels = {value for column in named for value in distinct[column]}

    def repeats(column: str) -> bool:
        return 1 < len(distinct[column]) < 0.9 * sum(map(len, by_task[column]))

    possible = [
        column
        for column, found in distinct.items()
        if (column in named or column in listed or found & labels or repeats(column))
        and not all(map(is_time, found))
    ]
    # What was imported is the same in all of a task's rows.
    certain = [name for name in possible if name in listed or any(len(one) > 1 for one in by_task[name])]
    if certain:
        return ["label"] if "label" in certain else certain
    return possible if named or len(by_task) == 1 else []


def _is_annotated(cells: Cells) -> bool:
    return cells.get("annotation_id") not in (None, "")


def _answers_in(annotation: Cells) -> Answers:
    answers: Answers = {}
    for result in objects_in(annotation.get("result")):
        value, question = result.get("value"), label_key(str(result.get("from_name")))
        if isinstance(value, dict) and value.keys() >= {"start", "end", "labels"}:
            answers.setdefault(question, []).append(value)
        elif choices := _choices_in(value):
            answers[question] = choices
    return answers


def _listed_choices(cells: Cells) -> Answers:
    found = {}
    for name, cell in cells.items():
        value = parsed_json(cell)
        items = [value] if isinstance(value, dict) else objects_in(value)
        if choices := [choice for item in items for choice in _choices_in(item)]:
            found[name] = choices
    return found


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
