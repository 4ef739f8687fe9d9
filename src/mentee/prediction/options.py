"""What a caller asks of `predict`, declared once for the library, the command line and the server."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

from mentee.data.examples import FrameColumns
from mentee.errors import InputError
from mentee.prediction.prompts import DEFAULT_K
from mentee.prediction.strategies import STRATEGIES, strategy_named
from mentee.prediction.strategies.base import Strategy
from mentee.prediction.strategies.classifying import AUTO
from mentee.task import Task
from mentee.util.arguments import check_keywords, if_given, probability, whole_number

ALL = "all"
_MAX_K = 1000


def is_all(name: object) -> bool:
    return str(name).strip().casefold() == ALL


class PredictOptions(TypedDict, total=False):
    """The keywords of `Learner.predict`, which describes them."""

    strategy: str | None
    k: int
    min_confidence: float | None
    target_accuracy: float | None
    reasons: bool
    explain: bool


class FrameOptions(PredictOptions, FrameColumns, total=False):
    """The keywords of `Learner.predict_frame`."""


@dataclass(frozen=True)
class PredictConfig:
    """A strategy, the number of lessons that it may show, and when it abstains."""

    strategy: Strategy = AUTO
    k: int = DEFAULT_K
    min_confidence: float | None = None
    target_accuracy: float | None = None
    reasons: bool = False
    explain: bool = False
    is_default: bool = False
    """Whether no strategy was named, so that a student may join `auto` on a big file."""
    is_test: bool = False
    """Whether the answers are only scored. Every row then counts, and none needs marking as unfamiliar."""

    @classmethod
    def of(cls, **given: Unpack[PredictOptions]) -> "PredictConfig":
        """Check the keywords of `Learner.predict`."""
        check_keywords(given, PredictOptions)
        name = given.get("strategy")
        config = cls(
            AUTO if name is None else strategy_named(name),
            whole_number("k, the number of lessons in a prompt,", given.get("k", DEFAULT_K), 0, _MAX_K),
            if_given(probability, "min_confidence", given),
            if_given(probability, "target_accuracy", given),
            bool(given.get("reasons")),
            bool(given.get("explain")),
            is_default=name is None,
        )
        if config.target_accuracy is not None and not config.strategy.needs.classifier:
            raise InputError(
                "Only auto, probe and no_llm know their accuracy.",
                "Use one of them, or a minimum confidence.",
            )
        return config

    @classmethod
    def each_of(cls, strategies: Sequence[str] | None, k: int) -> list["PredictConfig"]:
        """One for each of these strategies. `all`, or None, leaves out the probe and the student."""
        every = [
            strategy.name for strategy in STRATEGIES if not (strategy.needs.probe or strategy.needs.student)
        ]
        given = [strategies] if isinstance(strategies, str) else strategies or [ALL]
        names = [name for one in given for name in (every if is_all(one) else [one])]
        return list(dict.fromkeys(cls.of(strategy=name, k=k) for name in names))

    def under_guide(self, task: Task) -> "PredictConfig":
        """With the guide's `min_confidence`, unless the caller has asked for another."""
        if self.min_confidence is None and task.settings.min_confidence and not self.is_test:
            return replace(self, min_confidence=task.settings.min_confidence)
        return self

    def embeds(self, task: Task, has_lessons: bool) -> bool:
        """Whether inputs are embedded: to find their lessons, or only to tell if they are unfamiliar."""
        is_marked = self.strategy.needs.only_a_prompt and not self.is_test
        return bool(self.lessons_wanted) or (has_lessons and (is_marked or task.out_of_scope is not None))

    @property
    def lessons_wanted(self) -> int:
        """How many lessons to retrieve. The classifier needs the input's vector, which one brings along."""
        needs = self.strategy.needs
        if needs.student and not self.reasons:
            return 0
        if needs.classifier or needs.student:
            return max(self.k, 1)
        return self.k if needs.lessons else 0
