"""What a run of learning did."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from mentee.memory.teaching import OUTCOMES, Outcome, describe_outcomes
from mentee.models.errors import CallError, Pending
from mentee.util.text import counted


@dataclass
class LearningReport:
    lessons: Counter[Outcome] = field(default_factory=Counter)
    """By what became of them: added, relabelled, known, outranked (by a correction) or forgotten."""
    skipped: int = 0
    """Examples without a label or an input."""
    critiques: int = 0
    unusable_critiques: int = 0
    """The critic was asked twice in vain, and the lesson is kept without one."""
    guidance_changed: bool = False
    problems: Counter[str] = field(default_factory=Counter)
    """Work that is not done, by cause."""
    can_retry: bool = False
    """Whether running again may finish some of it."""
    is_waiting: bool = False
    """Some of it is in a provider's batch."""

    def _note(self, fault: CallError, what: str) -> None:
        self.problems[f"{what}: {fault}"] += 1
        self.can_retry |= fault.can_retry
        self.is_waiting |= isinstance(fault, Pending)

    def _add(self, reviews: "LearningReport") -> None:
        self.critiques += reviews.critiques
        self.unusable_critiques += reviews.unusable_critiques
        self.problems += reviews.problems
        self.can_retry |= reviews.can_retry

    @contextmanager
    def _noting(self, step: str) -> Iterator[None]:
        try:
            yield
        except CallError as fault:
            self._note(fault, f"{step} is unfinished")

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"lessons": {outcome: self.lessons[outcome] for outcome in OUTCOMES}}

    def __str__(self) -> str:
        unusable = f"; {self.unusable_critiques:,} could not be used" if self.unusable_critiques else ""
        return "\n".join(
            [
                f"Lessons: {describe_outcomes(self.lessons)}.",
                f"Wrote {counted(self.critiques, 'critique')}{unusable}.",
                f"Guidance {'was distilled' if self.guidance_changed else 'is unchanged'}.",
                *(
                    f"{problem}{f' ({times:,} times)' if times > 1 else ''}."
                    for problem, times in self.problems.most_common(5)
                ),
            ]
        )
