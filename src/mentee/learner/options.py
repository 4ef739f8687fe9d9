"""How one batch of examples is to be learned."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, get_args

from mentee.errors import InputError
from mentee.example import Example
from mentee.files.columns import Columns
from mentee.files.examples import Examples
from mentee.learner.auto.trials import DEFAULT_TRIALS
from mentee.memory.guide import Guide, UserKind, read_guide
from mentee.memory.records import Task
from mentee.memory.teaching import LabelSource

DEFAULT_CRITIQUES = 100


class LearnOptions(TypedDict, total=False):
    """The keywords of `Learner.learn`."""

    instruction: str | None
    guide: str | os.PathLike[str] | None
    kind: str | None
    mask: Sequence[str]
    max_critiques: int | None
    trials: int | None
    distil: bool
    override: bool


@dataclass(frozen=True)
class LearnConfig:
    label_source: LabelSource = field(default_factory=LabelSource)
    guide: Guide = field(default_factory=Guide)
    """With what the other options say of the task."""
    has_guide: bool = False
    more_masks: Sequence[str] = ()
    columns: Columns | None = None
    max_critiques: int | None = None
    distil: bool = True
    trials: int | None = None

    @classmethod
    def of(cls, examples: Iterable[Example], options: LearnOptions) -> "LearnConfig":
        if unknown := options.keys() - LearnOptions.__annotations__.keys():
            raise TypeError(f"learn() got an unexpected keyword argument '{min(unknown)}'")
        for name in ("max_critiques", "trials"):
            if (number := options.get(name)) is not None and not (isinstance(number, int) and number >= 0):
                raise InputError(f"{name} must be a whole number, zero or more.")
        if options.get("kind") not in (None, *get_args(UserKind)):
            raise InputError(
                f"There is no kind '{options['kind']}'. Choose from: {', '.join(get_args(UserKind))}."
            )
        guide = read_guide(Path(path).expanduser()) if (path := options.get("guide")) else Guide()
        stated: dict[str, Any] = {
            name: it for name in ("instruction", "kind") if (it := options.get(name)) is not None
        }
        masks = options.get("mask") or ()
        return cls(
            LabelSource(override=options.get("override", False)),
            guide.model_copy(update=stated),
            bool(path),
            [masks] if isinstance(masks, str) else masks,
            examples.columns if isinstance(examples, Examples) else None,
            options.get("max_critiques"),
            options.get("distil", True),
            options.get("trials"),
        )

    def guide_for(self, task: Task) -> Guide:
        """Masks are only ever added: dropping one by an oversight would store personal data."""
        masks = [*task.settings.mask, *(self.guide.mask or ()), *self.more_masks]
        return self.guide.model_copy(update={"mask": masks})

    @property
    def most_critiques(self) -> int:
        return DEFAULT_CRITIQUES if self.max_critiques is None else self.max_critiques

    @property
    def most_trials(self) -> int:
        return min(DEFAULT_TRIALS, self.most_critiques) if self.trials is None else self.trials

    @property
    def needs_model(self) -> bool:
        return bool(self.most_critiques or self.most_trials)


def columns_of(task: Task | None) -> Columns:
    """Those that the task remembers from its last file."""
    if task is None:
        return Columns()
    return Columns(task.settings.input_columns, task.settings.label_column, task.settings.option_columns)
