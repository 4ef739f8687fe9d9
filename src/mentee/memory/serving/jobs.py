"""Background work, kept in the memory so that it outlives a server. A lease gives each job one worker."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from mentee.errors import InputError, NotFound
from mentee.memory.db.schema import jobs, tasks
from mentee.memory.forgetting import tombstones
from mentee.task import Task
from mentee.util.text import excerpt, storable

Kind = Literal["learn", "review", "distil", "label", "suggest", "student", "test"]
State = Literal["queued", "running", "done", "partial", "failed", "stopped"]

KINDS_WITH_A_FILE = ("label", "suggest", "student")
LEASE_SECONDS = 10
RETENTION_SECONDS = 7 * 24 * 3600

# A job's file is the upload, for as long as it may be needed again, followed by the result.
_UPLOAD_BYTES = "upload_bytes"
_HAS_RESULT = "has_result"
_NOTICES = "notices"
_UNFINISHED = jobs.c.state.in_(("queued", "running"))
_RELEASE = update(jobs).values(holder=None, leased_until=0)


@dataclass(frozen=True)
class Job:
    task: str
    id: str
    kind: Kind
    state: State
    order: Mapping[str, Any]
    progress: Mapping[str, Any] | None
    message: str | None
    created: float

    @property
    def is_finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def notices(self) -> list[str]:
        """Those of its last run, worded for a client."""
        return list(self.order.get(_NOTICES, ())) if self.is_finished else []

    @property
    def has_file(self) -> bool:
        return self.kind in KINDS_WITH_A_FILE

    @property
    def has_result(self) -> bool:
        """The rows that were labelled stay on offer, even if trying the rest again has failed."""
        has_ended_well = self.kind == "label" and self.state in ("done", "partial") and bool(self.order)
        return has_ended_well or (self.is_finished and _HAS_RESULT in self.order)

    @property
    def can_retry(self) -> bool:
        """Trying a job that suggests rows again chooses the next ones, so it may have gone well."""
        has_material = not self.has_file or bool(self.order.get(_UPLOAD_BYTES))
        has_more_to_do = self.state != "done" or self.kind == "suggest"
        return self.is_finished and has_more_to_do and has_material


_QUERY = select(tasks.c.name, *(jobs.c[name] for name in list(Job.__dataclass_fields__)[1:])).join_from(
    jobs, tasks
)


def add(
    connection: Connection, task: Task, kind: Kind, order: Mapping[str, Any], file: bytes | None = None
) -> Job:
    """If the same work is waiting already, that job is returned."""
    identical = _QUERY.where(
        jobs.c.task == task.key, jobs.c.kind == kind, jobs.c.state == "queued", jobs.c.order == order
    )
    row = connection.execute(identical).first() if file is None else None
    if row:
        return Job(*row)
    if file is not None:
        order = {**order, _UPLOAD_BYTES: len(file)}
    job = Job(task.name, f"job-{secrets.token_hex(8)}", kind, "queued", order, None, None, time.time())
    connection.execute(insert(jobs).values(vars(job) | {"task": task.key, "file": file}))
    return job


def count_unfinished(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(_UNFINISHED)) or 0


def is_busy(connection: Connection, task: Task) -> bool:
    """Whether a job that a client started is unfinished. Those that critique corrections do not count."""
    started = select(jobs.c.key).where(jobs.c.task == task.key, jobs.c.kind != "review", _UNFINISHED)
    return connection.scalar(started.limit(1)) is not None


def restart_all(connection: Connection, task: Task) -> None:
    """Take a task's unfinished jobs from their workers, so that they are begun again."""
    connection.execute(_RELEASE.where(jobs.c.task == task.key, _UNFINISHED).values(state="queued"))


def due(connection: Connection) -> Job | None:
    """Return the oldest free job, unless its task has a similar one running, which may pay for the same."""
    is_held = _UNFINISHED & (jobs.c.leased_until > time.time())
    held = (Job(*row) for row in connection.execute(_QUERY.where(is_held)))
    busy = {(job.task, job.has_file) for job in held}
    waiting = [
        Job(*row) for row in connection.execute(_QUERY.where(_UNFINISHED, ~is_held).order_by(jobs.c.key))
    ]
    return next((job for job in waiting if (job.task, job.has_file) not in busy), None)


def claim(connection: Connection, holder: str) -> Job | None:
    if job := due(connection):
        lease = {"state": "running", "holder": holder, "leased_until": time.time() + LEASE_SECONDS}
        connection.execute(update(jobs).where(jobs.c.id == job.id).values(lease))
    return job


def change(connection: Connection, id: str, holder: str, **values: Any) -> bool:
    """Update a job. Returns False if it has been forgotten, ended or taken over meanwhile."""
    is_ours = (jobs.c.id == id) & (jobs.c.holder == holder) & _UNFINISHED
    return bool(connection.execute(update(jobs).where(is_ours).values(values)).rowcount)


def finish(
    connection: Connection, id: str, holder: str, values: Mapping[str, Any], notices: list[str]
) -> None:
    """End a job with these values, and keep the notices of its run."""
    if change(connection, id, holder, progress=None, **values):
        order = {**require(connection, id).order, _NOTICES: notices}
        connection.execute(update(jobs).where(jobs.c.id == id).values(order=order))


def stop(connection: Connection, id: str) -> Job:
    """Its worker finds out when it next renews the lease. A job that has ended stays as it is."""
    connection.execute(_RELEASE.where(jobs.c.id == id, _UNFINISHED).values(state="stopped", progress=None))
    return require(connection, id)


def retry(connection: Connection, id: str) -> Job:
    job = require(connection, id)
    if job.can_retry:
        connection.execute(_RELEASE.where(jobs.c.id == id).values(state="queued", message=None))
    elif job.is_finished:
        raise InputError("That job has nothing left to try again.", "Upload the file again.")
    return require(connection, id)


def of_task(connection: Connection, task: Task) -> list[Job]:
    shown = _QUERY.where(jobs.c.task == task.key, jobs.c.kind != "review").order_by(jobs.c.key.desc())
    return [Job(*row) for row in connection.execute(shown.limit(50))]


def require(connection: Connection, id: str) -> Job:
    if row := connection.execute(_QUERY.where(jobs.c.id == storable(id))).first():
        return Job(*row)
    raise NotFound(f"There is no job '{excerpt(id)}'.", "Finished ones are kept for a week.")


def upload_of(connection: Connection, job: Job) -> bytes:
    return _file_of(connection, job)[: job.order.get(_UPLOAD_BYTES)]


def result_of(connection: Connection, job: Job) -> bytes:
    """Return the labelled file, which is empty if there is none."""
    if not job.has_result:
        return b""
    return _file_of(connection, job)[job.order.get(_UPLOAD_BYTES) :]


def with_result(job: Job, upload: bytes, result: bytes) -> dict[str, Any]:
    """Return the values that store a result. Give an empty `upload` if no retry will need it."""
    return {"order": {**job.order, _UPLOAD_BYTES: len(upload), _HAS_RESULT: True}, "file": upload + result}


def ids_with_files(connection: Connection, task: Task) -> list[str]:
    return list(
        connection.scalars(select(jobs.c.id).where(jobs.c.task == task.key, jobs.c.file.is_not(None)))
    )


def may_be_copied(connection: Connection) -> ColumnElement[bool]:
    """Return the condition that a job holds no file of a task that has masks."""
    described = connection.execute(select(tasks.c.key, tasks.c.settings))
    is_masked = jobs.c.task.in_([key for key, settings in described if settings.get("mask")])
    return ~(is_masked & jobs.c.kind.in_(KINDS_WITH_A_FILE))


def remove(connection: Connection, id: str) -> None:
    connection.execute(delete(jobs).where(jobs.c.id == id))


def expire(connection: Connection) -> None:
    is_old = (jobs.c.created < time.time() - RETENTION_SECONDS) | (jobs.c.kind == "review")
    connection.execute(delete(jobs).where(is_old, ~_UNFINISHED))


def forget_files(connection: Connection, task: Task) -> None:
    """Delete what may hold a forgotten text: the jobs' files, their names, messages and notices."""
    message = "The file was deleted, because something in this task was forgotten. Upload it again."
    tombstones.leave(connection, task, ids_with_files(connection, task))
    update_jobs = update(jobs).where(jobs.c.task == task.key)
    connection.execute(update_jobs.values(message=None))
    with_files = update_jobs.where(jobs.c.kind.in_(KINDS_WITH_A_FILE))
    connection.execute(with_files.where(_UNFINISHED).values(state="failed"))
    connection.execute(with_files.values(message=message, file=None, order={}))
    for row in connection.execute(_QUERY.where(jobs.c.task == task.key)).all():
        kept = {part: value for part, value in row.order.items() if part not in ("name", _NOTICES)}
        connection.execute(update_jobs.where(jobs.c.id == row.id).values(order=kept))


def _file_of(connection: Connection, job: Job) -> bytes:
    return connection.scalar(select(jobs.c.file).where(jobs.c.id == job.id)) or b""
