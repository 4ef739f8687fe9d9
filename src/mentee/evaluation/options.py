"""What a caller asks of `evaluate`, declared once for the library and the command line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from mentee.data.examples import FrameColumns
from mentee.errors import InputError
from mentee.models.local.model import LocalModel
from mentee.prediction.engine import Engine
from mentee.prediction.options import ALL, PredictConfig, is_all
from mentee.prediction.predict import applicable
from mentee.prediction.prompts import DEFAULT_K, ZERO_SHOT
from mentee.prediction.strategies.classifying import AUTO, NO_LLM
from mentee.util.arguments import check_keywords

Scorer = Callable[[Any, Any, Any], float | bool]


class EvalOptions(FrameColumns, total=False):
    """The keywords of `Learner.evaluate`, which describes them."""

    strategies: Sequence[str] | None
    k: int
    holdout: float | None
    folds: int | None
    seed: int
    suggestibility: bool
    fresh: bool
    curve: bool
    scorer: Scorer | None
    judge: str | None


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
    """Whether all the strategies are compared which the task has, its probe included."""
    is_default: bool = False
    """Whether none was named."""
    curve: bool = False
    scorer: Scorer | None = None
    judge: str | None = None
    """The name of the task that judges the answers."""

    @classmethod
    def of(cls, **given: Unpack[EvalOptions]) -> "EvalConfig":
        """Check the keywords of `Learner.evaluate`, but for a DataFrame's columns."""
        check_keywords(given, EvalOptions)
        scorer, judge, curve = given.get("scorer"), given.get("judge"), bool(given.get("curve"))
        if scorer is not None and (judge or not callable(scorer)):
            raise InputError(
                "Give either a scorer, which is a function of (input, truth, answer), or a judge."
            )
        # For a curve each strategy is run several times over, so only those that are asked for by name.
        strategies = given.get("strategies") or ([NO_LLM.name] if curve else None)
        names = [strategies] if isinstance(strategies, str) else list(strategies or [ALL])
        return cls(
            PredictConfig.each_of(names, given.get("k", DEFAULT_K)),
            given.get("holdout"),
            given.get("folds"),
            given.get("seed", 0),
            bool(given.get("suggestibility")),
            bool(given.get("fresh")),
            any(map(is_all, names)),
            not strategies,
            curve,
            scorer,
            judge,
        )

    async def for_task(self, engine: Engine) -> "EvalConfig":
        """With the embedded model, which takes hours over the published strategies, those go by name."""
        task = await engine.store.task()
        if not (self.is_default and isinstance(await engine.context.model(task), LocalModel)):
            return self
        quick = PredictConfig.each_of([ZERO_SHOT.name, NO_LLM.name, AUTO.name], self.strategies[0].k)
        return replace(self, strategies=applicable(task, quick), adds_probe=False)
