"""The ways of answering some rows, each with its time, cost and accuracy. No paid model is called."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mentee.classifier.fit import FitInfo
from mentee.example import Example
from mentee.learning.estimates import AnswerEstimate, embedded_seconds
from mentee.masking import masked
from mentee.memory.derived import fits
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.models.embedders.local import LocalEmbedder
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import can_answer
from mentee.prediction.strategies.base import Strategy
from mentee.prediction.strategies.classifying import AUTO, NO_LLM
from mentee.prediction.strategies.student import STUDENT
from mentee.prediction.student import Student, why_no_student
from mentee.student.cascade import MIN_SHARE_SLOW, can_make_student, may_use_student
from mentee.student.teaching import MAX_TAUGHT, Sample
from mentee.task import Task
from mentee.usage import Usage, dollars
from mentee.util.durations import duration_text

_DEFAULT = "default"
_ROWS_EMBEDDED, _ROWS_PROBED, _ROWS_PRICED = 32, 4, 1000
# What cannot be timed for free is assumed.
_SECONDS_FOR_A_REPLY, _SECONDS_AROUND_A_ROW = 1.0, 0.001
_SHARE_OF_A_NEW_STUDENT = 2 / 3


@dataclass(frozen=True)
class Way:
    """One way of answering some rows. What cannot be told beforehand is None."""

    strategy: str
    usage: Usage
    seconds: float | None
    accuracy: float | None = None
    remark: str = ""

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"usage": self.usage.to_dict()}

    def __str__(self) -> str:
        seconds = "time unknown" if self.seconds is None else duration_text(self.seconds)
        accuracy = "accuracy unknown" if self.accuracy is None else f"about {self.accuracy:.0%} right"
        cells = f"{self.strategy:<12}{seconds:<14}{dollars(self.usage.cost):<15}{accuracy:<18}{self.remark}"
        return cells.rstrip()


async def ways_of_answering(engine: Engine, config: PredictConfig, sample: Sample) -> list[Way]:
    """The strategy that was asked for comes first. The engine is one for estimates."""
    task = await engine.store.task()
    rows = [masked(task.match_fields(row), task.settings.mask) for row in sample.rows[:_ROWS_PRICED]]
    if all(row.is_blank for row in rows):
        return [Way(config.strategy.name, Usage(), 0.0)]
    about = await engine.store.read(fits.about)
    info = FitInfo(**about) if "tested" in about.get("verdicts", ()) else FitInfo()
    paces = await _Paces.measure(engine, task, [row for row in rows if not row.is_blank])

    async def way_of(strategy: Strategy, accuracy: float | None = None) -> Way:
        estimate = await AnswerEstimate.of(engine, [replace(config, strategy=strategy)], False)
        each = [
            (call.prompter.model, replace(estimate, calls=[call], embedder=None)) for call in estimate.calls
        ]
        times = [paces.of_calls(model, part.total(rows), part.calls[0].is_probe) for model, part in each]
        embedding = paces.embedding if estimate.embedder else 0.0
        seconds = _sum([_scaled(embedding, len(rows)), *times, _SECONDS_AROUND_A_ROW * len(rows)])
        return _times(Way(strategy.name, estimate.total(rows), seconds, accuracy), sample.total / len(rows))

    estimate = info.estimate
    ways = {AUTO.name: await way_of(AUTO, estimate.accuracy if estimate else None)}
    if estimate and info.share_asked:
        ways[AUTO.name] = replace(ways[AUTO.name], remark="before the model's answers add to that")
    if can_answer(task, NO_LLM) and await engine.store.count():
        alone = info.right_alone / estimate.n if estimate and info.right_alone is not None else None
        ways[NO_LLM.name] = await way_of(NO_LLM, alone)
    if not why_no_student(task):
        student = await engine.students.find(task)
        ways[STUDENT.name] = _alone(student, _scaled(paces.student, sample.total))
        is_slow = max(info.share_probed, info.share_asked) >= MIN_SHARE_SLOW
        if is_slow and may_use_student(config, sample.total) and await can_make_student(engine, task):
            ways = {_DEFAULT: _cascade(ways[AUTO.name], ways[STUDENT.name], student, task, sample)} | ways
    asked = ways.pop(config.strategy.name, None) or await way_of(config.strategy)
    return [asked, *ways.values()]


@dataclass(frozen=True)
class _Paces:
    """Seconds for one row. Nothing is downloaded to find them out."""

    embedding: float | None
    student: float | None
    probed: Usage | None
    """What reading a few rows took, as if one at a time."""
    concurrency: Callable[[Model], int]

    @classmethod
    async def measure(cls, engine: Engine, task: Task, rows: Sequence[Example]) -> "_Paces":
        caller, embedder = engine.context.caller, await engine.context.embedder(task)
        few = rows[:_ROWS_EMBEDDED]
        embedding = student = probed = None
        if isinstance(embedder, LocalEmbedder) and embedder.is_downloaded:
            await caller.start(embedder)
            texts = [task.text_to_embed(row.input, row.options) for row in few]
            embedding = await _timed(Run(caller).embed(embedder, texts)) / len(few)
        elif embedder.is_remote:
            embedding = _SECONDS_FOR_A_REPLY / embedder.batch_size
        if engine.students.encoder.is_downloaded and not why_no_student(task):
            await engine.students.start()
            student = await _timed(engine.students.read(task, few)) / len(few)
        if (reader := await engine.state_reader(task)) and reader.model.is_downloaded:
            seconds, usage = await reader.rehearse(rows[:_ROWS_PROBED])
            probed = replace(usage, calls=len(rows[:_ROWS_PROBED]), seconds=seconds)
        return cls(embedding, student, probed, caller.concurrency)

    def of_calls(self, model: Model, usage: Usage, is_probe: bool) -> float | None:
        if not usage.calls:
            return 0.0
        if not (model.is_serial or model.has_hidden_states):
            rate = min(
                self.concurrency(model) / _SECONDS_FOR_A_REPLY, (model.requests_per_minute or 1e9) / 60
            )
            return usage.calls / rate
        if self.probed is None or not model.has_hidden_states:
            return None
        if is_probe:
            return usage.calls * self.probed.seconds / self.probed.calls
        return embedded_seconds(usage, self.probed, concurrency=1)


def _alone(student: Student | None, seconds: float | None) -> Way:
    if student is None:
        return Way(STUDENT.name, Usage(), seconds, remark="once a student is made")
    info = student.info
    remark = f"agrees with auto on {info.agreed / info.checked:.0%}" if info.checked else ""
    return Way(STUDENT.name, Usage(), seconds, info.right / info.labelled if info.labelled else None, remark)


def _cascade(auto: Way, alone: Way, student: Student | None, task: Task, sample: Sample) -> Way:
    """The rows that teach and check a student go to `auto`, and so do those that it is unsure of."""
    if student and student.version.revision == task.revision:
        sampled, share = sample.size_of_check, student.info.share
    else:
        sampled = sample.size_of_check + min(sample.total // 4, MAX_TAUGHT) // 2
        share = _SHARE_OF_A_NEW_STUDENT
    part = _times(auto, 1 - share * (1 - sampled / sample.total))
    remark = f"auto, if a student takes {share:.0%} of the rows"
    return Way(_DEFAULT, part.usage, _sum([part.seconds, alone.seconds or 0]), auto.accuracy, remark)


def _times(way: Way, factor: float) -> Way:
    counts = {
        name: round(value * factor) for name, value in way.usage.to_dict().items() if type(value) is int
    }
    usage = Usage(**counts, cost=_scaled(way.usage.cost, factor))
    return replace(way, usage=usage, seconds=_scaled(way.seconds, factor))


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def _sum(values: Sequence[float | None]) -> float | None:
    return None if None in values else sum(filter(None, values))


async def _timed(work: Awaitable[object]) -> float:
    began = time.monotonic()
    await work
    return time.monotonic() - began
