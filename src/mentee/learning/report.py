"""What a run of learning did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from mentee.kinds.base import Metrics
from mentee.kinds.raters import describe_agreement
from mentee.memory.teaching import OUTCOMES, Outcome, describe_outcomes
from mentee.messages import Message, Surface, rendered
from mentee.models.errors import CallError, Failure
from mentee.reports.formats import as_fragment, as_frame
from mentee.util.text import counted


@dataclass
class LearningReport:
    """What a run of learning did, and what it left undone.

    Attributes:
        lessons: How many were added, relabelled, known, outranked (by a correction) or left forgotten.
        skipped: The number of examples without a label or an input.
        critiques: The number that were written.
        unusable_critiques: The number of lessons kept without one, after the critic was asked twice in vain.
        guidance_changed: Whether there is a new version of the guidance.
        undone: The work that is not done, by cause. `problems` is the same with texts.
        can_retry: Whether running again may finish some of that work.
        is_waiting: Whether some of it is in a provider's batch.
        first_errors: The first error for each way in which calls failed. `failures` is the same with texts.
        unlabelled: The number of new rows that are kept without a label.
        change: The number by which `undo` takes it back, or None if it taught nothing new.
        raters: Where several people labelled an input, their `agreement` in pairs and Fleiss' `kappa`.
        notices: Anything else to know, such as that some rows were skipped.
    """

    lessons: Counter[Outcome] = field(default_factory=Counter)
    skipped: int = 0
    critiques: int = 0
    unusable_critiques: int = 0
    guidance_changed: bool = False
    undone: Counter[Message] = field(default_factory=Counter)
    can_retry: bool = False
    is_waiting: bool = False
    first_errors: dict[Failure, Message] = field(default_factory=dict)
    unlabelled: int = 0
    change: int | None = None
    raters: Metrics | None = None
    notices: list[Message] = field(default_factory=list)

    @property
    def problems(self) -> Counter[str]:
        """The work that is not done, by cause, in words for a person."""
        return Counter(rendered(self.undone.elements(), "python"))

    @property
    def failures(self) -> dict[Failure, str]:
        """The first message for each way in which calls failed."""
        return {failure: str(error) for failure, error in self.first_errors.items()}

    @property
    def has_no_usable_critique(self) -> bool:
        """Whether the critic was asked about several lessons, and failed on all."""
        return self.unusable_critiques > 1 and not self.critiques

    def to_dict(self, surface: Surface = "python") -> dict[str, Any]:
        """The report as `mentee learn --json` prints it.

        Args:
            surface: Whom the problems and the notices are worded for.
        """
        counts = {name: value for name, value in vars(self).items() if name not in ("undone", "first_errors")}
        return counts | {
            "lessons": {outcome: self.lessons[outcome] for outcome in OUTCOMES},
            "problems": Counter(rendered(self.undone.elements(), surface)),
            "failures": {failure: error.render(surface) for failure, error in self.first_errors.items()},
            "notices": rendered(self.notices, surface),
        }

    def to_frame(self) -> Any:
        """The counts as one row of a pandas DataFrame."""
        counts = {name: getattr(self, name) for name in ("skipped", "unlabelled", "critiques")}
        return as_frame([self.to_dict()["lessons"] | counts | {"problems": self.problems.total()}])

    def _repr_html_(self) -> str:
        return as_fragment([], str(self).splitlines())

    def __repr__(self) -> str:
        problems = f"; {counted(self.problems.total(), 'problem')}" if self.problems else ""
        lessons = describe_outcomes(self.lessons)
        return f"<LearningReport: lessons {lessons}; {counted(self.critiques, 'critique')}{problems}>"

    def __str__(self) -> str:
        return self.render("python")

    def render(self, surface: Surface) -> str:
        """The report as a text, without its notices.

        Args:
            surface: Whom the problems are worded for.
        """
        unusable = f"; {self.unusable_critiques:,} could not be used" if self.unusable_critiques else ""
        lines = [
            f"Lessons: {describe_outcomes(self.lessons)}.",
            f"Wrote {counted(self.critiques, 'critique')}{unusable}.",
            "Guidance was distilled." if self.guidance_changed else "Guidance is unchanged.",
        ]
        if self.unlabelled:
            lines.insert(1, f"Kept {counted(self.unlabelled, 'unlabelled row')}.")
        if self.raters:
            lines.insert(1, describe_agreement(self.raters))
        for cause, times in self.undone.most_common(5):
            problem = cause.clause(surface)
            lines.append(f"{problem} ({times:,} times)." if times > 1 else f"{problem}.")
        return "\n".join(lines)


def note_failure(report: LearningReport, error: CallError, consequence: str) -> None:
    report.undone[error.message.after(consequence)] += 1
    report.first_errors.setdefault(error.failure, error.message)
    report.can_retry |= error.can_retry
    report.is_waiting |= error.failure is Failure.PENDING


def add_critiques(report: LearningReport, part: LearningReport) -> None:
    """Take in the report of a worker that wrote some of the critiques."""
    report.critiques += part.critiques
    report.unusable_critiques += part.unusable_critiques
    report.undone += part.undone
    report.first_errors = part.first_errors | report.first_errors
    report.can_retry |= part.can_retry
