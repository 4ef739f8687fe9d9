"""The experiments, as the ways in which each has the test questions answered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mentee.learner.evaluation.suggestibility import LYING, TRUTH
from mentee.learner.predict_options import PredictConfig
from mentee.learner.prompts import DEFAULT_K, EP_CRIT, PromptStyle
from mentee.learner.strategies import STRATEGIES, PromptStrategy, Strategy, strategy_named

EXPERIMENTS = ("main", "suggestibility", "vary_k", "train_size", "refl_parts")
_EP_CRIT = PromptStrategy(EP_CRIT)
STAGES = ("first_answers", "critiques", "distilling")


@dataclass(frozen=True)
class Variant:
    name: str
    strategy: Strategy = _EP_CRIT
    k: int = DEFAULT_K
    percent: int = 100
    """Of the training examples."""
    detail: str = ""

    @property
    def config(self) -> PredictConfig:
        return PredictConfig(self.strategy, self.k)

    @property
    def is_suggestion(self) -> bool:
        return self.name in (TRUTH, LYING)

    @property
    def style(self) -> PromptStyle | None:
        """What its prompts hold, if they all hold the same."""
        return self.strategy.style if isinstance(self.strategy, PromptStrategy) else None

    @property
    def needs(self) -> set[str]:
        """The stages of learning that it draws on."""
        needs = self.strategy.needs
        if self.is_suggestion or not needs.model:
            return set()
        uses = (needs.lessons or needs.guidance, needs.critiques, needs.guidance)
        return {stage for stage, is_used in zip(STAGES, uses, strict=True) if is_used}

    @property
    def suffix(self) -> str:
        """The end of its columns' names in test.csv, as the paper's authors name them."""
        style = self.style
        if style is None:
            return f"_{self.strategy.name}"
        if self.is_suggestion:
            return f"_consistency_{self.name}"
        suffix = ""
        if style.lessons:
            suffix += f"_fewshot_k{self.k}_rag_{'' if style.reasons else 'no_'}reflections"
        if style.guidance:
            suffix += "_summary" if style.lessons else "_summary_reflections"
        return suffix + self.detail


def _plain(strategy: Strategy) -> Variant:
    return Variant(strategy.name, strategy)


def _at_size(strategy: Strategy, percent: int) -> Variant:
    smaller = Variant(f"{strategy.name} {percent}%", strategy, percent=percent, detail=f"_train{percent}")
    return _plain(strategy) if percent == 100 else smaller


def _with_only(part: str) -> Variant:
    strategy = PromptStrategy(replace(EP_CRIT, reasons=(f"{part}_reason",)))
    return Variant(f"EP_CRIT {part}_only", strategy, detail=f"_{part}_only")


# Each experiment's variants, under the headings of its table. Those of the main experiment are shared.
COLUMNS: dict[str, dict[str, Variant]] = {
    "main": {strategy.name: _plain(strategy) for strategy in STRATEGIES},
    "suggestibility": {side: Variant(side) for side in (TRUTH, LYING)},
    "vary_k": {
        f"K={k}": _plain(_EP_CRIT) if k == DEFAULT_K else Variant(f"EP_CRIT K={k}", k=k)
        for k in (1, 3, 5, 10)
    },
    "train_size": {
        f"{name} {percent}%": _at_size(strategy_named(name), percent)
        for name in ("EP_CRIT", "EP+SEM_CRIT")
        for percent in (25, 50, 75, 100)
    },
    "refl_parts": {
        "local_only": _with_only("local"),
        "global_only": _with_only("global"),
        "full": _plain(_EP_CRIT),
    },
}
VARIANTS = {variant.name: variant for columns in COLUMNS.values() for variant in columns.values()}
OURS = [strategy.name for strategy in STRATEGIES if strategy.needs.classifier]
"""The strategies that are not in the paper."""


def variants_of(experiment: str, strategies: Sequence[str]) -> list[Variant]:
    if experiment == "main":
        return [VARIANTS[strategy_named(name).name] for name in strategies]
    first_answers = [VARIANTS["zero_shot"]] if experiment == "suggestibility" else []
    return [*first_answers, *COLUMNS[experiment].values()]
