"""What a caller asks of `learn`, declared once for the library, the command line and the server."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import pydantic

from mentee.data.columns import Columns
from mentee.data.examples import Examples, FrameColumns
from mentee.errors import InputError
from mentee.example import Example, Input, label_key, tags_of
from mentee.kinds import KINDS
from mentee.learning.critique import DEFAULT_CRITIQUES
from mentee.learning.trials import DEFAULT_TRIALS
from mentee.memory.guide import Guide, GuideLabel, read_guide
from mentee.memory.memory import TaskMemory
from mentee.memory.teaching import LabelSource
from mentee.task import Task
from mentee.util.arguments import check_keywords, if_given, whole_number
from mentee.util.decoding import read_text
from mentee.util.text import excerpt, storable

_MAX_SCHEMA_BYTES = 1_000_000

Schema = str | os.PathLike[str] | Mapping[str, Any] | type[pydantic.BaseModel]


class LearnOptions(FrameColumns, total=False):
    """The keywords of `Learner.learn`, which describes them."""

    instruction: str | None
    guide: str | os.PathLike[str] | None
    kind: str | None
    schema: Schema | None
    mask: Sequence[str] | None
    max_critiques: int | None
    trials: int | None
    distil: bool
    override: bool
    new_labels: bool
    unlabelled: Iterable[Input | Example]
    probe: str | None
    author: str | None


@dataclass(frozen=True)
class LearnConfig:
    """How one batch of examples is to be learned."""

    label_source: LabelSource = field(default_factory=LabelSource)
    guide: Guide = field(default_factory=Guide)
    """The user's guide, with what the other arguments say of the task."""
    needs_examples: bool = True
    more_masks: Sequence[str] = ()
    columns: Columns | None = None
    max_critiques: int | None = None
    distil: bool = True
    trials: int | None = None
    unlabelled: Sequence[Example] = ()
    probe: str | None = None
    label_names: Mapping[int, str] = field(default_factory=dict)
    """What the file calls its numbered labels."""
    file_name: str | None = None

    @classmethod
    def of(cls, **given: Unpack[LearnOptions]) -> "LearnConfig":
        """Check the keywords of `Learner.learn`, but for the unlabelled rows and a DataFrame's columns."""
        check_keywords(given, LearnOptions)
        kind, guide = given.get("kind"), given.get("guide")
        schema, probe = given.get("schema"), given.get("probe")
        if kind not in (None, *KINDS):
            raise InputError(f"There is no kind '{kind}'.", f"Choose from: {', '.join(KINDS)}.")
        described = read_guide(Path(guide).expanduser()) if guide else Guide()
        text = None if schema is None else _schema_text(schema)
        kind = kind or described.kind or ("record" if text or described.record_schema else None)
        stated = {"instruction": given.get("instruction"), "kind": kind, "record_schema": text}
        stated = {name: value for name, value in stated.items() if value is not None}
        author, mask = given.get("author"), given.get("mask") or ()
        override, new_labels = given.get("override", False), given.get("new_labels", False)
        return cls(
            LabelSource("file", author and storable(author), override, new_labels),
            described.model_copy(update=stated),
            needs_examples=not (guide or probe or text or "instruction" in stated),
            probe=probe,
            more_masks=[mask] if isinstance(mask, str) else mask,
            max_critiques=if_given(whole_number, "max_critiques", given),
            distil=given.get("distil", True),
            trials=if_given(whole_number, "trials", given),
        )

    def for_examples(self, examples: Iterable[Example]) -> "LearnConfig":
        """With the columns that they were read from, for the task to remember."""
        if not isinstance(examples, Examples):
            return self
        names = examples.columns.label_names
        used = (
            {tag for row in examples if row.label is not None for tag in tags_of(row.label)} if names else ()
        )
        numbered = {i: names[i] for i in names if i in used}
        file_name = self.file_name or examples.file_name
        return replace(self, columns=examples.columns, label_names=numbered, file_name=file_name)

    def with_unlabelled(self, examples: Iterable[Example]) -> "LearnConfig":
        rows = list(examples)
        return replace(self, unlabelled=rows, needs_examples=self.needs_examples and not rows)

    def guide_for(self, task: Task) -> Guide:
        """The guide for this task, with all the masks that were asked for."""
        masks = [*(self.guide.mask or ()), *self.more_masks]
        return self.guide.model_copy(update={"mask": masks, "labels": self.guide.labels or self._named(task)})

    def _named(self, task: Task) -> list[GuideLabel]:
        """The labels under the file's names. Only new ones take them, and only if those tell them apart."""
        new = {value: name for value, name in self.label_names.items() if not task.label_for(value)}
        keys = {label_key(name) for name in new.values() if name.strip() and not name.isdigit()}
        if not new or len(keys) < len(new) or any(map(task.label_for, new.values())):
            return []
        known = [GuideLabel(value=label.value) for label in task.labels if label.is_declared]
        return known + [GuideLabel(value=value, name=excerpt(name, 200)) for value, name in new.items()]

    @property
    def critique_limit(self) -> int:
        return DEFAULT_CRITIQUES if self.max_critiques is None else self.max_critiques

    @property
    def trial_limit(self) -> int:
        return min(DEFAULT_TRIALS, self.critique_limit) if self.trials is None else self.trials

    @property
    def needs_model(self) -> bool:
        return bool(self.critique_limit or self.trial_limit)


def _schema_text(schema: Schema) -> str:
    if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
        schema = schema.model_json_schema()
    if isinstance(schema, Mapping):
        return json.dumps(dict(schema), default=str)
    path = Path(schema).expanduser() if isinstance(schema, str | os.PathLike) else None
    if path is None or not path.is_file() or path.stat().st_size > _MAX_SCHEMA_BYTES:
        raise InputError(
            f"The schema {excerpt(schema)} is no file of up to 1 MB.",
            "Give one, or a dict or a Pydantic model.",
        )
    return read_text(path).strip() or "{}"


def columns_of(task: Task | None) -> Columns:
    """The columns that the task remembers from its last file."""
    if task is None:
        return Columns()
    settings = task.settings
    columns = Columns(settings.input_columns, settings.label_column, settings.option_columns)
    has_minus_one = True if task.label_for(-1) else False if task.label_for(0) else None
    return replace(columns, has_minus_one=has_minus_one, names_files=settings.names_files).for_kind(task.kind)


def remembered_columns(task: TaskMemory) -> Columns:
    return columns_of(task.info() if task.exists() else None)
