"""The lessons that a written rule or a new label may contradict, and that still wait for a person."""

from sqlalchemy import Connection

from mentee.learner.conflicts import Conflict, find_conflicts
from mentee.learner.engine import Engine
from mentee.memory import changes, lessons, versions
from mentee.task import Task

_CHANGES_READ = 1000


async def unchecked_conflicts(engine: Engine, limit: int) -> list[Conflict]:
    return await engine.store.read(_unchecked, await find_conflicts(engine, limit))


def _unchecked(connection: Connection, task: Task, found: list[Conflict]) -> list[Conflict]:
    histories = lessons.histories(connection, list({conflict.lesson.key for conflict in found}))
    pinned_at, labels_edited_at = _pinned_at(connection, task), _labels_edited_at(connection, task)

    def is_checked(conflict: Conflict) -> bool:
        written_at = pinned_at.get(conflict.rule, labels_edited_at)
        return any(one.source != "file" and one.at > written_at for one in histories[conflict.lesson.key])

    return [conflict for conflict in found if not is_checked(conflict)]


def _pinned_at(connection: Connection, task: Task) -> dict[str, str]:
    """Since when each pinned rule has stood as it is."""
    times: dict[str, str] = {}
    for version in versions.history(connection, task):
        times = {rule.text: times.get(rule.text, version.at) for rule in version.rules if rule.pinned}
    return times


def _labels_edited_at(connection: Connection, task: Task) -> str:
    return next((one.at for one in changes.log(connection, task, _CHANGES_READ) if one.kind == "labels"), "")
