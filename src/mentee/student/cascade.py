"""`auto` on a big file: a student answers the rows that it is certified on, and the rest go on as usual."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from mentee.errors import ModelError, StoreError
from mentee.messages import Fix, Message, notify
from mentee.models.calls.run import Run
from mentee.models.embedders.local import LocalEmbedder
from mentee.prediction.call_usage import answer_usage
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import prepare
from mentee.prediction.prediction import Prediction
from mentee.prediction.strategies.base import USE_AUTO, Prepared
from mentee.prediction.strategies.classifying import AUTO
from mentee.prediction.strategies.student import StudentStrategy, Studied
from mentee.prediction.student import Student, why_no_student
from mentee.retrieval.retriever import Retrieved
from mentee.student.teaching import MAX_TAUGHT, Sample, Teaching
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.text import counted

log = logging.getLogger(__name__)

BIG_FILE = 2000
"""With fewer rows, teaching and checking would take too many of them."""

UNASKED = Message("Answered without the model, because the time or the cap ran out.")

MIN_SHARE_SLOW = 0.05
"""If a model gets less of the rows than this, a student has nothing to save."""

_ROWS_TO_JUDGE_BY = 128
_FEWEST_TO_BEAT_THE_CLASSIFIER, _FEWEST_TO_TEACH_AND_CHECK = 300, 450


@dataclass(frozen=True, eq=False)
class Cascade(StudentStrategy):
    """The student above its cut, and `auto` below it or wherever a person has had a say."""

    student: Student
    cut: float
    known: Mapping[str, Prediction]
    """What `auto` said of the rows that taught or checked the student."""
    min_confidence: float
    keeps_unsure: bool = False
    """Whether an unsure row gets the student's answer for now, marked as `UNASKED`."""

    name = AUTO.name
    needs = replace(AUTO.needs, student=True)

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        await AUTO.warm_up(engine, run, task)

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        has_forgotten = retrieved.view.task.version.start != self.student.version.start
        studied = [] if has_forgotten else await self.study(engine, run, retrieved, self.student)
        rows = list(map(self._kept, studied)) or [None] * len(retrieved.examples)
        return await self.pass_on(AUTO, engine, run, retrieved, rows, k)

    def _kept(self, row: Studied) -> Studied | None:
        known = self.known.get(row.example.lesson_id) if row.task.version == self.student.version else None
        if known and (known.confidence or 0) >= self.min_confidence:
            return replace(row, said=known, familiarity=1.0)  # It is marked already, if it is unfamiliar.
        if row.has_rules or not all(map(self.student.knows, row.statements)):
            return None
        if row.is_beyond_it or row.familiarity < 1 or not row.is_whole:
            return None
        if (row.said.confidence or 0) >= max(self.cut, self.min_confidence):
            return row
        return replace(row, notices=(UNASKED,)) if self.keeps_unsure else None


def may_use_student(config: PredictConfig, total: int | None) -> bool:
    """Whether this is a big file with no strategy named, and nothing is asked that a student cannot give."""
    is_plain = not (config.reasons or config.explain or config.target_accuracy)
    return config.is_default and is_plain and total is not None and total >= BIG_FILE


async def can_make_student(engine: Engine, task: Task) -> bool:
    """Whether one may be made without being asked for. Rules need the model for every row anyway."""
    has_rules = (await engine.retriever.view()).pinned_rules
    if why_no_student(task) or engine.context.caller.batches.submits or has_rules:
        return False
    # Who has chosen an embedder elsewhere has not asked for an encoder to be downloaded.
    is_local = isinstance(await engine.context.embedder(task), LocalEmbedder)
    return is_local or await engine.students.find(task) is not None


async def cascade_for(
    engine: Engine,
    config: PredictConfig,
    sample: Sample,
    deadline: float | None,
    on_answer: Callable[[], None],
) -> Cascade | None:
    """Certify the task's student on these rows, after making one if it has none that is good enough."""
    view = await engine.retriever.view()
    task = view.task
    if not await can_make_student(engine, task):
        return None
    share_slow, calls_covered = await _load_on_the_model(engine, task, sample)
    if share_slow < MIN_SHARE_SLOW or not await _starts(engine):
        return None
    teaching = Teaching(engine, view, config, on_answer)
    await teaching.take_in(sample)
    if not await teaching.reads_most(lambda reading: reading.is_whole):
        return None
    stored, limit = await engine.students.find(task), min(sample.total // 4, MAX_TAUGHT)
    student = stored = stored if stored and stored.version.revision == task.revision else None
    if deadline is not None and calls_covered < share_slow * _FEWEST_TO_TEACH_AND_CHECK:
        log.info("The cap is too low to teach or check a student, so it is kept for the least sure rows.")
    elif stored and (stored.info.taught >= limit or stored.info.ending == "agreement"):
        await teaching.ask_for_check(deadline)
    else:
        rows = counted(sample.total, "row")
        log.info("Teaching a student on a sample of the %s, to spare the model most of the others.", rows)
        new = await teaching.teach(limit, deadline)
        if new and not (stored and stored.info.taught > new.info.taught):  # It may have been cut short.
            student = new
    if student is None:
        return None
    is_new = student is not stored
    student, cut = await teaching.check(student)
    if is_new:
        await _save(teaching, student)
    if teaching.answers:
        _announce(student, cut)
    min_confidence = config.under_guide(task).min_confidence or 0
    keeps_unsure = deadline is not None and student.info.taught >= _FEWEST_TO_BEAT_THE_CLASSIFIER
    return Cascade(student, math.inf if cut is None else cut, teaching.answers, min_confidence, keeps_unsure)


async def _load_on_the_model(engine: Engine, task: Task, sample: Sample) -> tuple[float, float]:
    """The share of these rows that `auto` gives to a model, and how many of its answers the caps cover."""
    run = Run(engine.context.caller)
    await AUTO.warm_up(engine, run, task)
    rows = await prepare(engine, run, sample.rows[:_ROWS_TO_JUDGE_BY], PredictConfig())
    slow = [(row.prompter, row) for row in rows if isinstance(row, Prepared) and row.prompter]
    each = next((answer_usage(prompter, row.example, row.lessons) for prompter, row in slow), Usage())
    return len(slow) / len(rows), run.caller.budget.covers(each)


async def _starts(engine: Engine) -> bool:
    """Whether the student's encoder can be loaded."""
    try:
        await engine.students.start()
    except ModelError as error:
        notify(f"Going on without a student: {error.cause}", error.fix)
        return False
    return True


async def _save(teaching: Teaching, student: Student) -> None:
    try:
        await teaching.save(student)
    except StoreError as error:  # A full disk should still predict.
        notify(f"The student could not be stored: {error.cause}", error.fix)


def _announce(student: Student, cut: float | None) -> None:
    info = student.info
    tested = f"an exact test on {counted(info.checked, 'row')}"
    if cut is None:
        cause = f"No row is left to the student: {tested} did not show {info.level:.0%} agreement with auto."
        notify(cause, level=logging.INFO)
        return
    notify(
        f"A student takes over where it is at least {cut:.0%} sure, as it is of about {info.share:.0%} of "
        f"the rows. By {tested}, it agrees with auto on {info.level:.0%} of those or more.",
        Fix("{} goes without it.", USE_AUTO),
        level=logging.INFO,
    )
