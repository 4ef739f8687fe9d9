"""Makes a student: `auto` answers the rows that teach it most, and others, drawn at random, that check it."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from mentee.classifier.classifier import confidence_of, picked
from mentee.classifier.student import Head, Reading, certified_cut, fit_head
from mentee.errors import InputError
from mentee.example import Example, LabelValue
from mentee.kinds import choice_kind_of
from mentee.masking import masked
from mentee.memory import lessons
from mentee.memory.derived import students
from mentee.memory.tasks import in_batches
from mentee.models.base import Vectors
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
# Two rounds more than double the rows, and must add this much agreement.
_WORTH_GOING_ON, _GOOD_ENOUGH = 0.01, 0.99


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
        self._rows: dict[str, Example] = {}
        self._readings: dict[str, Reading] = {}
        self._to_check: list[str] = []
        self._pool: list[str] = []
        self._seconds_reading = 0.0

    async def take_in(self, sample: Sample) -> None:
        """Set some rows aside for the check. No copy of those, and no lesson, is among the others."""
        ids = await asyncio.to_thread(lambda: list(filter(None, map(self._add, sample.rows))))
        taught = await self._engine.store.read(lessons.by_ids, list(self._rows))
        ids = [id for id in ids if id not in taught]
        self._to_check = ids[: min(sample.size_of_check, len(ids) // 4)]
        set_aside = set(self._to_check)
        self._pool = [id for id in dict.fromkeys(ids) if id not in set_aside]

    @property
    def distinct_rows(self) -> int:
        return len({*self._to_check, *self._pool})

    async def share_read_whole(self) -> float:
        """The share of the rows that the encoder can read whole, going by a few."""
        readings = await self._read(self._to_check[:_READ_AT_ONCE])
        return float(np.mean([reading.is_whole for reading in readings] or [False]))

    async def teach(self, limit: int, deadline: float | None) -> Student | None:
        """Teach a student on at most `limit` rows. There is none if `auto` answered no row."""
        store = self._engine.store
        known = await store.lessons(await store.read(lessons.sample_keys, _MAX_LESSONS))
        readings = await self._engine.students.read(self._task, list(known.values())) if known else []
        tables = [self._certain(lesson.label) for lesson in known.values()]
        limit = min(limit, MAX_TAUGHT, len(self._pool))
        random_rows = self._pool[: min(math.ceil(limit / 3), _FIRST_ROUND)]
        asked: list[str] = []
        fits: dict[int, tuple[Head, float]] = {}

        async def fit() -> tuple[Head, float]:
            """The head, and the probability that it gives the answers to the random rows, each left out."""
            ids = self._answered(asked)
            if len(ids) not in fits:
                own = [self._encoding.table(probabilities_of(self.answers[id])) for id in ids]
                both = [*await self._read(ids), *readings], np.stack([*own, *tables])
                head, left_out = await asyncio.to_thread(fit_head, *both, self._encoding.is_binary)
                picks = np.array([self._picks(id) for id in self._answered(random_rows) or ids])
                fits[len(ids)] = head, float(picked(left_out[: len(picks)], picks).prod(axis=1).mean())
            return fits[len(ids)]

        ending: Ending = "time"
        async with until(deadline):
            due = random_rows
            while True:
                asked += due
                # The check keeps pace, so that there is one wherever the work is stopped.
                checks = [id for id in self._to_check if id not in self.answers][: len(due) // 2 + 1]
                mixed = zip_longest(due[::2], due[1::2], checks)
                if stop := await self._ask([id for ids in mixed for id in ids if id]):
                    ending = stop
                    break
                head, _ = await fit() if self._answered(asked) else (None, 0)
                if not head or len(asked) >= limit or _has_stopped_rising([fit[1] for fit in fits.values()]):
                    ending = "rows" if len(asked) >= limit else "agreement"
                    await self._ask(self._to_check)
                    break
                due = await self._least_sure(
                    head, asked, min(math.ceil(len(asked) * _GROWTH), limit - len(asked))
                )
        if not self._answered(asked):
            return None
        head, _ = await fit()
        said = [self.answers[id] for id in self._answered(asked)]
        statements = await store.whole.read(statements_of, self._view)
        model = await self._engine.context.model(self._task)
        info = StudentInfo(
            labels=list(self._task.values),
            always_has_a_tag=all(answer.label != () for answer in said),
            statements=list(map(hash_of, statements)),
            level=_level(said[: len(random_rows)]) if model.has_hidden_states else MAX_LEVEL,
            lessons=len(known),
            taught=len(said),
            ending=ending,
            rows_per_second=len(self._readings) / self._seconds_reading,
        )
        return Student(self._task.version, head, info)

    async def ask_for_check(self, deadline: float | None) -> None:
        async with until(deadline):
            await self._ask(self._to_check)

    async def check(self, student: Student) -> tuple[Student, float | None]:
        """The student with its figures on the rows that were set aside, and its certified cut, if any."""
        ids = self._answered(self._to_check)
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
        about, head = student.info.model_dump(mode="json"), student.head.to_bytes()
        await self._engine.store.save(students.save, self._task, about, head)

    def _add(self, given: Example) -> str | None:
        """Keep a row as the task reads it, and return its id, unless it cannot be answered."""
        with suppress(InputError):
            row = masked(self._task.match_fields(given), self._task.settings.mask)
            if not (row.is_blank or row.options):
                id = row.lesson_id
                self._rows.setdefault(id, Example(row.input, row.label))
                return id
        return None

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

    def _picks(self, id: str) -> list[int]:
        label = self.answers[id].label
        assert label is not None
        return self._encoding.encode(label)

    def _certain(self, label: LabelValue) -> Vectors:
        return np.eye(self._encoding.shape[1], dtype=np.float32)[self._encoding.encode(label)]

    async def _ask(self, ids: Sequence[str]) -> Ending | None:
        """Have `auto` answer those of these rows that it has not. Returns why it cannot go on, if so."""
        due = [id for id in dict.fromkeys(ids) if id not in self.answers]
        await self._read(due)

        def take(answer: Prediction) -> None:
            self._on_answer()
            if answer.label is None:
                self.problem = answer
            else:
                self.answers[str(answer.id)] = answer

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
        confidence = confidence_of(head.tables(await self._read(ids)))
        return [ids[row] for row in np.argsort(confidence, kind="stable")[:size]]


def _has_stopped_rising(agreements: Sequence[float]) -> bool:
    has_levelled_off = len(agreements) > 2 and agreements[-1] - agreements[-3] < _WORTH_GOING_ON
    return has_levelled_off or agreements[-1] >= _GOOD_ENOUGH


def _level(answers: Sequence[Prediction]) -> float:
    """The embedded model is often unsure, and to differ from it then costs little."""
    doubt = 1 - float(np.mean([answer.confidence or 1 for answer in answers]))
    return min(max(round(1 - doubt / 2, 2), MIN_LEVEL), MAX_LEVEL)
