"""Labels a folder of shards into another. Each output appears whole, so no row is lost or doubled."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mentee.errors import InputError
from mentee.files.examples import Reading
from mentee.files.output import write_text
from mentee.learner.options import PredictConfig
from mentee.learner.output import Labelled, Rows, label_rows
from mentee.learner.runner import Runner
from mentee.memory.answering_journal import AnsweringJournal
from mentee.models.errors import or_model_error
from mentee.parallel.digests import Digests, labelling_digests
from mentee.parallel.executor import Executor, for_reading
from mentee.parallel.shards import Shard
from mentee.util.text import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FolderLabelling:
    reading: Reading
    config: PredictConfig
    output: Path

    def run(self, runner: Runner, shards: list[Shard], executor: Executor) -> Labelled:
        runner.run(or_model_error(runner.engine.predictor.warm_up(self.config)))
        checked = for_reading(shards, executor, runner).map(self._is_due, shards)
        due = sorted((shard for shard, is_due in checked if is_due), key=lambda shard: shard.name)
        if len(due) < len(shards):
            log.info("%d of %s were finished before.", len(shards) - len(due), counted(len(shards), "shard"))
        total = Labelled()
        with _journal_for_batches(runner) as journal:
            for shard, labelled in executor.map(partial(self._label, journal), due):
                total.add(labelled, shard.name)
        return total

    def _is_due(self, runner: Runner, shard: Shard) -> bool:
        """A shard that is due is also checked whole."""
        if self._is_finished(runner, shard):
            return False
        self._rows(runner, shard)
        return True

    def _label(self, journal: AnsweringJournal | None, runner: Runner, shard: Shard) -> Labelled:
        rows = self._rows(runner, shard)
        if self._is_finished(runner, shard):  # By a worker that died before it could say so.
            return Labelled(len(rows))
        output, receipt = self.output / shard.name, self._receipt(shard)
        for path in (output, receipt):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from None
        receipt.unlink(missing_ok=True)
        finish = partial(write_text, receipt, self._digests(runner, shard).current)
        answers = runner.predict_many(rows, self.config, shared_journal=journal)
        fields = runner.engine.answering_memory.info().fields
        return label_rows(rows, answers, output, self.config.reasons, when_final=finish, fields=fields)

    def _rows(self, runner: Runner, shard: Shard) -> Rows:
        return Rows(self.reading.open(shard.path, runner.columns(), needs_label=False))

    def _is_finished(self, runner: Runner, shard: Shard) -> bool:
        with suppress(OSError):
            is_same = self._receipt(shard).read_text("utf-8", "replace") in self._digests(runner, shard)
            return is_same and (self.output / shard.name).exists()
        return False

    def _digests(self, runner: Runner, shard: Shard) -> Digests:
        return labelling_digests(shard, self.reading, self.config, runner.engine.context)

    def _receipt(self, shard: Shard) -> Path:
        return self.output / "_finished" / f"{shard.name}.txt"


@contextmanager
def _journal_for_batches(runner: Runner) -> Iterator[AnsweringJournal | None]:
    """All shards go into the same batches: providers limit their number, and shards may ask the same."""
    context = runner.engine.context
    if not context.caller.batches.submits:
        yield None
        return
    journal = AnsweringJournal.of_task(context.database.id, context.name, outlives_run=True)
    try:
        yield journal
        runner.run(context.caller.batches.finish())
    finally:
        journal.close(finished=False)
