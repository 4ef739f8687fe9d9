"""What a change does to a task apart from its lessons, as plain values that the log stores."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from sqlalchemy import Connection, select

from mentee.memory import tasks, unlabelled
from mentee.memory.db import schema
from mentee.memory.guidance import versions
from mentee.util.text import excerpt

LabelRow = dict[str, Any]

# Masks are left out, since they are only ever added. So are the models, which are no part of what is taught.
_COLUMNS = ("input_columns", "label_column", "option_columns", "prompted_fields", "embedded_fields")
SETTINGS = (*_COLUMNS, "parents", "targets", "schema", "input_tokens")
_MAX_LABELS_NAMED = 3


class Edit(TypedDict, total=False):
    """Each pair is a value before the change and after it."""

    description: dict[str, list[Any]]
    labels: list[list[LabelRow | None]]
    guidance: list[int]
    guidance_change: str
    unlabelled: list[int]
    """The last key of the task's unlabelled rows."""
    undoes: int


@dataclass(frozen=True)
class State:
    description: Mapping[str, Any] = field(
        default_factory=lambda: {"instruction": None, "input_columns": [], "label_column": None}
    )
    labels: Mapping[int, LabelRow] = field(default_factory=dict)
    guidance: versions.Version = field(default_factory=versions.Version)
    last_unlabelled: int = 0


def state_of(connection: Connection, name: str) -> State:
    task = tasks.find(connection, name)
    if task is None:
        return State()
    description: dict[str, Any] = {"instruction": task.instruction, "kind": task.kind}
    for setting in SETTINGS:
        value = getattr(task.settings, setting)
        description[setting] = list(value) if isinstance(value, tuple) else value
    columns = (column for column in schema.labels.c if column.name not in ("key", "task"))
    rows = connection.execute(select(*columns).where(schema.labels.c.task == task.key)).mappings()
    labels = {row["id"]: dict(row) for row in rows}
    return State(
        description, labels, versions.latest(connection, task), unlabelled.last_key(connection, task)
    )


def between(before: State, after: State) -> Edit:
    description = {
        name: [value, after.description[name]]
        for name, value in before.description.items()
        if value != after.description[name]
    }
    edit: Edit = {"description": description} if description else {}
    pairs = ([before.labels.get(id), after.labels.get(id)] for id in {**before.labels, **after.labels})
    labels = [
        [old, new] for old, new in pairs if repr(old) != repr(new) and not (old is None and _is_plain(new))
    ]
    if labels:
        edit["labels"] = labels
    if before.guidance.number != after.guidance.number:
        edit["guidance"] = [before.guidance.number, after.guidance.number]
        edit["guidance_change"] = (
            after.guidance.change if after.guidance.number == before.guidance.number + 1 else "added rules"
        )
    if before.last_unlabelled < after.last_unlabelled:
        edit["unlabelled"] = [before.last_unlabelled, after.last_unlabelled]
    return edit


def in_words(edit: Edit) -> Iterator[str]:
    if "undoes" in edit:
        yield f"undid change {edit['undoes']}"
    description = edit.get("description", {})
    yield from (f"set the {name}" for name in ("instruction", "kind") if name in description)
    if any(description[name][0] for name in _COLUMNS if name in description):
        yield "read other columns"
    yield from (f"set the labels' {name}" for name in ("parents", "targets") if name in description)
    labels = list(_label_edits_in_words(edit.get("labels", [])))
    yield from labels if len(labels) <= _MAX_LABELS_NAMED else [f"edited {len(labels):,} labels"]
    if "guidance" in edit:
        yield edit["guidance_change"]
    if "unlabelled" in edit:
        yield "kept unlabelled rows"


def _label_edits_in_words(pairs: list[list[LabelRow | None]]) -> Iterator[str]:
    for old, new in pairs:
        if old and not new:
            targets = [other for _, other in pairs if other and old["value"] in other["former_values"]]
            into = f" into '{excerpt(targets[0]['name'])}'" if targets else ""
            yield f"merged '{excerpt(old['name'])}'{into}"
            return
    for old, new in pairs:
        assert new
        if old is None:
            yield f"added the label '{excerpt(new['name'])}'"
        elif old["name"] != new["name"]:
            yield f"renamed '{excerpt(old['name'])}' to '{excerpt(new['name'])}'"
        elif old["description"] != new["description"]:
            yield f"described '{excerpt(new['name'])}'"


def _is_plain(label: LabelRow | None) -> bool:
    """Such a label comes and goes with its lessons."""
    return label is not None and not (label["description"] or label["former_values"] or label["is_declared"])
