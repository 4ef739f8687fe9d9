"""How each lesson was chosen. Only those that were not picked for being hard can show a task's accuracy.

Whatever chooses rows says so in their metadata, under `SAMPLING_COLUMN`: `RANDOM` for a row that was drawn
at random, as an audit is, and any other word for one that was picked.
"""

from collections.abc import Sequence

from sqlalchemy import Connection

from mentee.data.columns import SAMPLING_COLUMN
from mentee.memory import lessons
from mentee.memory.records import Lesson

RANDOM = "random"


def picked_keys(connection: Connection, among: Sequence[Lesson]) -> set[int]:
    """Those that are marked as picked, and the unmarked ones that began as a correction or a review."""
    marks = {lesson.key: lesson.metadata.get(SAMPLING_COLUMN) for lesson in among}
    reviewed = [lesson.key for lesson in among if lesson.source != "file" and not marks[lesson.key]]
    histories = lessons.histories(connection, reviewed)
    return {key for key, mark in marks.items() if mark and mark != RANDOM} | {
        key for key, history in histories.items() if not history or history[0].source != "file"
    }
