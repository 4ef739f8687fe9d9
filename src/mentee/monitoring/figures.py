"""The figures of a live report, as plain values."""

from dataclasses import dataclass

from mentee.example import Tag
from mentee.memory.serving.counts import Tally
from mentee.usage import dollars
from mentee.util.statistics import Interval, exact_interval
from mentee.util.text import counted


@dataclass(frozen=True)
class LiveAccuracy:
    """The share of served answers that are right, going by the audits.

    Attributes:
        accuracy: The share of the checked audits that were right.
        interval: Its exact 95% interval, wide enough for the skipped ones to be all wrong or all right.
        n: The number of audits that people checked.
        skipped: The number that they passed over.
    """

    accuracy: float
    interval: Interval
    n: int
    skipped: int

    @classmethod
    def of(cls, tally: Tally) -> "LiveAccuracy | None":
        right, wrong, skipped = (tally.amounts[name] for name in ("right", "wrong", "skipped"))
        if not (checked := right + wrong):
            return None
        worst, best = (exact_interval(good, checked + skipped) for good in (right, right + skipped))
        return cls(right / checked, (worst[0], best[1]), checked, skipped)

    def __str__(self) -> str:
        audits = counted(self.n, "audit") + (f", and {self.skipped:,} skipped" if self.skipped else "")
        return f"{self.accuracy:.0%} (between {self.interval[0]:.0%} and {self.interval[1]:.0%}; {audits})"


@dataclass(frozen=True)
class Traffic:
    """What was served in one period.

    Attributes:
        live_accuracy: That of the inputs which got an answer, or None without audits.
        volume: The number of inputs.
        abstained: The share of them that it abstained on.
        unfamiliar: The share that were unlike every lesson.
        failed: The share that failed, or got a reply of no use.
    """

    live_accuracy: LiveAccuracy | None
    volume: int
    abstained: float
    unfamiliar: float
    failed: float

    @staticmethod
    def of(tally: Tally) -> "Traffic":
        volume = tally.amounts["served"]
        shares = (tally.amounts[name] / max(volume, 1) for name in ("abstained", "unfamiliar", "failed"))
        return Traffic(LiveAccuracy.of(tally), volume, *shares)


@dataclass(frozen=True)
class LabelShare:
    """How often a label or a tag was answered.

    Attributes:
        label: The label.
        answers: The number of answers with it.
        share: Their share of all answers.
        share_before: The same in the period before, or None if that had no answers.
        share_of_lessons: Its share of the lessons.
    """

    label: Tag
    answers: int
    share: float
    share_before: float | None
    share_of_lessons: float


@dataclass(frozen=True)
class Cost:
    """What servers spent on a task, for answering and for learning.

    Attributes:
        dollars: The cost of the calls whose price is known.
        calls: The number of calls.
        unpriced_calls: How many of them have no known price.
        tokens: Those read and written.
    """

    dollars: float
    calls: int
    unpriced_calls: int
    tokens: int

    @classmethod
    def of(cls, tally: Tally) -> "Cost":
        return cls(*(tally.amounts[name] for name in ("cost", "calls", "unpriced", "tokens")))

    def __str__(self) -> str:
        amount = dollars(self.dollars)
        if self.unpriced_calls:
            amount = f"at least {amount}" if self.dollars else dollars(None)
        return f"{counted(self.calls, 'call')}, {amount}"
