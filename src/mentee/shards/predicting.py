"""Labels a folder of shards into another. Each output appears whole, so no row is lost or doubled."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mentee.errors import InputError
from mentee.files.examples import Reading
from mentee.files.output import write_text
from mentee.learner.labelling import Labelled, Rows, label_rows
from mentee.learner.learner import Learner
from mentee.learner.predicting import PredictOptions
from mentee.shards.crew import Crew, for_reading
from mentee.shards.folder import Shard
from mentee.text import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FolderLabelling:
    reading: Reading
    how: PredictOptions
    output: Path

    def run(self, learner: Learner, shards: list[Shard], crew: Crew) -> Labelled:
        learner._get_ready(self.how)
        due = [
            shard for shard, is_due in for_reading(shards, crew, learner).map(self._check, shards) if is_due
        ]
        if len(due) < len(shards):
            log.info("%d of %s were finished before.", len(shards) - len(due), counted(len(shards), "shard"))
        total = Labelled()
        for shard, labelled in crew.map(self._label, sorted(due, key=lambda shard: shard.name)):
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
        digest = self._digest(learner, shard)

        def finish(labelled: Labelled) -> None:
            if not labelled.can_retry:
                write_text(receipt, digest)

        answers = learner.predict_many(rows, **self.how)
        return label_rows(rows, answers, output, bool(self.how.get("reasons")), when_written=finish)

    def _is_finished(self, learner: Learner, shard: Shard) -> bool:
        with suppress(OSError):
            is_same = self._receipt(shard).read_bytes() == self._digest(learner, shard).encode()
            return is_same and (self.output / shard.name).exists()
        return False

    def _digest(self, learner: Learner, shard: Shard) -> str:
        """Not of the task's revision: corrections go on while a large folder is labelled."""
        bench = learner._bench
        return shard.digest(self.reading, self.how, bench.database.id, bench.task_name, bench.chosen.model)

    def _receipt(self, shard: Shard) -> Path:
        return self.output / "_finished" / f"{shard.name}.txt"
