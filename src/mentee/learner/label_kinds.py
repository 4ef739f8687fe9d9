"""Reads a column of labels as the task's kind requires: tags are split, and raters' scores are pooled."""

import ast
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from mentee.errors import InputError
from mentee.example import (
    NO_TAGS,
    Example,
    LabelValue,
    checked_label,
    label_key,
    label_text,
    number_of,
    tags_of,
)
from mentee.memory.records import Kind, Task
from mentee.util.text import excerpt

log = logging.getLogger(__name__)

_SEPARATORS = "|;,\n"


def kind_of(examples: Sequence[Example]) -> Kind:
    """For a new task whose kind was not stated."""
    if examples[0].options:
        return "options"
    labels = {one.label for one in examples}
    if any(isinstance(label, tuple) for label in labels):
        return "tags"
    return "labels"


def refuse_doubtful(task: Task, examples: Sequence[Example], is_kind_stated: bool) -> None:
    """Labels that would be learned, but probably not as they were meant."""
    new = {one.label for one in examples if isinstance(one.label, str) and not task.label_for(one.label)}
    known = [label.name for label in task.labels]
    if task.kind == "labels" and not is_kind_stated and (example := _looks_like_tags(sorted(new), known)):
        advice = "use another --task with --kind tags" if task.labels else "add --kind tags"
        raise InputError(
            f"Labels such as '{excerpt(example)}' look like several tags. If they are, {advice}; "
            "to take each as one label, add --kind labels."
        )
    if task.kind == "scale" and any(number_of(value) is None for value in task.values):
        unordered = [one.label for one in examples if one.label is not None and not task.label_for(one.label)]
        if unordered := unordered or [label.value for label in task.labels if not label.is_declared]:
            raise InputError(
                f"The place of '{excerpt(unordered[0])}' on the scale is not known. "
                "List all the scores from lowest to highest in a --guide."
            )


def as_kind(task: Task, examples: Sequence[Example]) -> list[Example]:
    if task.kind == "tags":
        texts = [
            one.label for one in examples if isinstance(one.label, str) and not task.label_for(one.label)
        ]
        separator = next((mark for mark in _SEPARATORS if any(mark in text for text in texts)), "|")
        tagged = [replace(one, label=_tags(task, one.label, separator)) for one in examples]
        split = {tag for one in tagged for tag in tags_of(one.label or ()) if not task.label_for(tag)}
        if odd := sorted(str(tag) for tag in split if set(str(tag)) & set(_SEPARATORS)):
            log.warning("Tags are split at %r only, so '%s' is one tag.", separator, excerpt(odd[0]))
        return tagged
    if several := next((one.label for one in examples if isinstance(one.label, tuple)), None):
        raise InputError(
            f"'{excerpt(label_text(several))}' is a list, but task '{task.name}' has one label for each row. "
            "For tags, use another --task with --kind tags."
        )
    for label in {one.label for one in examples} if task.kind == "scale" else ():
        if label is not None and not task.label_for(label) and number_of(label) is None:
            raise InputError(
                f"The score '{excerpt(label)}' is not a number. Correct it, or list the scores from lowest "
                "to highest in a --guide."
            )
    return list(examples)


def with_median_last(task: Task, ratings: Sequence[Example]) -> list[Example]:
    """The last label of a lesson is the one that stands. Between two middle scores it is the lower."""
    ranked = sorted(range(len(ratings)), key=lambda at: score_of(task, ratings[at].label or 0))
    middle = ranked[(len(ranked) - 1) // 2]
    return [*ratings[:middle], *ratings[middle + 1 :], ratings[middle]]


def score_of(task: Task, label: LabelValue) -> float:
    """Its number, if the scale is of numbers, or else its step."""
    known = task.label_for(label)
    number = number_of(known.value if known else label)
    if number is not None and all(number_of(one.value) is not None for one in task.labels):
        return number
    return task.position_of(label) or 0


def _tags(task: Task, label: LabelValue | None, separator: str) -> LabelValue | None:
    if not isinstance(label, str) or task.label_for(label):
        return label if label is None or isinstance(label, tuple) else (label,)
    if (listed := _as_list(label)) is not None:
        return listed
    return checked_label([tag for tag in label.split(separator) if tag.strip() and label_key(tag) != NO_TAGS])


def _as_list(text: str) -> LabelValue | None:
    """As JSON or pandas writes one into a cell."""
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
        if (
            text.startswith("[")
            and len(text) < 100_000
            and isinstance(found := ast.literal_eval(text.replace("' '", "', '")), list)
        ):
            return checked_label(found)
    return None


def _looks_like_tags(labels: Sequence[str], known: Sequence[str]) -> str | None:
    """A label that is a list, or whose parts are labels of their own or recur in other company."""
    if listed := next((label for label in sorted(labels) if _as_list(label)), None):
        return listed
    for separator in _SEPARATORS:
        parts = {
            label: {label_key(part) for part in label.split(separator) if part.strip()} for label in labels
        }
        uses = Counter(part for own in parts.values() for part in own) + Counter(map(label_key, known))
        for label, own in sorted(parts.items()):
            recurring = sum(uses[part] > 1 for part in own)
            if len(own) > 1 and (separator in "|;" or recurring):
                return label
    return None
