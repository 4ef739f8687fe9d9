"""One model on one split: what is to be done, and with which models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mentee.example import Example
from mentee.kinds import infer_kind
from mentee.learning.critique import Critic
from mentee.memory import tasks
from mentee.memory.records import Lesson
from mentee.memory.teaching import label_in
from mentee.models.base import Model
from mentee.models.templates import Templates
from mentee.prediction.prompts import Prompter
from mentee.session import ModelPool
from mentee.study.data.split import Split, sample
from mentee.study.plan import STAGES, VARIANTS, Plan, Variant
from mentee.study.results import Cell
from mentee.task import Task, TaskSettings


class Models(NamedTuple):
    answerer: Model
    first: Model
    critic: Model
    distiller: Model

    @classmethod
    async def of(cls, pool: ModelPool, plan: Plan, spec: str) -> "Models":
        critic = plan.critic or spec
        specs = (spec, plan.first_model or spec, critic, plan.distiller or critic)
        return cls(*[await pool.model(role_spec) for role_spec in specs])

    @property
    def is_serial(self) -> bool:
        return any(model.is_serial for model in self)


@dataclass(frozen=True)
class Job:
    plan: Plan
    model: str
    models: Models
    split: Split
    repeat: int
    stages: set[str]
    variants: Sequence[Variant]
    place: Path
    """Where its result and its exports go, within those of the run."""
    borrowed: Path | None = None
    """An earlier run's exports, with the first answers and critiques to use."""
    earlier: Cell | None = None

    @property
    def seed(self) -> int:
        return self.plan.seed + self.repeat - 1

    @property
    def uses_models(self) -> bool:
        needs = (variant.strategy.needs for variant in self.variants)
        return bool(self.stages) or any(need.model or need.probe for need in needs)

    @cached_property
    def task(self) -> Task:
        train = self.split.train
        task = Task(self.place.as_posix(), infer_kind(train).name, self.split.instruction)
        labels = (example.label for example in train if example.label is not None)
        return replace(tasks.with_labels(task, labels), settings=TaskSettings(embedder=self.plan.embedder))

    @cached_property
    def lessons(self) -> list[Lesson]:
        """The training examples as lessons, with their labels only."""
        return [self._lesson(example) for example in self.split.train]

    @property
    def texts_to_embed(self) -> list[str]:
        examples = (*self.split.train, *self.split.test)
        return [self.task.text_to_embed(example.input, example.options) for example in examples]

    def subset(self, percent: int) -> set[str]:
        """Return the ids of a share of the lessons. Each subset lies inside the next."""
        size = max(round(len(self.split.train) * percent / 100), 1)
        return {example.lesson_id for example in sample(self.split.train, size, self.seed)}

    def critic(self, templates: Templates, answerer: Model) -> Critic:
        prompters = (Prompter(templates, self.task, model) for model in (answerer, self.models.critic))
        return Critic(*prompters)

    def after(self, cell: Cell | None) -> "Job | None":
        """Return what is left to do after an earlier result. Its finished parts come from the journal."""
        if cell is None:
            return self
        learned = {stage for stage, tally in cell.learning.items() if tally.is_complete}
        answered = {name for name, tally in cell.answers.items() if tally.is_complete}
        if self.stages <= learned and {variant.name for variant in self.variants} <= answered:
            return None
        variants = [
            variant for variant in VARIANTS.values() if variant in self.variants or variant.name in answered
        ]
        return replace(
            self, stages=self.stages | learned.intersection(STAGES), variants=variants, earlier=cell
        )

    def unpaid(self, has_journal: bool) -> "Job":
        """Return the part of the job that needs new calls."""
        if not (self.earlier and has_journal):
            return self
        tallies = self.earlier.learning | self.earlier.answers
        done = {name for name, tally in tallies.items() if tally.is_complete}
        variants = [variant for variant in self.variants if variant.name not in done]
        return replace(self, stages=self.stages - done, variants=variants)

    def _lesson(self, example: Example) -> Lesson:
        options = tuple(example.options or ()) or None
        label = label_in(self.task, example)
        return Lesson(example.lesson_id, example.input, label, options, note=example.note, user_id=example.id)
