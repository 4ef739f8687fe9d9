"""Makes a student: `auto` answers the rows that teach it most, and others, drawn at random, that check it."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest

import numpy as np

from mentee.classifier.classifier import confidence_of, is_right
from mentee.classifier.student import Head, Reading, certified_cut, fit_head
from mentee.errors import InputError
from mentee.example import Example, LabelValue
from mentee.kinds import choice_kind_of
from mentee.masking import masked
from mentee.memory import lessons
from mentee.memory.derived import students
from mentee.memory.tasks import in_batches
from mentee.models.base import Vectors
from mentee.models.errors import Failure
from mentee.prediction.coverage import statements_of
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.prediction import Prediction, probabilities_of
from mentee.prediction.stream import PredictionStream
from mentee.prediction.student import Ending, Student, StudentInfo, hash_of
from mentee.retrieval.retriever import TaskView
from mentee.student.asking import ask, until

MAX_SAMPLED, MAX_TAUGHT, MAX_CHECKED = 8000, 3000, 1000
MAX_LEVEL, MIN_LEVEL = 0.95, 0.85

_MAX_LESSONS = 1000
_FIRST_ROUND, _GROWTH = 300, 0.5
_CANDIDATES_FOR_A_ROW = 5
_READ_AT_ONCE = 128
# Two rounds more than double the rows, and must add this much overlap.
_WORTH_GOING_ON, _GOOD_ENOUGH = 0.01, 0.99
# With fewer rows drawn at random, a point of agreement is less than one row.
_FEWEST_TO_STOP_BY = 100


@dataclass(frozen=True)
class Sample:
    """Some of the rows, drawn at random and in random order. The same rows always give the same sample."""

    rows: Sequence[Example]
    total: int

    @classmethod
    def of(cls, rows: Iterable[Example]) -> "Sample":
        chance, total = random.Random(0), 0
        kept: list[Example] = []
        for total, row in enumerate(rows, 1):
            if total <= MAX_SAMPLED:
                kept.append(row)
            elif (place := chance.randrange(total)) < MAX_SAMPLED:
                kept[place] = row
        chance.shuffle(kept)
        return cls(kept, total)

    @property
    def size_of_check(self) -> int:
        return min(self.total // 4, 400 + self.total // 50, MAX_CHECKED)


@dataclass(frozen=True)
class _Round:
    """A head, and how it does on the rows that were drawn at random, each left out."""

    head: Head
    size: int
    agreement: float
    overlap: float
    """How much of its probability it shares with `auto`. That rises with agreement, but with less noise."""


class Teaching:
    """One student's making, or its check, on one sample and one revision of a task.

    Attributes:
        answers: What `auto` has said, by the id that each row would have as a lesson.
        problem: The answer to the last row that `auto` failed on, if any.
    """

    def __init__(
        self, engine: Engine, view: TaskView, config: PredictConfig, on_answer: Callable[[], None]
    ) -> None:
        self._engine, self._view, self._task, self._on_answer = engine, view, view.task, on_answer
        self._config = replace(config, min_confidence=0)
        self._encoding = choice_kind_of(view.task).encoding(view.task, None)
        self.answers: dict[str, Prediction] = {}
        self.problem: Prediction | None = None
        self._unanswerable: set[str] = set()
        self._rows: dict[str, Example] = {}
        self._readings: dict[str, Reading] = {}
        self._lessons: list[tuple[Reading, Vectors]] = []
        self._to_check: list[str] = []
        self._pool: list[str] = []
        self._seconds_reading = 0.0

    async def take_in(self, sample: Sample) -> None:
        """Set some rows aside for the check. A row counts once however often it comes, and no lesson does."""
        await asyncio.to_thread(self._add, sample.rows)
        taught = await self._engine.store.read(lessons.by_ids, list(self._rows))
        ids = [id for id in self._rows if id not in taught]
        size = min(sample.size_of_check, len(ids) // 4)
        self._to_check, self._pool = ids[:size], ids[size:]

    @property
    def distinct_rows(self) -> int:
        return len(self._to_check) + len(self._pool)

    async def reads_most(self, is_read: Callable[[Reading], bool]) -> bool:
        """Whether the encoder reads at least half of the rows in this way, going by a few."""
        readings = await self._read([*self._to_check, *self._pool][:_READ_AT_ONCE])
        return 2 * sum(map(is_read, readings)) >= max(len(readings), 1)

    async def teach(self, limit: int, deadline: float | None) -> Student | None:
        """Teach a student on at most `limit` rows. There is none if `auto` answered no row."""
        store = self._engine.store
        known = list((await store.lessons(await store.read(lessons.sample_keys, _MAX_LESSONS))).values())
        readings = await self._engine.students.read(self._task, known)
        self._lessons = [
            (one, self._certain(lesson.label)) for one, lesson in zip(readings, known, strict=True)
        ]
        limit = min(limit, MAX_TAUGHT, len(self._pool))
        random_rows = self._pool[: min(math.ceil(limit / 3), _FIRST_ROUND)]
        asked, rounds = list(random_rows), list[_Round]()
        ending: Ending = "time"
        async with until(deadline):
            ending = await self._in_rounds(asked, rounds, limit)
            if ending in ("rows", "agreement"):
                await self._ask(self._to_check)
        if not self._answered(asked):
            return None
        if not rounds or rounds[-1].size < len(self._answered(asked)):
            rounds.append(await self._fit(asked, len(random_rows)))
        said = [self.answers[id] for id in self._answered(asked)]
        statements = await store.whole.read(statements_of, self._view)
        info = StudentInfo(
            labels=list(self._task.values),
            always_has_a_tag=all(answer.label != () for answer in said),
            statements=list(map(hash_of, statements)),
            level=_level(said[: len(random_rows)]),
            lessons=len(known),
            taught=len(said),
            ending=ending,
            rows_per_second=len(self._readings) / self._seconds_reading,
        )
        return Student(self._task.version, rounds[-1].head, info)

    async def ask_for_check(self, deadline: float | None) -> None:
        async with until(deadline):
            await self._ask(self._to_check)

    async def check(self, student: Student) -> tuple[Student, float | None]:
        """The student with its figures on the rows that were set aside, and its certified cut, if any."""
        if not (await self._engine.context.model(self._task)).has_hidden_states:
            student = replace(student, info=student.info.model_copy(update={"level": MAX_LEVEL}))
        # Past a cap or an outage only the easy rows are answered, which are no random sample.
        drawn = (id for id in self._to_check if id not in self._unanswerable)
        ids = list(takewhile(lambda id: id in self.answers, drawn))
        if not ids:
            return student, None
        readings = await self._read(ids)
        own, said = student.answers(self._task, readings), [self.answers[id].label for id in ids]
        is_whole = np.array([reading.is_whole for reading in readings])
        confidence = np.array([answer.confidence for answer in own])[is_whole]
        agrees = np.array([answer.label == label for answer, label in zip(own, said, strict=True)])
        cut = certified_cut(confidence, agrees[is_whole], student.info.level)
        truths = {row: truth for row, id in enumerate(ids) if (truth := self._truth(id)) is not None}
        figures = {
            "checked": len(ids),
            "agreed": int(agrees.sum()),
            "labelled": len(truths),
            "right": sum(own[row].label == truth for row, truth in truths.items()),
            "teacher_right": sum(said[row] == truth for row, truth in truths.items()),
            "share": 0.0 if cut is None else float((confidence >= cut).sum() / len(ids)),
        }
        return replace(student, info=student.info.model_copy(update=figures)), cut

    async def save(self, student: Student) -> None:
        if self._engine.students.can_be_stored:
            about, head = student.info.model_dump(mode="json"), student.head.to_bytes()
            await self._engine.store.save(students.save, self._task, about, head)

    async def _in_rounds(self, asked: list[str], rounds: list[_Round], limit: int) -> Ending:
        """Add to `asked`, which begins with random rows, and to `rounds`. Both outlast a timeout."""
        due, drawn = list(asked), len(asked)
        while due:
            # The check keeps pace, so that there is one wherever the work is stopped.
            checks = [id for id in self._to_check if id not in self.answers][: len(due) // 2 + 1]
            mixed = zip_longest(due[::2], due[1::2], checks)
            if stop := await self._ask([id for ids in mixed for id in ids if id]):
                return stop
            if not self._answered(asked):
                return "failures"
            rounds.append(await self._fit(asked, drawn))
            if drawn >= _FEWEST_TO_STOP_BY and _has_stopped_rising(rounds):
                return "agreement"
            size = min(math.ceil(len(asked) * _GROWTH), limit - len(asked))
            due = await self._least_sure(rounds[-1].head, asked, size) if size else []
            asked += due
        return "rows"

    async def _fit(self, asked: Sequence[str], drawn: int) -> _Round:
        ids = self._answered(asked)
        said = [self._encoding.table(probabilities_of(self.answers[id])) for id in ids]
        readings, tables = zip(*zip(await self._read(ids), said, strict=True), *self._lessons, strict=True)
        head, left_out = await asyncio.to_thread(
            fit_head, readings, np.stack(tables), self._encoding.is_binary
        )
        size = len(self._answered(asked[:drawn])) or len(ids)
        own, theirs = left_out[:size], np.stack(said[:size])
        agreement = float(is_right(own, theirs.argmax(axis=2)).mean())
        return _Round(
            head, len(ids), agreement, float(np.minimum(own, theirs).sum(axis=2).prod(axis=1).mean())
        )

    def _add(self, rows: Iterable[Example]) -> None:
        """Keep the rows that can be answered, as the task reads them."""
        for given in rows:
            with suppress(InputError):
                row = masked(self._task.match_fields(given), self._task.settings.mask)
                if not (row.is_blank or row.options):
                    self._rows.setdefault(row.lesson_id, Example(row.input, row.label))

    def _truth(self, id: str) -> LabelValue | None:
        """The label that a row came with. It is only ever used to score."""
        row = self._rows[id]
        with suppress(InputError):
            (row,) = (
                choice_kind_of(self._task).normalise(self._task, [row]) if row.label is not None else [row]
            )
        return None if row.label is None else self._task.spelt(row.label)

    def _answered(self, ids: Sequence[str]) -> list[str]:
        return [id for id in ids if id in self.answers]

    def _certain(self, label: LabelValue) -> Vectors:
        return np.eye(self._encoding.shape[1], dtype=np.float32)[self._encoding.encode(label)]

    async def _ask(self, ids: Sequence[str]) -> Ending | None:
        """Have `auto` answer those of these rows that it has not. Returns why it cannot go on, if so."""
        due = [id for id in dict.fromkeys(ids) if id not in self.answers]
        await self._read(due)

        def take(answer: Prediction) -> None:
            self._on_answer()
            if answer.label is not None:
                self.answers[str(answer.id)] = answer
                return
            self.problem = answer
            if answer.failure in (None, Failure.REJECTED, Failure.UNUSABLE):
                self._unanswerable.add(str(answer.id))

        stream = PredictionStream(self._engine, self._config, len(due), warns_of_cap=False)
        rows = (Example(self._rows[id].input, id=id) for id in due)
        if due and await ask(stream, "Teaching a student", rows, take):
            return "cap"
        return "failures" if len(self._answered(due)) < len(due) / 2 else None

    async def _read(self, ids: Sequence[str]) -> list[Reading]:
        await self._engine.students.start()
        for batch in in_batches([id for id in ids if id not in self._readings], _READ_AT_ONCE):
            began = time.monotonic()
            readings = await self._engine.students.read(self._task, [self._rows[id] for id in batch])
            self._seconds_reading += time.monotonic() - began
            self._readings |= zip(batch, readings, strict=True)
        return [self._readings[id] for id in ids]

    async def _least_sure(self, head: Head, asked: Sequence[str], size: int) -> list[str]:
        """The rows that the head knows least about, which `auto` would get in the end anyway."""
        done = set(asked)
        ids = [id for id in self._pool[: len(asked) + size * _CANDIDATES_FOR_A_ROW] if id not in done]
        readings = await self._read(ids)
        # A row that it cannot read teaches it nothing, however unsure it is.
        confidence = confidence_of(head.tables(readings)) + [not one.is_legible for one in readings]
        return [ids[row] for row in np.argsort(confidence, kind="stable")[:size]]


def _has_stopped_rising(rounds: Sequence[_Round]) -> bool:
    has_levelled_off = len(rounds) > 2 and rounds[-1].overlap - rounds[-3].overlap < _WORTH_GOING_ON
    return has_levelled_off or rounds[-1].agreement >= _GOOD_ENOUGH


def _level(answers: Sequence[Prediction]) -> float:
    """The embedded model is often unsure, and to differ from it then costs little."""
    doubt = 1 - float(np.mean([answer.confidence or 1 for answer in answers]))
    return min(max(round(1 - doubt / 2, 2), MIN_LEVEL), MAX_LEVEL)
