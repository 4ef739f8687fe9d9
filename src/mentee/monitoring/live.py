"""Gathers a task's live figures from the memory. No model is called."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta

from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.example import LabelValue
from mentee.labelling.discover import new_topics
from mentee.labelling.discovery import Group
from mentee.memory import disputes, lessons
from mentee.memory.serving import audits, counts, served_answers
from mentee.memory.serving.counts import Tally
from mentee.monitoring.figures import Cost, LabelShare, Traffic
from mentee.monitoring.report import LiveReport
from mentee.prediction.engine import Engine
from mentee.task import Task
from mentee.util.text import excerpt

DEFAULT_SINCE = "7d"

_HOURS = {"h": 1, "d": 24, "w": 168}
_LONGEST = timedelta(days=36_500)
_LESSONS_FOR_TOPICS = 500
_ROWS_FOR_TOPICS = 2000


async def live_report(engine: Engine, since: str) -> LiveReport:
    now = datetime.now(UTC)
    start = _start_of(since, now)
    return await engine.store.read(_figures, start, now, await _topics(engine, counts.hour_of(start)))


def _start_of(since: str, now: datetime) -> datetime:
    """Counts go by the hour, so a period begins on one."""
    text = str(since).strip().lower()
    try:
        if span := re.fullmatch(r"(\d{1,6})([hdw])", text):
            start = now - timedelta(hours=int(span[1]) * _HOURS[span[2]])
        else:
            start = datetime.combine(date.fromisoformat(text), datetime.min.time(), UTC)
    except (ValueError, OverflowError):
        start = now
    if not now - _LONGEST < start < now:
        raise InputError(
            f"'{excerpt(text)}' is no period that leads up to now.",
            f"Give one such as 12h, 7d or 4w, or a day such as {now.year}-01-01.",
        )
    return start.replace(minute=0, second=0, microsecond=0)


async def _topics(engine: Engine, start: str) -> list[Group]:
    examples, vectors = await engine.store.read(served_answers.unplaced, start, _ROWS_FOR_TOPICS)
    compared = None if vectors is None else await engine.retriever.compare(vectors)
    if vectors is None or compared is None:
        return []
    task, keys = await engine.store.task(), await engine.store.read(lessons.sample_keys, _LESSONS_FOR_TOPICS)
    taught = list((await engine.store.lessons(keys)).values())
    return await asyncio.to_thread(new_topics, task, examples, vectors, *compared, taught)


def _figures(
    connection: Connection, task: Task, start: datetime, now: datetime, topics: Sequence[Group]
) -> LiveReport:
    first, first_before = counts.hour_of(start), counts.hour_of(start - (now - start))
    hours = [
        *counts.by_hour(connection, task, first_before).items(),
        *audits.verdicts(connection, task).items(),
    ]
    before = sum((tally for hour, tally in hours if first_before <= hour < first), Tally())
    by_day: dict[date, Tally] = defaultdict(Tally)
    for hour, tally in hours:
        if hour >= first:
            by_day[date.fromisoformat(hour[:10])] += tally
    total, earliest = sum(by_day.values(), Tally()), min(by_day, default=now.date())
    days = (earliest + timedelta(passed) for passed in range((now.date() - earliest).days + 1))
    taught = lessons.count_by_label(connection, task) if task.labels else {}
    return LiveReport(
        **vars(Traffic.of(total)),
        task=task.name,
        since=start.isoformat(),
        before=Traffic.of(before) if before.amounts["served"] else None,
        days={day.isoformat(): Traffic.of(by_day[day]) for day in days},
        audits_waiting=audits.count_waiting(connection, task),
        labels=_label_mix(task, total, before, taught, lessons.count(connection, task)),
        topics=topics,
        reviewed=total.amounts["reviewed"],
        corrected=total.amounts["reviewed"] - total.amounts["agreed"],
        disputes=disputes.count(connection, task),
        cost=Cost.of(total),
    )


def _label_mix(
    task: Task, total: Tally, before: Tally, taught: Mapping[LabelValue, int], size: int
) -> list[LabelShare]:
    """The commonest first. A label that was renamed or merged counts as what it is now."""

    def by_label(tally: Tally) -> Counter[LabelValue]:
        found: Counter[LabelValue] = Counter()
        for key, times in tally.labels.items():
            found[task.spelt(key)] += times
        return found

    now, earlier = by_label(total), by_label(before)
    mix = [
        LabelShare(
            label=label,
            answers=now[label],
            share=now[label] / total.answered,
            share_before=earlier[label] / before.answered if before.answered else None,
            share_of_lessons=taught.get(label, 0) / max(size, 1),
        )
        for label in (task.values if total.answered else ())
    ]
    return sorted(mix, key=lambda entry: -entry.share)
