"""What a student was taught, and how it did on rows that it did not learn from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from mentee.messages import Message, Surface, rendered
from mentee.prediction.student import StudentInfo
from mentee.util.statistics import Interval, exact_interval
from mentee.util.text import counted

_ENDINGS = {
    "agreement": "agreement stopped rising",
    "rows": "it had taken all the rows that it may",
    "time": "the time was up",
    "cap": "the cap was reached",
    "failures": "too many calls failed",
}


@dataclass(frozen=True)
class StudentReport:
    """What a student was taught, and how it did on rows that it did not learn from.

    Attributes:
        taught: The rows whose answers by `auto` it learned from.
        lessons: The lessons that it learned from too.
        stopped_by: Why teaching ended: `"agreement"`, `"rows"`, `"time"`, `"cap"` or `"failures"`.
        checked: The other rows, drawn at random, that both have answered.
        agreement: The share of those on which it gave the answer of `auto`, or None if there are none.
        interval: The exact 95% interval of that share.
        labelled: How many of the checked rows came with a label.
        accuracy: The share of those that it got right, or None.
        auto_accuracy: The same for `auto`.
        level: The agreement that `predict` requires of the rows that it leaves to the student.
        certified_share: The share of the checked rows that were sure enough for that.
        rows_per_second: How fast its encoder read the rows, on this machine.
        output: The file that it was exported to, if any.
        notices: Anything else to know.
    """

    taught: int
    lessons: int
    stopped_by: str
    checked: int
    agreement: float | None
    interval: Interval | None
    labelled: int
    accuracy: float | None
    auto_accuracy: float | None
    level: float
    certified_share: float
    rows_per_second: float
    output: str | None = None
    notices: Sequence[Message] = ()

    @classmethod
    def of(cls, info: StudentInfo) -> "StudentReport":
        """The report of a stored student."""
        return cls(
            taught=info.taught,
            lessons=info.lessons,
            stopped_by=info.ending,
            checked=info.checked,
            agreement=info.agreed / info.checked if info.checked else None,
            interval=exact_interval(info.agreed, info.checked) if info.checked else None,
            labelled=info.labelled,
            accuracy=info.right / info.labelled if info.labelled else None,
            auto_accuracy=info.teacher_right / info.labelled if info.labelled else None,
            level=info.level,
            certified_share=info.share,
            rows_per_second=info.rows_per_second,
        )

    def figures(self) -> list[str]:
        """Sentences on what it learned from, and on how it did."""
        lines = [
            f"The student learned from {counted(self.lessons, 'lesson')} and the answers of auto to "
            f"{counted(self.taught, 'row')}, until {_ENDINGS[self.stopped_by]}."
        ]
        if self.agreement is None or self.interval is None:
            return [*lines, "No row was left to check it on."]
        low, high = self.interval
        lines.append(
            f"It agrees with auto on {self.agreement:.0%} ({100 * low:.0f} to {100 * high:.0f}) of "
            f"{counted(self.checked, 'row')} that it did not learn from."
        )
        if self.accuracy is not None:
            lines.append(
                f"Its accuracy on the {self.labelled:,} of those that have a label is {self.accuracy:.0%}, "
                f"and that of auto is {self.auto_accuracy:.0%}."
            )
        return lines

    def to_dict(self, surface: Surface = "python") -> dict[str, Any]:
        """The report as `mentee student --json` prints it.

        Args:
            surface: Whom the notices are worded for.
        """
        return asdict(self) | {"notices": rendered(self.notices, surface)}

    def __str__(self) -> str:
        certified = f"is certified on its surest {self.certified_share:.0%} of the rows"
        outcome = certified if self.certified_share else "could not be certified on these rows"
        speed = f"It reads about {self.rows_per_second:,.0f} rows a second."
        return "\n".join([*self.figures(), f"An agreement of {self.level:.0%} {outcome}.", speed])
