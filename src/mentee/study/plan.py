"""What a run is to do: the experiments, and the choices among them that flags or a preset make."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import PositiveInt

from mentee.errors import InputError
from mentee.evaluation.suggestibility import LYING, TRUTH
from mentee.models.embedders.catalogue import ENGLISH_EMBEDDER
from mentee.models.local import DEFAULT_MODEL
from mentee.models.registry import full_embedder, full_model
from mentee.prediction.options import PredictConfig
from mentee.prediction.prompts import DEFAULT_K, EP_CRIT, PUBLISHED, PromptStyle
from mentee.prediction.strategies import STRATEGIES, strategy_named
from mentee.prediction.strategies.base import Strategy
from mentee.prediction.strategies.published import PromptStrategy
from mentee.study.data.catalogue import DATASETS
from mentee.study.data.split import Split

EXPERIMENTS = ("main", "suggestibility", "vary_k", "train_size", "refl_parts")
_EP_CRIT = PromptStrategy(EP_CRIT)
STAGES = ("first_answers", "critiques", "distilling")

_PRESETS = Path(__file__).with_name("presets")
_Model = Annotated[str, pydantic.AfterValidator(full_model)]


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
        return PredictConfig(self.strategy, self.k, is_test=True)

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
    "main": {strategy.name: _plain(strategy) for strategy in STRATEGIES if not strategy.needs.student},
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
        if any(strategy_named(name).needs.student for name in strategies):
            raise InputError("The study has no unlabelled rows to teach a student on.", "Leave it out.")
        return [VARIANTS[strategy_named(name).name] for name in strategies]
    first_answers = [VARIANTS["zero_shot"]] if experiment == "suggestibility" else []
    return [*first_answers, *COLUMNS[experiment].values()]


class _Strict(pydantic.BaseModel, extra="forbid"):
    pass


class Scope(_Strict):
    """Narrows an experiment to some of the run's models, and to some of its datasets or splits."""

    models: list[_Model] = []
    datasets: list[str] = []


class Plan(_Strict):
    models: list[_Model] = [DEFAULT_MODEL]
    datasets: list[str] = list(DATASETS)
    strategies: list[str] = list(PUBLISHED)
    experiments: list[str] = list(EXPERIMENTS)
    scopes: dict[str, Scope] = {}
    skip: list[str] = []
    users: PositiveInt | None = None
    repeats: PositiveInt = 1

    first_model: _Model | None = None
    critic: _Model | None = None
    distiller: _Model | None = None
    critiques_from: str | None = None
    embedder: Annotated[str, pydantic.AfterValidator(full_embedder)] = ENGLISH_EMBEDDER
    train_limit: PositiveInt | None = None
    limit: PositiveInt | None = None
    seed: int = 0

    @classmethod
    def of(cls, preset: str | None, flags: Mapping[str, Any]) -> "Plan":
        stated = _read_preset(preset) if preset else {}
        given = {name: value for name, value in flags.items() if name in cls.model_fields}
        try:
            plan = cls(
                **stated | {name: value for name, value in given.items() if value not in (None, [], ())}
            )
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"The preset {preset} cannot be used ({'.'.join(map(str, problem['loc']))}: "
                f"{problem['msg']}).",
                "Correct it.",
            ) from None
        if flags.get("models"):
            for scope in plan.scopes.values():
                scope.models = []  # They were the preset's.
        _check_names("experiment", [*plan.experiments, *plan.scopes], EXPERIMENTS)
        _check_names("stage", plan.skip, (*STAGES, "answering"))
        variants_of("main", plan.strategies)
        plan.models = list(dict.fromkeys(plan.models))
        return plan

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the result of one cell. Runs that differ in these are different runs."""
        names = {"first_model", "critic", "distiller", "critiques_from", "embedder", "train_limit", "limit"}
        return self.model_dump(include=names | {"seed"}) | {"first_answers": "first_answers" not in self.skip}

    def work(self, model: str, split: Split) -> tuple[set[str], list[Variant]]:
        """Return the stages of learning, and the variants to answer with."""
        skipped = set(self.skip) - {"first_answers"}  # A lesson can do without one.
        wanted = [
            variant
            for experiment in self.experiments
            if self._covers(experiment, model, split)
            for variant in variants_of(experiment, self.strategies)
        ]
        stages = {stage for variant in wanted for stage in variant.needs} - set(self.skip)
        if "critiques" in skipped:
            stages.discard("distilling")
        if "answering" in skipped:
            return stages, []
        # Our strategies use critiques if there are any, and work without them.
        possible = [variant for variant in wanted if variant.name in OURS or not variant.needs & skipped]
        return stages, list(dict.fromkeys(possible))

    def _covers(self, experiment: str, model: str, split: Split) -> bool:
        scope = self.scopes.get(experiment, Scope())
        has_split = not scope.datasets or split.name in scope.datasets or split.dataset in scope.datasets
        return has_split and (not scope.models or model in scope.models)


def _read_preset(name: str) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"There is no preset '{name}'.", f"Choose {', '.join(shipped)}, or a TOML file.")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Correct it, and save it as UTF-8.") from None


def _check_names(noun: str, given: list[str], known: tuple[str, ...]) -> None:
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"There is no {noun} '{unknown[0]}'.", f"Choose from: {', '.join(known)}.")
