"""What a caller asks of `learn`, `predict` and `evaluate`, checked and frozen."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pydantic

from mentee.errors import InputError
from mentee.example import Example, label_key, tags_of
from mentee.files.columns import Columns
from mentee.files.examples import Examples
from mentee.kinds import USER_KINDS
from mentee.learner.auto.trials import DEFAULT_TRIALS
from mentee.learner.critique import DEFAULT_CRITIQUES
from mentee.learner.prompts import DEFAULT_K
from mentee.learner.strategies import AUTO, DEFAULT_STRATEGY, NO_LLM, STRATEGIES, Strategy, strategy_named
from mentee.memory.guide import Guide, GuideLabel, read_guide
from mentee.memory.teaching import LabelSource
from mentee.task import Task
from mentee.util.arguments import probability, whole_number
from mentee.util.decoding import read_text
from mentee.util.text import excerpt, storable

_MAX_K = 1000
_MAX_SCHEMA_BYTES = 1_000_000

Schema = str | os.PathLike[str] | Mapping[str, Any] | type[pydantic.BaseModel]
Scorer = Callable[[Any, Any, Any], float | bool]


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

    @classmethod
    def of(
        cls,
        instruction: str | None = None,
        guide: str | os.PathLike[str] | None = None,
        kind: str | None = None,
        mask: Sequence[str] = (),
        max_critiques: int | None = None,
        trials: int | None = None,
        distil: bool = True,
        override: bool = False,
        probe: str | None = None,
        author: str | None = None,
        schema: Schema | None = None,
    ) -> "LearnConfig":
        """From the arguments of `Learner.learn`."""
        if kind not in (None, *USER_KINDS):
            raise InputError(f"There is no kind '{kind}'. Choose from: {', '.join(USER_KINDS)}.")
        described = read_guide(Path(guide).expanduser()) if guide else Guide()
        text = None if schema is None else _schema_text(schema)
        has_schema = text or described.record_schema
        kind = kind or described.kind or ("record" if has_schema else None)
        stated = {"instruction": instruction, "kind": kind, "record_schema": text}
        stated = {name: value for name, value in stated.items() if value is not None}
        return cls(
            LabelSource(author=author and storable(author), override=override),
            described.model_copy(update=stated),
            needs_examples=not (guide or probe or text or instruction is not None),
            probe=probe,
            more_masks=[mask] if isinstance(mask, str) and mask else mask or (),
            max_critiques=None if max_critiques is None else whole_number("max_critiques", max_critiques),
            distil=distil,
            trials=None if trials is None else whole_number("trials", trials),
        )

    def for_examples(self, examples: Iterable[Example]) -> "LearnConfig":
        """With the columns that they were read from, for the task to remember."""
        if not isinstance(examples, Examples):
            return self
        names = examples.columns.label_names
        used = (
            {tag for row in examples if row.label is not None for tag in tags_of(row.label)} if names else ()
        )
        return replace(self, columns=examples.columns, label_names={i: names[i] for i in names if i in used})

    def with_unlabelled(self, examples: Iterable[Example]) -> "LearnConfig":
        rows = list(examples)
        return replace(self, unlabelled=rows, needs_examples=self.needs_examples and not rows)

    def guide_for(self, task: Task) -> Guide:
        """Masks are only ever added: dropping one by an oversight would store personal data."""
        masks = [*task.settings.mask, *(self.guide.mask or ()), *self.more_masks]
        return self.guide.model_copy(update={"mask": masks, "labels": self.guide.labels or self._named(task)})

    def _named(self, task: Task) -> list[GuideLabel]:
        """Only new labels take the file's names, and only if those tell them apart."""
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
    def rule_tests(self) -> bool | None:
        """Whether distilled rules are tested. None leaves that to the model's speed."""
        if not (self.distil and self.trial_limit):
            return False
        return None if self.trials is None else True

    @property
    def needs_model(self) -> bool:
        return bool(self.critique_limit or self.trial_limit)


@dataclass(frozen=True)
class PredictConfig:
    """A strategy, the number of lessons that it may show, and when it abstains."""

    strategy: Strategy = AUTO
    k: int = DEFAULT_K
    min_confidence: float | None = None
    target_accuracy: float | None = None
    reasons: bool = False

    @classmethod
    def of(
        cls,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
        reasons: bool = False,
    ) -> "PredictConfig":
        """From the arguments of `Learner.predict`."""
        named = strategy_named(strategy)
        k = whole_number("k, the number of lessons in a prompt,", k, 0, _MAX_K)
        if min_confidence is not None:
            min_confidence = probability("min_confidence", min_confidence)
        if target_accuracy is not None:
            target_accuracy = probability("target_accuracy", target_accuracy)
            if not named.needs.classifier:
                raise InputError(
                    "Only auto, probe and no_llm know their accuracy. "
                    "Use one of them, or a minimum confidence."
                )
        return cls(named, k, min_confidence, target_accuracy, bool(reasons))

    @classmethod
    def each_of(cls, strategies: Sequence[str] | None, k: int) -> list["PredictConfig"]:
        """One for each of these strategies. None means all but the probe, which some tasks lack."""
        if isinstance(strategies, str):
            strategies = [strategies]
        names = strategies or [strategy.name for strategy in STRATEGIES if not strategy.needs.probe]
        return list(dict.fromkeys(cls.of(name, k) for name in names))

    @property
    def lessons_wanted(self) -> int:
        """How many lessons to retrieve. The classifier needs the input's vector, which one brings along."""
        needs = self.strategy.needs
        if needs.classifier:
            return max(self.k, 1)
        return self.k if needs.lessons else 0


@dataclass(frozen=True)
class EvalConfig:
    """The strategies to compare, and the lessons to hold out if there are no test examples."""

    strategies: Sequence[PredictConfig]
    holdout: float | None = None
    folds: int | None = None
    seed: int = 0
    suggestibility: bool = False
    fresh: bool = False
    adds_probe: bool = False
    """Whether no strategy was named, so that all are compared which the task has, its probe included."""
    curve: bool = False
    scorer: Scorer | None = None
    judge: str | None = None
    """The name of the task that judges the answers."""

    @classmethod
    def of(
        cls,
        strategies: Sequence[str] | None,
        k: int,
        holdout: float | None,
        folds: int | None,
        seed: int,
        suggestibility: bool,
        fresh: bool,
        curve: bool,
        scorer: Scorer | None = None,
        judge: str | None = None,
    ) -> "EvalConfig":
        """From the arguments of `Learner.evaluate`."""
        if scorer is not None and (judge or not callable(scorer)):
            raise InputError(
                "Give either a scorer, which is a function of (input, truth, answer), or a judge."
            )
        if curve:  # Each strategy is run several times over, so only those that are asked for by name.
            strategies = strategies or [NO_LLM.name]
        compared = PredictConfig.each_of(strategies, k)
        return cls(
            compared, holdout, folds, seed, suggestibility, fresh, not strategies, bool(curve), scorer, judge
        )


def _schema_text(schema: Schema) -> str:
    if isinstance(schema, type) and issubclass(schema, pydantic.BaseModel):
        schema = schema.model_json_schema()
    if isinstance(schema, Mapping):
        return json.dumps(dict(schema), default=str)
    path = Path(schema).expanduser() if isinstance(schema, str | os.PathLike) else None
    if path is None or not path.is_file() or path.stat().st_size > _MAX_SCHEMA_BYTES:
        raise InputError(
            f"The schema {excerpt(schema)} is no file of up to 1 MB. Give one, or a dict or a Pydantic model."
        )
    return read_text(path).strip() or "{}"


def columns_of(task: Task | None) -> Columns:
    """The columns that the task remembers from its last file."""
    if task is None:
        return Columns()
    settings = task.settings
    return Columns(settings.input_columns, settings.label_column, settings.option_columns).for_kind(task.kind)
