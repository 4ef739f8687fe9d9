"""Labels the rows of a user's file, writes them out, and keeps count of those without an answer."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from mentee.data.examples import ExampleFile
from mentee.data.output import added_columns, giving_back, writing_rows
from mentee.data.tables.table import Row
from mentee.example import Example
from mentee.messages import Message, notify
from mentee.models.errors import Failure
from mentee.prediction.prediction import Prediction, cell_names, cells_of
from mentee.record import RecordField
from mentee.util.text import counted

log = logging.getLogger(__name__)

Cells = Mapping[str, Any]

_MAX_CAUSES = 100


class Rows:
    """The inputs, checked whole when this is made and streamed each time that it is read."""

    def __init__(self, source: ExampleFile | Example, limit: int | None = None) -> None:
        self.file = None if isinstance(source, Example) else source
        self._source, self._limit = source, limit
        self._count, self.has_options = 0, False
        for example in self:
            self._count += 1
            if example.options:
                self.has_options = True

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Example]:
        return (example for _, example in self.with_rows())

    @property
    def is_whole(self) -> bool:
        """Whether the limit leaves no row out."""
        return not (self.file and self._count == self._limit and any(islice(self.file, self._limit, None)))

    def with_rows(self) -> Iterator[tuple[Row, Example]]:
        if isinstance(self._source, Example):
            return iter([(Row("--text", {"input": self._source.input}), self._source)])
        return islice(self._source, self._limit)


@dataclass
class Labelled:
    """How the rows of a file fared, for the command line to report."""

    rows: int = 0
    abstained: int = 0
    unanswered: int = 0
    can_retry: bool = False
    causes: Counter[str] = field(default_factory=Counter)
    first_rows: dict[str, str] = field(default_factory=dict)
    """The first row that each cause was met in."""
    notices: Counter[str] = field(default_factory=Counter)
    failures: set[Failure] = field(default_factory=set)

    @property
    def is_final(self) -> bool:
        """Whether the output stands, and neither running again nor a higher cap would add to it."""
        is_capped = any(failure.is_cap for failure in self.failures)
        return not (self.can_retry or is_capped or 0 < self.rows == self.unanswered)

    def count(self, answer: Prediction) -> None:
        self.rows += 1
        if answer.status == "abstained":
            self.abstained += 1
        self.notices.update(set(map(_gist, answer.notices)))
        if answer.failure:
            self.failures.add(answer.failure)
        if answer.problem:
            cause = answer.problem.clause("shell")
            self.unanswered += 1
            self.can_retry |= answer.can_retry
            if cause in self.causes or len(self.causes) < _MAX_CAUSES:
                self.causes[cause] += 1
                self.first_rows.setdefault(cause, str(answer.id))

    def add(self, other: "Labelled", shard: str) -> None:
        self.rows += other.rows
        self.abstained += other.abstained
        self.unanswered += other.unanswered
        self.can_retry |= other.can_retry
        self.causes += other.causes
        self.notices += other.notices
        self.failures |= other.failures
        self.first_rows = {
            cause: f"{row} of {shard}" for cause, row in other.first_rows.items()
        } | self.first_rows

    def remarks(self, said: Iterable[Message]) -> Iterator[str]:
        """What to tell of the rows, leaving out the notices that were `said` along the way."""
        known = set(map(_gist, said))
        news = Counter({text: times for text, times in self.notices.items() if text not in known})
        if self.abstained:
            yield f"Abstained on {self.abstained:,} of {counted(self.rows, 'row')}, for lack of confidence."
        for text, times in news.most_common(3):
            yield f"{text.rstrip('.')} ({counted(times, 'row')})."
        for cause, times in self.causes.most_common(3):
            more = f" and {times - 1:,} more" if times > 1 else ""
            yield f"No answer for row {self.first_rows[cause]}{more}: {cause}."


def _gist(notice: Message) -> str:
    """A notice without the details that differ from row to row."""
    return notice.render("shell").partition(": ")[0]


class _NothingToWrite(Exception):
    pass


def label_rows(
    rows: Rows,
    answers: Generator[Prediction, None, None],
    output: Path | None,
    reasons: bool,
    show: Callable[[Prediction], None] = lambda answer: None,
    when_final: Callable[[], None] = lambda: None,
    fields: Sequence[RecordField] = (),
) -> Labelled:
    labelled = Labelled()
    with closing(answers):
        with suppress(_NothingToWrite), _writing(output, rows, reasons, fields) as write:
            for answer in islice(answers, len(rows)):
                labelled.count(answer)
                write(answer)
                show(answer)
            if output and 0 < len(rows) == labelled.unanswered:
                if output.exists():
                    notify(f"No row was answered, so {output} is left as it was.")
                if output.exists() or Failure.PENDING in labelled.failures:
                    raise _NothingToWrite
        if labelled.is_final:
            when_final()
        next(answers, None)  # Only now, with the output in place, may the journal go.
    return labelled


@contextmanager
def _writing(
    output: Path | None, rows: Rows, reasons: bool, fields: Sequence[RecordField]
) -> Iterator[Callable[[Prediction], None]]:
    if output is None:
        yield lambda answer: None
        return
    with writing_labelled(output, rows, reasons, fields) as write:
        yield lambda answer: write(cells_of(answer, "shell"))
    log.info("Wrote %s to %s.", counted(len(rows), "row"), output)


@contextmanager
def writing_labelled(
    path: Path, rows: Rows, reasons: bool, fields: Sequence[RecordField]
) -> Iterator[Callable[[Cells], None]]:
    """Yield a function that writes the next of the rows, followed by the cells of its answer."""
    names, originals = cell_names(reasons, fields), (row for row, _ in rows.with_rows())
    if rows.file is None:
        with writing_rows(path, ["input", *names], None) as write:
            yield lambda answer: write(next(originals).cells | {name: answer.get(name) for name in names})
        return
    added = added_columns(names, rows.file.table.columns)
    with giving_back(path, rows.file, added, rows.is_whole) as extend:
        yield lambda answer: extend(next(originals), list(map(answer.get, names)))
