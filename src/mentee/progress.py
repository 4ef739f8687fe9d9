"""Progress of long work, on standard error: a bar in a terminal or notebook, occasional lines in a log."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from mentee.util.concurrency import Item, for_each

Advance = Callable[[int], None]

_SECONDS_BETWEEN_LINES = 15
_SECONDS_FOR_A_PACE = 10


class Progress:
    def __init__(self, visible: bool = True) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False) if visible else None

    @contextmanager
    def track(self, title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
        """Yield a function to call with each amount of work that is finished."""
        console = self._console
        if console is None or total == 0:
            yield lambda amount: None
        elif console.is_terminal or console.is_jupyter:
            with _bar(console, total) as bar:
                task = bar.add_task(title, total=total, completed=done)
                yield lambda amount: bar.advance(task, amount)
        else:
            yield _Lines(console, title, total, done).advance

    async def each(
        self,
        title: str,
        items: Collection[Item],
        work: Callable[[Item], Awaitable[object]],
        width: Callable[[], float],
    ) -> None:
        """Work on the items as `for_each` does, and count those that are done."""

        async def work_and_count(item: Item) -> None:
            await work(item)
            advance(1)

        with self.track(title, len(items)) as advance:
            await for_each(items, work_and_count, width)


def _bar(console: Console, total: int | None) -> bars.Progress:
    is_countable = total is None or total < 10_000_000
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn() if is_countable else bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=180,
    )


class Pace:
    """It is timed from the first piece of work, since that one also waits for models to load."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._done = 0

    def advance(self, amount: int) -> None:
        if self._began is None:
            self._began = time.monotonic()
        else:
            self._done += amount

    def seconds_for(self, amount: int) -> float | None:
        """How long this much work takes, once that can be told."""
        elapsed = 0 if self._began is None else time.monotonic() - self._began
        return (
            elapsed / self._done * max(amount, 0) if self._done and elapsed >= _SECONDS_FOR_A_PACE else None
        )


class _Lines:
    def __init__(self, console: Console, title: str, total: int | None, done: int) -> None:
        self._console, self._title, self._total = console, title, total
        self._done = done
        self._printed = time.monotonic()
        self._pace = Pace()

    def advance(self, amount: int) -> None:
        if not amount:
            return
        self._done += amount
        now = time.monotonic()
        self._pace.advance(amount)
        if now - self._printed < _SECONDS_BETWEEN_LINES:
            return
        self._printed = now
        if self._total is None:
            self._console.print(f"{self._title}: {self._done:,} done")
            return
        line = f"{self._title}: {self._done / self._total:.0%}"
        if (seconds := self._pace.seconds_for(self._total - self._done)) is not None:
            line += f", {timedelta(seconds=round(seconds))} left"
        self._console.print(line)
