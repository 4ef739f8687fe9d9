"""A task's live figures, as JSON, as text and as a page with charts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from mentee.example import as_text, label_text
from mentee.labelling.discovery import Group
from mentee.monitoring.figures import Cost, LabelShare, Traffic
from mentee.reports import charts
from mentee.reports.formats import aligned, as_html
from mentee.reports.table import Column, Report, Section, Table, Value
from mentee.util.text import counted, excerpt

_LABELS_SHOWN, _DAYS_CHARTED, _AUDITS_FOR_A_DAY = 15, 90, 10


@dataclass(frozen=True, repr=False)
class LiveReport(Traffic):
    """How a task that is served is doing. Print it for what `mentee report` shows.

    Attributes:
        task: The task's name.
        since: When the period began, in UTC.
        before: The figures of the equally long period before, or None if nothing was served in it.
        days: The figures of each day.
        audits_waiting: The number of audits that await review.
        labels: How often each label was answered, the commonest first.
        topics: Groups of unfamiliar inputs that are alike, the largest first.
        reviewed: The number of answers that people checked, whether audits or not.
        corrected: How many of those they changed.
        disputes: The number of lessons that people disagree on now.
        cost: What the period's calls cost.
    """

    task: str
    since: str
    before: Traffic | None
    days: Mapping[str, Traffic]
    audits_waiting: int
    labels: Sequence[LabelShare]
    topics: Sequence[Group]
    reviewed: int
    corrected: int
    disputes: int
    cost: Cost

    def to_dict(self) -> dict[str, Any]:
        """The report as `mentee report --json` prints it."""
        return asdict(self)

    def to_html(self) -> str:
        """The report as one self-contained page, with charts."""
        sections = [self._accuracy(), self._traffic(), self._topics(), self._label_mix()]
        preface = [f"{name}: {value}" for name, value in self._headlines()]
        return as_html(Report(self._title, preface, list(filter(None, sections))))

    def __repr__(self) -> str:
        return f"<LiveReport of '{self.task}': {counted(self.volume, 'input')}>"

    def __str__(self) -> str:
        headlines = "\n".join(f"{name + ':':<15}{value}" for name, value in self._headlines())
        sections = filter(None, [self._label_mix(), self._topics()])
        tables = [f"{section.title}\n{aligned(section.tables[0])}" for section in sections]
        return "\n\n".join([self._title, headlines, *tables])

    @property
    def _title(self) -> str:
        return f"Task '{self.task}' since {self.since[:16].replace('T', ' ')} UTC"

    def _headlines(self) -> Iterator[tuple[str, str]]:
        before = self.before
        accuracy = str(self.live_accuracy or "unknown, since no audit has been checked")
        if before and before.live_accuracy:
            accuracy += f", against {before.live_accuracy} before"
        yield "Live accuracy", accuracy
        yield (
            "Served",
            counted(self.volume, "input") + (f", against {before.volume:,} before" if before else ""),
        )
        for name in ("unfamiliar", "abstained", "failed") if self.volume else ():
            share, earlier = getattr(self, name), getattr(before, name, 0)
            if share or earlier or name == "unfamiliar":
                yield (
                    name.capitalize(),
                    f"{share:.0%}" + (f", against {earlier:.0%} before" if before else ""),
                )
        yield "Reviewed", f"{counted(self.reviewed, 'answer')}, {self.corrected:,} of them corrected"
        yield "Waiting", f"{counted(self.audits_waiting, 'audit')} and {counted(self.disputes, 'dispute')}"
        yield "Cost", str(self.cost)

    def _accuracy(self) -> Section | None:
        days = {
            name: day
            for name, day in list(self.days.items())[-_DAYS_CHARTED:]
            if len(self.days) > 1 and day.live_accuracy and day.live_accuracy.n >= _AUDITS_FOR_A_DAY
        }
        periods = {"This period": self, "The period before": self.before, **days}
        found = {name: one.live_accuracy for name, one in periods.items() if one and one.live_accuracy}
        spans = {
            name: (100 * one.accuracy, (100 * one.interval[0], 100 * one.interval[1]))
            for name, one in found.items()
        }
        columns = [Column("period"), *(Column(name, ".0%") for name in ("right", "at least", "at most"))]
        rows: list[list[Value]] = [[name, one.accuracy, *one.interval, one.n] for name, one in found.items()]
        note = (
            "People checked answers that were drawn at random. The dot is the share that were right. The "
            "truth very probably lies on the line, which gets shorter with more audits."
        )
        table = Table("", [*columns, Column("audits", ",d")], rows)
        chart = charts.intervals("Answers that are right", "% right", spans)
        return Section("accuracy", "Accuracy", note, [table], [chart]) if found else None

    def _traffic(self) -> Section | None:
        days, shares = dict(list(self.days.items())[-_DAYS_CHARTED:]), ("unfamiliar", "abstained", "failed")
        volumes = {"inputs": [day.volume for day in days.values()]}
        seen = [name for name in shares if getattr(self, name)] or ["unfamiliar"]
        percents = {name: [100 * getattr(day, name) for day in days.values()] for name in seen}
        drawn = [
            charts.columns("Inputs served", "inputs", list(days), volumes),
            charts.columns("Inputs that it could not place", "% of inputs", list(days), percents),
        ]
        columns = [Column("day"), Column("inputs", ",d"), *(Column(name, ".0%") for name in shares)]
        rows: list[list[Value]] = [
            [name, day.volume, day.unfamiliar, day.abstained, day.failed] for name, day in days.items()
        ]
        note = (
            "An unfamiliar input is unlike every lesson. About 5% are usual, and more mean that people are "
            "asking something new."
        )
        return Section("traffic", "Traffic", note, [Table("", columns, rows)], drawn) if self.volume else None

    def _label_mix(self) -> Section | None:
        """Of many labels, those that have moved most."""
        has_before = any(one.share_before is not None for one in self.labels)
        other = "before" if has_before else "in the lessons"
        pairs = [
            (one, (one.share_before or 0) if has_before else one.share_of_lessons) for one in self.labels
        ]
        moved = sorted(pairs, key=lambda pair: -abs(pair[0].share - pair[1]))[:_LABELS_SHOWN]
        shown = {label_text(one.label): (one, usual) for one, usual in pairs if (one, usual) in moved}
        columns = [Column("label"), Column("answers", ",d"), Column("now", ".0%"), Column(other, ".0%")]
        rows: list[list[Value]] = [
            [excerpt(name), one.answers, one.share, usual] for name, (one, usual) in shown.items()
        ]
        series = {
            "now": [100 * one.share for one, _ in shown.values()],
            other: [100 * usual for _, usual in shown.values()],
        }
        title = "Labels" if len(shown) == len(pairs) else f"The {len(shown)} labels that moved most"
        note = f"Each label's share of the answers, against its share {other}."
        chart = charts.bars("The mix of labels", "% of answers", list(shown), series)
        return Section("labels", title, note, [Table("", columns, rows)], [chart]) if rows else None

    def _topics(self) -> Section | None:
        rows: list[list[Value]] = [
            [", ".join(group.keywords[:3]), group.size, excerpt(as_text(group.typical[0]), 70)]
            for group in self.topics
        ]
        table = Table("", [Column("about"), Column("inputs", ",d"), Column("for example")], rows)
        note = "Inputs that are like each other and unlike the lessons. They may need lessons, or a label."
        return Section("topics", "New topics", note, [table]) if rows else None
