"""Does the background jobs, and shows their progress. One that is cut short is simply begun again."""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from mentee.errors import MenteeError
from mentee.learning import learn as learning
from mentee.learning.options import LearnConfig
from mentee.learning.report import LearningReport
from mentee.memory import lessons
from mentee.memory.db.base import Unavailable
from mentee.memory.serving import jobs
from mentee.memory.serving.jobs import Job
from mentee.messages import collecting_notices, rendered
from mentee.models.errors import CallError
from mentee.prediction.engine import Engine
from mentee.progress import Advance, Progress
from mentee.server.jobs import label_file, run_test, suggest_rows, teach_student
from mentee.server.recorder import Recorder, charged_to
from mentee.session import TaskContext

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1.0


class JobProgress(Progress):
    def __init__(self) -> None:
        super().__init__(visible=False)
        self.now: dict[str, Any] | None = None

    @contextmanager
    def track(self, title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
        outer = self.now
        state: dict[str, Any] = {"step": title, "done": done, "total": total}
        if total:
            self.now = state
        try:
            yield lambda amount: state.update(done=state["done"] + amount)
        finally:
            if self.now is state:
                self.now = outer


current_job: ContextVar[JobProgress | None] = ContextVar("current_job", default=None)


class SharedProgress(Progress):
    """For what all tasks share, such as downloading a model. It shows in the log and in its job."""

    @contextmanager
    def track(self, title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
        job = current_job.get() or JobProgress()
        with super().track(title, total, done) as in_log, job.track(title, total, done) as in_job:

            def advance(amount: int) -> None:
                in_log(amount)
                in_job(amount)

            yield advance


class Worker:
    def __init__(self, context: TaskContext, snapshot: str | None, recorder: Recorder) -> None:
        self._context, self._snapshot, self._recorder = context, snapshot, recorder
        self._store = context.store.whole
        self._has_news = asyncio.Event()

    def wake(self) -> None:
        self._has_news.set()

    async def work(self) -> None:
        while self._store.database.is_writable:
            self._has_news.clear()
            try:
                due = await self._store.read(jobs.due) if await self._store.exists() else None
                holder = secrets.token_hex(8)
                job = await self._store.write(jobs.claim, holder) if due else None
                if job:
                    await self._hold(job, holder)
                    continue
            except MenteeError as error:
                log.warning("Background work is waiting: %s", error.render("shell"))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _SECONDS_BETWEEN_LOOKS)

    async def _hold(self, job: Job, holder: str) -> None:
        """Renews the lease while the job runs, and ends the job if it is stopped, forgotten or taken over."""
        progress = JobProgress()
        engine = Engine(replace(self._context.renamed(job.task), progress=progress), self._snapshot)

        async def change(**values: Any) -> bool:
            return await self._store.write(
                lambda connection: jobs.change(connection, job.id, holder, **values)
            )

        async def do() -> tuple[dict[str, Any], list[str]]:
            with collecting_notices(private=True) as notices:
                return await self._outcome(job, engine), rendered(notices, "client")

        current_job.set(progress)
        doing = asyncio.create_task(do())
        try:
            while not (await asyncio.wait([doing], timeout=_SECONDS_BETWEEN_LOOKS))[0]:
                lease = time.time() + jobs.LEASE_SECONDS
                if not await change(progress=progress.now and dict(progress.now), leased_until=lease):
                    return
            await self._recorder.flush()
            await self._store.write(jobs.finish, job.id, holder, *doing.result())
        finally:
            if doing.cancel():
                await asyncio.wait([doing])
                await change(state="queued", leased_until=0)

    async def _outcome(self, job: Job, engine: Engine) -> dict[str, Any]:
        charged_to.set(job.task)
        report = LearningReport()
        try:
            if job.kind == "label":
                return await label_file(job, engine, self._recorder)
            if job.kind == "suggest":
                return await suggest_rows(job, engine, self._recorder)
            if job.kind == "student":
                return await teach_student(job, engine)
            if job.kind == "test":
                return await run_test(job, engine)
            if job.kind == "learn":
                taught = await engine.store.lessons(job.order["lessons"])
                config = LearnConfig(max_critiques=job.order["max_critiques"])
                await learning.learn_stored(engine, list(taught.values()), config, report)
            elif job.kind == "review":
                corrections = await engine.store.read(lessons.unreviewed_corrections)
                await learning.critique_corrections(engine, corrections, report)
            else:
                report = await learning.refresh_guidance(engine)
        except Unavailable:
            raise  # Its lease runs out, and it is begun again.
        except (MenteeError, CallError) as error:
            log.warning("A job of task '%s' failed: %s", job.task, error.message.render("shell"))
            return {"state": "failed", "message": error.message.render("client")}
        except Exception as error:
            log.warning("A job of task '%s' failed: %s", job.task, error, exc_info=True)
            return {"state": "failed", "message": "See the server's log."}
        summary = report.render("client").partition("\n")[2]
        return {"state": "partial" if report.problems else "done", "message": summary}
