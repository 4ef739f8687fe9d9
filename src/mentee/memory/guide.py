"""A task as a TOML file: its instruction, labels, fields and masks. It needs no examples."""

import json
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic
import tomli_w
from sqlalchemy import Connection

from mentee.data.values import SOLE_INPUT, Format
from mentee.errors import InputError
from mentee.example import Tag, checked_tag, label_key, label_text
from mentee.kinds import KindName, has_written_labels, kind_of, lists_labels
from mentee.kinds.base import ANOTHER_TASK
from mentee.masking import checked_masks
from mentee.memory import lessons, tasks
from mentee.memory.forgetting import masks
from mentee.task import Label, Task, TaskSettings
from mentee.util.decoding import read_text
from mentee.util.text import name_key, storable

_MAX_BYTES = 1_000_000
# The value of each target that asks for nothing, by which a guide takes it away.
_NO_TARGET = {"cost": 1, "recall": 0, "precision": 0}


class _Strict(pydantic.BaseModel, extra="forbid"):
    pass


class GuideLabel(_Strict):
    value: Tag
    name: str | None = pydantic.Field(default=None, min_length=1, max_length=tasks.MAX_LABEL_LENGTH)
    description: str | None = pydantic.Field(default=None, max_length=2000)
    parent: str | None = pydantic.Field(default=None, max_length=tasks.MAX_LABEL_LENGTH)
    cost: float | None = pydantic.Field(default=None, gt=0, le=1_000_000)
    recall: float | None = pydantic.Field(default=None, ge=0, le=1)
    precision: float | None = pydantic.Field(default=None, ge=0, le=1)


class Guide(_Strict):
    """The contents of a guide file. Whatever it leaves out stays as the task has it."""

    kind: KindName | None = None
    instruction: str | None = None
    prompted: list[str] | None = None
    embedded: list[str] | None = None
    mask: list[str] | None = None
    record_schema: str | None = pydantic.Field(default=None, alias="schema")
    input_tokens: int | None = pydantic.Field(default=None, ge=100, le=10_000_000)
    min_confidence: float | None = pydantic.Field(default=None, ge=0, le=1, strict=True)
    out_of_scope: Tag | None = None
    input_formats: dict[str, str] = {}
    label_formats: dict[str, str] = {}
    labels: list[GuideLabel] = []

    @pydantic.field_validator("record_schema", mode="before")
    @classmethod
    def _as_json(cls, schema: Any) -> Any:
        return json.dumps(schema, default=str) if isinstance(schema, dict) else schema

    @pydantic.field_validator("labels", mode="before")
    @classmethod
    def _as_tables(cls, labels: Any) -> Any:
        """Labels may also be a plain list, or a table of descriptions."""
        if isinstance(labels, dict):
            labels = [
                {"value": value} | (entry if isinstance(entry, dict) else {"description": entry})
                for value, entry in labels.items()
            ]
        if not isinstance(labels, list):
            return labels
        return [label if isinstance(label, dict) else {"value": label} for label in labels]

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*(self.prompted or ()), *(self.embedded or ())]))

    def says_of(self, task: Task) -> tuple[list[str], dict[str, list[str]]]:
        """Return the settings that the guide states, and the parts of each label, as the log names them."""
        names = ("instruction", "input_tokens", "min_confidence", "out_of_scope")
        labels = {}
        for entry in self.labels:
            if (label := task.label_for(entry.value)) and not label.was_called(entry.value):
                parts = entry.model_dump(exclude={"value"}, exclude_none=True)
                stated = {"targets" if part in _NO_TARGET else part for part in parts}
                labels[label_key(label.value)] = ["is_declared", *sorted(stated)]
        return [name for name in names if getattr(self, name)], labels

    def applied_to(self, task: Task) -> Task:
        """Return the task as it will be under this guide."""
        if self.kind and self.kind != task.kind:
            is_in_use = task.labels if lists_labels(task) else task.key
            if is_in_use and self.kind not in kind_of(task).converts_to:
                raise InputError(
                    f"Task '{task.name}' is of the kind {task.kind}, not {self.kind}.",
                    ANOTHER_TASK,
                )
        settings = task.settings
        settings = replace(
            settings,
            prompted_fields=settings.prompted_fields if self.prompted is None else tuple(self.prompted),
            embedded_fields=settings.embedded_fields if self.embedded is None else tuple(self.embedded),
            mask=checked_masks([*settings.mask, *(self.mask or ())]),
            schema=self.record_schema or settings.schema,
            input_tokens=self.input_tokens or settings.input_tokens,
        )
        fields = tuple(dict.fromkeys((*settings.prompted_fields, *settings.embedded_fields)))
        unknown = set(fields) - set(settings.input_columns)
        if settings.input_columns and unknown:
            raise InputError(
                f"The guide names the field '{min(unknown)}', but the task has: "
                f"{', '.join(settings.input_columns)}."
            )
        instruction = task.instruction
        if self.instruction is not None:
            instruction = storable(self.instruction).strip() or None
        settings = self._with_formats(replace(settings, input_columns=settings.input_columns or fields))
        task = replace(task, kind=self.kind or task.kind, instruction=instruction, settings=settings)
        masks.check_columns(task, settings.mask)
        if self.record_schema:
            if task.kind != "record":
                raise InputError(
                    f"A schema is for records, and task '{task.name}' is of the kind {task.kind}."
                )
            task = kind_of(task).describe(task, [])
        if self.labels:
            task = replace(task, labels=self._labels_of(task))
            task = replace(task, settings=self._with_parents_and_targets(task))
            _check_depth(task)
        task = self._with_abstention(task)
        if not task.holds_advice:
            kind_of(task).check_guide(task)
        return task

    def _with_abstention(self, task: Task) -> Task:
        """A `min_confidence` of 0 and an empty `out_of_scope` take those away."""
        settings = task.settings
        if self.min_confidence is not None:
            settings = replace(settings, min_confidence=self.min_confidence or None)
        if self.min_confidence and has_written_labels(task.kind) and not task.has_only_closed_fields:
            raise InputError(
                f"The model writes the answers of task '{task.name}', so they have no confidence.",
                "Remove min_confidence from the guide.",
            )
        if self.out_of_scope == "":
            settings = replace(settings, out_of_scope=None)
        elif self.out_of_scope is not None:
            if task.kind != "labels":
                raise InputError(
                    f"out_of_scope is for single labels, and task '{task.name}' is of the kind {task.kind}.",
                    "Remove it from the guide.",
                )
            task = tasks.with_labels(task, [checked_tag(self.out_of_scope)], _next_label_id(task))
            named = task.label_for(self.out_of_scope)
            assert named
            labels = (replace(label, is_declared=True) if label is named else label for label in task.labels)
            task, settings = replace(task, labels=tuple(labels)), replace(settings, out_of_scope=named.value)
        return replace(task, settings=settings)

    def _with_formats(self, settings: TaskSettings) -> TaskSettings:
        inputs, columns = dict(settings.input_formats), settings.input_columns
        by_key = {name_key(name): name if len(columns) > 1 else SOLE_INPUT for name in columns}
        for name, format in self.input_formats.items():
            if columns and name != SOLE_INPUT and name_key(name) not in by_key:
                raise InputError(
                    f"The guide names the field '{name}', but the task has: {', '.join(columns)}."
                )
            inputs[by_key.get(name_key(name), name)] = str(Format.parse(format))
        labels = {name_key(name): str(Format.parse(format)) for name, format in self.label_formats.items()}
        return replace(settings, input_formats=inputs, label_formats={**settings.label_formats, **labels})

    def _with_parents_and_targets(self, task: Task) -> TaskSettings:
        parents, targets = dict(task.settings.parents), dict(task.settings.targets)
        for entry in self.labels:
            label = task.label_for(entry.value)
            if label is None or label.was_called(entry.value):
                continue
            id = str(label.id)
            if entry.parent is not None:
                parents[id] = _spelt_like(storable(entry.parent).strip(), parents.values())
            stated = {**targets.get(id, {}), **entry.model_dump(include=set(_NO_TARGET), exclude_none=True)}
            targets[id] = {name: value for name, value in stated.items() if value != _NO_TARGET.get(name)}
        return replace(
            task.settings,
            parents={id: parent for id, parent in parents.items() if parent},
            targets={id: stated for id, stated in targets.items() if stated},
        )

    def _labels_of(self, task: Task) -> tuple[Label, ...]:
        if not lists_labels(task):
            raise InputError(f"A task of {task.kind} has no fixed labels.", "Remove them from the guide.")
        task = tasks.with_labels(
            task, (checked_tag(entry.value) for entry in self.labels), _next_label_id(task)
        )
        stated = [(task.label_for(entry.value), entry) for entry in self.labels]
        declared = [
            replace(
                existing,
                name=storable(entry.name or existing.name),
                description=entry.description or existing.description,
                is_declared=True,
            )
            for existing, entry in stated
            # What an old guide says of a label that was merged away is not about the one that took it in.
            if existing and not existing.was_called(entry.value)
        ]
        ids = {label.id for label in declared}
        labels = (*declared, *(label for label in task.labels if label.id not in ids))
        keys = [key for label in labels for key in {label_key(label.value), label_key(label.name)}]
        if len(set(keys)) < len(keys):
            duplicate = next(key for key in keys if keys.count(key) > 1)
            raise InputError(
                f"'{duplicate}' would mean two labels.",
                "Give each its own value and name, or merge them first.",
            )
        return labels


def _next_label_id(task: Task) -> int:
    return max([task.revision, *(label.id for label in task.labels)]) + 1


def _spelt_like(name: str, known: Iterable[str]) -> str:
    return next((other for other in known if label_key(other) == label_key(name)), name)


def _check_depth(task: Task) -> None:
    for label, parent in task.parents.items():
        if task.parents.get(parent, parent) != parent:
            raise InputError(
                f"'{parent}' is the parent of '{label}', and has a parent of its own.",
                "Give the labels two levels at most.",
            )


def read_guide(path: Path) -> Guide:
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES:,} bytes, which no model could read.", "Shorten it.")
    try:
        stated = tomllib.loads(read_text(path))
        if not stated:
            raise InputError(f"{path} is empty.", "Give it an instruction, or labels.")
        return Guide(**stated)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Correct it.") from None
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        keys = (field.alias or name for name, field in Guide.model_fields.items())
        raise InputError(
            f"{path}, {'.'.join(map(str, problem['loc'][:3]))}: {problem['msg']}.",
            f"A guide can have {', '.join(keys)}; a label can have {', '.join(GuideLabel.model_fields)}.",
        ) from None


def as_toml(task: Task) -> str:
    settings = task.settings
    labels = [
        {
            "value": label.value,
            "name": label.name if label.name != label_text(label.value) else None,
            "description": label.description,
            "parent": settings.parents.get(str(label.id)),
            **task.targets.get(label.value, {}),
        }
        for label in task.labels
    ]
    stated: dict[str, Any] = {
        "kind": task.kind,
        "instruction": task.instruction,
        "prompted": settings.prompted_fields or settings.input_columns,
        "embedded": settings.embedded_fields or settings.input_columns,
        "mask": settings.mask,
        "schema": settings.schema,
        "input_tokens": settings.input_tokens,
        "min_confidence": settings.min_confidence,
        "out_of_scope": task.out_of_scope,
        "input_formats": settings.input_formats,
        "label_formats": settings.label_formats,
        "labels": [{key: value for key, value in label.items() if value is not None} for label in labels],
    }
    given = {key: value for key, value in stated.items() if value not in (None, "", (), [], {})}
    return tomli_w.dumps(given, multiline_strings=True)


def save(connection: Connection, task: Task, guide: Guide) -> Task:
    wanted = guide.applied_to(task)
    if wanted == task:
        return task
    task = masks.add(connection, task, wanted.settings.mask)
    if _embedded(wanted) != _embedded(task):
        lessons.clear_vectors(connection, task)
    known = {label.id for label in task.labels}
    added = [label for label in wanted.labels if label.id not in known]
    if added:
        tasks.insert_labels(connection, task, added)
    for position, label in enumerate(wanted.labels, 1):
        tasks.update_label(connection, task, label, position=position)
    revision = max([task.revision + 1, *(label.id for label in added)])
    stated = {"kind": wanted.kind, "instruction": wanted.instruction, "settings": wanted.settings}
    tasks.change(connection, task, **stated, revision=revision)
    return tasks.require(connection, task.name)


def _embedded(task: Task) -> Sequence[str]:
    return tuple(task.settings.embedded_fields or task.settings.input_columns)
