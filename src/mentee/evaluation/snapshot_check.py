"""Makes a snapshot only if it answers test rows no worse than the latest one does."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from mentee.errors import InputError, ModelError
from mentee.evaluation.metrics import Outcome
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.results import Evaluation
from mentee.evaluation.run import evaluate_rows
from mentee.example import Example, Input, LabelValue
from mentee.kinds import KINDS, kind_of
from mentee.kinds.tags import Tags
from mentee.learning.ingest import usable_examples
from mentee.memory.db.temporary import TemporaryDatabase
from mentee.memory.snapshots import store
from mentee.memory.snapshots.editor import index_snapshot
from mentee.memory.snapshots.store import Snapshot
from mentee.memory.transfer.copying import copy_task
from mentee.messages import notify
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.strategies.classifying import AUTO
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.statistics import Interval, paired_gain
from mentee.util.text import counted

_CHECKS = 3


@dataclass(frozen=True)
class ChangedAnswer:
    """A test row that only one of two snapshots answers rightly.

    Attributes:
        id: Your id for the row, or else its number.
        input: Its input.
        truth: Its right label.
        before: The latest snapshot's answer.
        after: The new one's.
    """

    id: str | int | None
    input: Input
    truth: LabelValue
    before: LabelValue | None
    after: LabelValue | None


@dataclass(frozen=True)
class Check:
    """The task beside its latest snapshot, on the same test rows.

    Attributes:
        strategy: How both answered.
        n: The number of rows.
        metric: What decides: accuracy, or kappa for a scale, or micro-F1 for tags. It is accuracy
            too if that figure is undefined, or would pass over a row with no answer.
        after: That figure for the task as it is.
        against: The latest snapshot's name, or None if there was none.
        before: That figure for the latest snapshot.
        interval: The 95% interval of the paired gain in accuracy.
        fixed: The rows that are right now, and were wrong.
        broken: The rows that were right, and are wrong now.
    """

    strategy: str
    n: int
    metric: str
    after: float
    against: str | None = None
    before: float | None = None
    interval: Interval | None = None
    fixed: tuple[ChangedAnswer, ...] = ()
    broken: tuple[ChangedAnswer, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether the task is no worse. With nothing to compare it with, it passes."""
        return self.before is None or self.after >= self.before

    def __str__(self) -> str:
        heading = f"The {self.metric} of {self.strategy} on {counted(self.n, 'row')} is {self.after:.3f}"
        if self.before is None:
            return f"{heading}. There is no earlier snapshot to compare it with."
        return (
            f"{heading}, against {self.before:.3f} for '{self.against}': "
            f"{len(self.fixed):,} fixed, {len(self.broken):,} broken."
        )


@dataclass(frozen=True)
class SnapshotReport:
    """What `Learner.snapshot` did.

    Attributes:
        snapshot: The new snapshot, or None if it failed its check and was not made.
        check: How it did on the test rows, if there were any.
    """

    snapshot: Snapshot | None
    check: Check | None = None

    def to_dict(self) -> dict[str, Any]:
        """The report as `mentee memory snapshot --json` prints it."""
        return {"is_made": self.snapshot is not None} | asdict(self)


async def make_snapshot(
    engine: Engine, name: str, check: Iterable[Example] | None, config: PredictConfig
) -> SnapshotReport:
    """Make a snapshot. With examples to `check` on, only if it does no worse on them than the latest."""
    await engine.store.read(store.check_new_name, name)
    examples = None if check is None else usable_examples(check)[0]
    await _fit(engine)
    if examples is None:
        return SnapshotReport(await asyncio.to_thread(engine.memory.snapshots.create, name))
    for _ in range(_CHECKS):
        if report := await _publish_if_no_worse(engine.context, name, examples, config):
            return report
    raise InputError(
        "The snapshot was not made, because each check was overtaken by another snapshot, a mask, an "
        "undo or a forgetting.",
        "Run it again.",
    )


async def _fit(engine: Engine) -> None:
    """Bring the fit up to date, so that the snapshot has it. Without one, its first answer would make it."""
    task = await engine.store.task()
    if not task.fields and kind_of(task).has_choices(task):
        try:
            await AUTO.warm_up(engine, Run(engine.context.caller), task)
        except (CallError, InputError, ModelError) as error:
            notify(f"The snapshot's first answer may have to wait for a fit: {error.cause}", error.fix)


class _Standing(NamedTuple):
    """What a check counts on. Its result holds only while this stays the same."""

    latest: str | None
    versions: object

    @classmethod
    def of(cls, connection: Connection, task: Task) -> "_Standing":
        latest = max(store.rows_of(connection, task), key=lambda row: row.rank, default=None)
        return cls(latest and latest.name, (latest and latest.key, task.version.start, task.settings.mask))


async def _publish_if_no_worse(
    context: TaskContext, name: str, examples: Sequence[Example], config: PredictConfig
) -> SnapshotReport | None:
    """Test a copy that no kill can leave behind, and publish that very copy. Returns None if overtaken."""
    database = context.store.database
    with closing(TemporaryDatabase(f"the snapshot '{name}'", database.id)) as temporary:
        candidate = context.in_database(temporary)

        def freeze(connection: Connection, task: Task) -> _Standing:
            with temporary.write() as target:
                copy_task(connection, task, target)
            return _Standing.of(connection, task)

        def publish(connection: Connection, task: Task) -> SnapshotReport | None:
            if _Standing.of(connection, task) != standing:
                return None
            with temporary.read() as source:
                return SnapshotReport(store.create(connection, task, name, source), found)

        standing = await context.store.read(freeze)
        found = await _check(context, candidate, standing.latest, examples, config)
        report = await context.store.change(publish) if found.passed else SnapshotReport(None, found)
    if report and report.snapshot:
        await asyncio.to_thread(index_snapshot, database, context.name, name)
    return report


async def _check(
    context: TaskContext,
    candidate: TaskContext,
    latest: str | None,
    examples: Sequence[Example],
    config: PredictConfig,
) -> Check:
    strategy = config.strategy.name
    task, new = await _evaluate(candidate, examples, config)
    check = Check(strategy, len(new.examples), KINDS[task.kind].main_metric, new.main_figure(strategy))
    if latest is None:
        return check
    _, old = await _evaluate(context.at_snapshot(latest), new.examples, config, knows_labels=False)
    after = new.rows[strategy]
    before = [_respelt(task, row, now) for row, now in zip(old.rows[strategy], after, strict=True)]
    changed = [
        (now.is_right, ChangedAnswer(now.id, example.input, now.truth, then.label, now.label))
        for example, then, now in zip(new.examples, before, after, strict=True)
        if then.is_right != now.is_right
    ]
    _, interval = paired_gain(
        [(now.is_right, then.is_right) for then, now in zip(before, after, strict=True)]
    )
    kind, rows = KINDS[task.kind], {"before": before, "after": after}
    labels = [label for row in (*before, *after) for label in (row.truth, row.label) if label is not None]
    scores = replace(new, rows=rows, scale=kind.numeric_values(task, labels)).strategies.values()
    metric, figures = kind.main_metric, [score.figures.get(kind.main_metric) for score in scores]
    skips_rows = not isinstance(kind, Tags) and any(row.label is None for row in (*before, *after))
    if skips_rows or None in figures:
        metric, figures = "accuracy", [score.accuracy for score in scores]
    return replace(
        check,
        metric=metric,
        against=latest,
        before=figures[0],
        after=figures[1] or 0,
        interval=interval,
        fixed=tuple(row for is_right, row in changed if is_right),
        broken=tuple(row for is_right, row in changed if not is_right),
    )


async def _evaluate(
    context: TaskContext, examples: Sequence[Example], config: PredictConfig, knows_labels: bool = True
) -> tuple[Task, Evaluation]:
    """Answer the rows from a snapshot. An earlier one may not know today's labels."""
    engine = Engine(context)
    own_labels = (await engine.context.store.task()).values
    if own_labels and not knows_labels:
        examples = [replace(example, label=own_labels[0]) for example in examples]
    evaluation = await evaluate_rows(engine, examples, EvalConfig([config]))
    failed = [
        row.problem for row in evaluation.rows[config.strategy.name] if row.status == "failed" and row.problem
    ]
    if failed:
        raise ModelError(
            f"The snapshot was not made, because {counted(len(failed), 'test row')} got no answer "
            f"({failed[0].cause.rstrip('.')}).",
            failed[0].fix or "Put that right and run again, which pays only for the rest.",
        )
    return await engine.context.store.task(), evaluation


def _respelt(task: Task, then: Outcome, now: Outcome) -> Outcome:
    """An earlier answer under today's labels, which may have been renamed or merged."""
    label = None if then.label is None else task.spelt(then.label)
    return replace(then, truth=now.truth, label=label, probabilities=None)
