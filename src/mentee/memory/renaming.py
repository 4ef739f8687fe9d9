"""Gives a task another name."""

from mentee.errors import InputError
from mentee.memory import tasks
from mentee.memory.db.base import Database
from mentee.memory.forgetting import tombstones, wiping
from mentee.memory.serving import jobs
from mentee.task import ADVICE


def rename_task(database: Database, name: str, new_name: str) -> None:
    new_name = tasks.checked_name(new_name)
    with database.write() as connection:
        task = tasks.require(connection, name)
        if new_name == name:
            return
        if task.holds_advice or new_name == ADVICE:
            raise InputError(f"The agent finds its memory by the name '{ADVICE}'.", "Leave that to it.")
        if tasks.find(connection, new_name):
            raise InputError(f"There is a task '{new_name}' already.", "Choose another name.")
        if jobs.is_busy(connection, task):
            raise InputError(f"Task '{name}' has work under way.", "Wait for it, or stop it.")
        tasks.change(connection, task, name=new_name)
        tombstones.follow_renaming(connection, task, new_name)
        jobs.restart_all(connection, task)
        # The cache holds replies under the old name, where forgetting would no longer find them.
        wiping.note_due(connection, task)
    wiping.finish(database)
