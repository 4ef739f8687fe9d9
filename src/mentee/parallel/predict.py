"""Labels a folder of shards into another. Each output appears whole, so no row is lost or doubled."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from mentee.data.examples import Reading
from mentee.data.output import write_text
from mentee.errors import InputError
from mentee.example import label_text
from mentee.learner.learner import Learner
from mentee.learning.options import remembered_columns
from mentee.masking import masked
from mentee.memory import lessons
from mentee.memory.derived.answering_journal import AnsweringJournal
from mentee.models.calls.run import Run
from mentee.parallel.shards import Digests, Executor, Shard, for_reading, labelling_digests
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.output import Labelled, Rows, label_rows
from mentee.prediction.predict import check, strategy_for
from mentee.prediction.stream import PredictionStream
from mentee.task import Task
from mentee.util.text import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FolderLabelling:
    reading: Reading
    config: PredictConfig
    output: Path

    def run(self, learner: Learner, shards: list[Shard], executor: Executor) -> Labelled:
        learner.session.run(_warm_up(learner.engine.answering, self.config))
        checked = for_reading(shards, executor, learner).map(self._is_due, shards)
        due = sorted((shard for shard, is_due in checked if is_due), key=lambda shard: shard.name)
        if len(due) < len(shards):
            log.info("%d of %s were finished before.", len(shards) - len(due), counted(len(shards), "shard"))
        total = Labelled()
        with _journal_for_batches(learner) as journal:
            for shard, labelled in executor.map(partial(self._label, journal), due):
                total.add(labelled, shard.name)
        return total

    def _is_due(self, learner: Learner, shard: Shard) -> bool:
        """A shard that is due is also checked whole."""
        if self._is_finished(learner, shard):
            return False
        self._rows(learner, shard)
        return True

    def _label(self, journal: AnsweringJournal | None, learner: Learner, shard: Shard) -> Labelled:
        rows = self._rows(learner, shard)
        if self._is_finished(learner, shard):  # By a worker that died before it could say so.
            return Labelled(len(rows))
        output, receipt = self.output / shard.name, self._receipt(shard)
        for path in (output, receipt):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(
                    f"Cannot write {path}: {error.strerror}.", "Choose another --output."
                ) from None
        receipt.unlink(missing_ok=True)
        finish = partial(write_text, receipt, self._digests(learner, shard).current)
        engine = learner.engine.answering
        answers = PredictionStream(engine, self.config, len(rows), journal).read(rows, learner.session)
        fields = engine.memory.info().fields
        return label_rows(rows, answers, output, self.config.reasons, when_final=finish, fields=fields)

    def _rows(self, learner: Learner, shard: Shard) -> Rows:
        return Rows(self.reading.open(shard.path, remembered_columns(learner.task), needs_label=False))

    def _is_finished(self, learner: Learner, shard: Shard) -> bool:
        with suppress(OSError):
            is_same = self._receipt(shard).read_text("utf-8", "replace") in self._digests(learner, shard)
            return is_same and (self.output / shard.name).exists()
        return False

    def _digests(self, learner: Learner, shard: Shard) -> Digests:
        engine = learner.engine.answering
        task, labels = learner.session.run(engine.store.read(_corrected_labels))
        rows = self._rows(learner, shard) if labels else ()
        ids = {masked(task.match_fields(row), task.settings.mask).lesson_id for row in rows}
        corrections = [f"{id} {labels[id]}" for id in sorted(ids & labels.keys())]
        decided = corrections + [f"out of scope {task.out_of_scope}"] * (task.out_of_scope is not None)
        return labelling_digests(shard, self.reading, self.config.under_guide(task), engine.context, decided)

    def _receipt(self, shard: Shard) -> Path:
        return self.output / "_finished" / f"{shard.name}.txt"


def _corrected_labels(connection: Connection, task: Task) -> tuple[Task, dict[str, str]]:
    corrected = lessons.where(connection, task, lessons.IS_CORRECTED)
    return task, {lesson.id: label_text(lesson.label) for lesson in corrected}


async def _warm_up(engine: Engine, config: PredictConfig) -> None:
    """Do once what each of several workers would otherwise do for itself."""
    task, run = await check(engine, config), Run(engine.context.caller)
    if config.lessons_wanted and engine.store.database.is_writable:
        await engine.retriever.embedder(run, task)
        await engine.retriever.embed_missing(run)
        await engine.retriever.update_index()
        await strategy_for(task, config.strategy).warm_up(engine, run, task)


@contextmanager
def _journal_for_batches(learner: Learner) -> Iterator[AnsweringJournal | None]:
    """All shards go into the same batches: providers limit their number, and shards may ask the same."""
    context = learner.engine.context
    if not context.caller.batches.submits:
        yield None
        return
    journal = context.store.answering_journal(outlives_run=True)
    try:
        yield journal
        learner.session.run(context.caller.batches.finish())
    finally:
        journal.close(finished=False)
