"""The progress of a job, as its client sees it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mentee.progress import Advance, Progress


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
