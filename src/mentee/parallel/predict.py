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
from mentee.learner.learner import Learner
from mentee.learner.output import Labelled, Rows, label_rows
from mentee.learner.predict import PredictConfig, PredictOptions
from mentee.memory.answering_journal import AnsweringJournal
from mentee.models.errors import or_model_error
from mentee.parallel.executor import Executor, for_reading
from mentee.parallel.shards import Shard
from mentee.util.text import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FolderLabelling:
    reading: Reading
    how: PredictOptions
    output: Path

    def run(self, learner: Learner, shards: list[Shard], executor: Executor) -> Labelled:
        learner._background.run(or_model_error(learner._predictor.get_ready(PredictConfig.of(**self.how))))
        due = [
            shard
            for shard, is_due in for_reading(shards, executor, learner).map(self._check, shards)
            if is_due
        ]
        if len(due) < len(shards):
            log.info("%d of %s were finished before.", len(shards) - len(due), counted(len(shards), "shard"))
        total = Labelled()
        with _in_the_same_batches(learner):
            for shard, labelled in executor.map(self._label, sorted(due, key=lambda shard: shard.name)):
                total.add(labelled, shard.name)
        return total

    def _check(self, learner: Learner, shard: Shard) -> bool:
        """Whether it is due."""
        if self._is_finished(learner, shard):
            return False
        Rows(self.reading.open(shard.path, learner._columns(), needs_label=False))
        return True

    def _label(self, learner: Learner, shard: Shard) -> Labelled:
        rows = Rows(self.reading.open(shard.path, learner._columns(), needs_label=False))
        if self._is_finished(learner, shard):  # By a worker that died before it could say so.
            return Labelled(len(rows))
        for path in (output := self.output / shard.name, receipt := self._receipt(shard)):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from None
        receipt.unlink(missing_ok=True)
        finish = partial(write_text, receipt, self._digest(learner, shard))
        answers = learner.predict_many(rows, **self.how)
        return label_rows(rows, answers, output, bool(self.how.get("reasons")), when_final=finish)

    def _is_finished(self, learner: Learner, shard: Shard) -> bool:
        with suppress(OSError):
            is_same = self._receipt(shard).read_bytes() == self._digest(learner, shard).encode()
            return is_same and (self.output / shard.name).exists()
        return False

    def _digest(self, learner: Learner, shard: Shard) -> str:
        """Not of the task's revision: corrections go on while a large folder is labelled."""
        bench = learner._bench
        flags = (self.reading, self.how, bench.chosen, sorted(bench.templates.texts.items()))
        return shard.digest(bench.database.id, bench.task_name, *flags)

    def _receipt(self, shard: Shard) -> Path:
        return self.output / "_finished" / f"{shard.name}.txt"


@contextmanager
def _in_the_same_batches(learner: Learner) -> Iterator[None]:
    """Providers limit the number of batches, and shards may ask the same."""
    bench = learner._bench
    if not bench.caller.batches.submits:
        yield
        return
    journal = AnsweringJournal.of_task(bench.database.id, bench.task_name, outlives_run=True)
    learner._predictor.shared_journal = journal
    try:
        yield
        learner._background.run(bench.caller.batches.finish())
    finally:
        learner._predictor.shared_journal = None
        journal.close(finished=False)
