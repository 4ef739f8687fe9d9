"""The experiments, as the ways in which each has the test questions answered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mentee.learner.evaluation.suggestibility import LYING, TRUTH
from mentee.learner.predict import PredictConfig
from mentee.learner.strategies import DEFAULT_K, EP_CRIT, STRATEGIES, Strategy, strategy_named

EXPERIMENTS = ("main", "suggestibility", "vary_k", "train_size", "refl_parts")
STAGES = ("first_answers", "critiques", "distilling")


@dataclass(frozen=True)
class Variant:
    name: str
    strategy: Strategy = EP_CRIT
    k: int = DEFAULT_K
    percent: int = 100
    """Of the training examples."""
    detail: str = ""

    @property
    def method(self) -> PredictConfig:
        return PredictConfig(self.strategy, self.k)

    @property
    def is_suggestion(self) -> bool:
        return self.name in (TRUTH, LYING)

    @property
    def needs(self) -> set[str]:
        """Stages of learning."""
        strategy = self.strategy
        uses = (
            strategy.lessons or strategy.guidance,
            strategy.reasons or strategy.guidance,
            strategy.guidance,
        )
        return {
            stage
            for stage, is_used in zip(STAGES, uses, strict=True)
            if is_used and strategy.model and not self.is_suggestion
        }

    @property
    def suffix(self) -> str:
        """Of its columns in test.csv, as the paper's authors name them."""
        strategy = self.strategy
        if strategy.classifier:
            return f"_{strategy.name}"
        if self.is_suggestion:
            return f"_consistency_{self.name}"
        lessons = f"_fewshot_k{self.k}_rag_{'' if strategy.reasons else 'no_'}reflections"
        guidance = "_summary" if strategy.lessons else "_summary_reflections"
        return (lessons if strategy.lessons else "") + (guidance if strategy.guidance else "") + self.detail


def _plain(strategy: Strategy) -> Variant:
    return Variant(strategy.name, strategy)


def _at_size(strategy: Strategy, percent: int) -> Variant:
    smaller = Variant(f"{strategy.name} {percent}%", strategy, percent=percent, detail=f"_train{percent}")
    return _plain(strategy) if percent == 100 else smaller


def _with_only(part: str) -> Variant:
    strategy = replace(EP_CRIT, reasons=(f"{part}_reason",))
    return Variant(f"EP_CRIT {part}_only", strategy, detail=f"_{part}_only")


# Each experiment's variants, under the headings of its table. Those of the main experiment are shared.
COLUMNS: dict[str, dict[str, Variant]] = {
    "main": {strategy.name: _plain(strategy) for strategy in STRATEGIES},
    "suggestibility": {side: Variant(side) for side in (TRUTH, LYING)},
    "vary_k": {
        f"K={k}": _plain(EP_CRIT) if k == DEFAULT_K else Variant(f"EP_CRIT K={k}", k=k) for k in (1, 3, 5, 10)
    },
    "train_size": {
        f"{name} {percent}%": _at_size(strategy_named(name), percent)
        for name in ("EP_CRIT", "EP+SEM_CRIT")
        for percent in (25, 50, 75, 100)
    },
    "refl_parts": {
        "local_only": _with_only("local"),
        "global_only": _with_only("global"),
        "full": _plain(EP_CRIT),
    },
}
VARIANTS = {variant.name: variant for columns in COLUMNS.values() for variant in columns.values()}


def variants_of(experiment: str, strategies: Sequence[str]) -> list[Variant]:
    if experiment == "main":
        return [VARIANTS[strategy_named(name).name] for name in strategies]
    first_answers = [VARIANTS["zero_shot"]] if experiment == "suggestibility" else []
    return [*first_answers, *COLUMNS[experiment].values()]
