"""Does the background jobs. Each kind resumes by itself, so one that is cut short is simply begun again."""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from mentee.core.session import Workbench
from mentee.errors import MenteeError
from mentee.learner.options import LearnConfig
from mentee.learner.report import LearningReport
from mentee.memory import jobs
from mentee.memory.db.base import Unavailable
from mentee.memory.jobs import Job
from mentee.progress import Advance, Progress
from mentee.server.recorder import Recorder, charged_to
from mentee.server.task_service import TaskService
from mentee.server.uploads import label_file

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1.0


class _Watched(Progress):
    def __init__(self) -> None:
        super().__init__(visible=False)
        self.now: dict[str, Any] | None = None

    @contextmanager
    def track(self, title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
        state: dict[str, Any] = {"step": title, "done": done, "total": total}
        self.now = state if total else self.now
        yield lambda amount: state.update(done=state["done"] + amount)


class Worker:
    def __init__(self, bench: Workbench, recorder: Recorder) -> None:
        self._bench, self._recorder = bench, recorder
        self._has_news = asyncio.Event()

    def wake(self) -> None:
        self._has_news.set()

    async def work(self) -> None:
        bench = self._bench
        while bench.database.is_writable:
            self._has_news.clear()
            try:
                due = await bench.read(jobs.due) if await bench.exists() else None
                holder = secrets.token_hex(8)
                if due and (job := await bench.writer.write(partial(jobs.claim, holder=holder))):
                    await self._hold(job, holder)
                    continue
            except MenteeError as error:
                log.warning("Background work is waiting: %s", error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), _SECONDS_BETWEEN_LOOKS)

    async def _hold(self, job: Job, holder: str) -> None:
        """Renews the lease while the job runs, and stops the job if it is forgotten or taken over."""
        bench = self._bench.for_task(job.task, self._bench.chosen)
        bench.progress = progress = _Watched()
        change = partial(jobs.change, id=job.id, holder=holder)
        doing = asyncio.create_task(self._outcome(job, TaskService(bench)))
        try:
            while not (await asyncio.wait([doing], timeout=_SECONDS_BETWEEN_LOOKS))[0]:
                lease = time.time() + jobs.LEASE_SECONDS
                if not await bench.writer.write(
                    partial(change, progress=progress.now and dict(progress.now), leased_until=lease)
                ):
                    return
            await self._recorder.flush()
            await bench.writer.write(partial(change, progress=None, **doing.result()))
        finally:
            if doing.cancel():
                await asyncio.wait([doing])
                await bench.writer.write(partial(change, state="queued", leased_until=0))

    async def _outcome(self, job: Job, task_service: TaskService) -> dict[str, Any]:
        charged_to.set(job.task)
        report = LearningReport()
        try:
            if job.kind == "label":
                return await label_file(job, task_service, self._recorder)
            if job.kind == "learn":
                await task_service.learning.go_on(
                    job.order["lessons"], LearnConfig(max_critiques=job.order["max_critiques"]), report
                )
            elif job.kind == "review":
                await task_service.learning.follow_up(report)
            else:
                await task_service.learning.distil(report)
        except Unavailable:
            raise  # Its lease runs out, and it is begun again.
        except Exception as error:
            is_ours = isinstance(error, MenteeError)
            log.warning("A job of task '%s' failed: %s", job.task, error, exc_info=not is_ours)
            return {
                "state": "failed",
                "message": str(error) if is_ours else "See the server's log.",
                "file": None,
            }
        return {"state": "partial" if report.problems else "done", "message": str(report).partition("\n")[2]}
