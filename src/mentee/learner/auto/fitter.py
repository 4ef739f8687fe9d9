"""Keeps a task's fit up to date, and stores it so that the next process need not make it again."""

import asyncio
import logging
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from sqlalchemy import Connection

from mentee.core.retrieval import Retriever
from mentee.core.session import TaskContext
from mentee.errors import MenteeError, StoreError
from mentee.example import Example, as_text
from mentee.kinds import KINDS
from mentee.learner.auto import fit
from mentee.learner.auto.classifier import Classifier, Questions
from mentee.learner.auto.features import Texts
from mentee.learner.auto.fit import Fit, FitInfo
from mentee.learner.auto.trials import newest_round
from mentee.memory import fits, lessons, tasks
from mentee.memory.fits import Trial
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.task import Task

log = logging.getLogger(__name__)

# Past these, a fit takes a sample of the lessons, so that it stays under a minute and a gigabyte or two.
_MOST_LESSONS = 30_000
_MOST_SCORES = 20_000_000
_MOST_QUESTIONS_WITH_OPTIONS = 5000
_SLOW_TO_FIT = 5000
# Between refits in the background, as a multiple of the time that the last took.
_REST = 4


class Fitter:
    def __init__(self, context: TaskContext, retriever: Retriever) -> None:
        self._context, self._retriever = context, retriever
        self._fit: Fit | None = None
        self._one_at_a_time = asyncio.Lock()
        self._refitting: asyncio.Task[None] | None = None

    async def cached(self, run: Run, task: Task) -> Fit:
        """One that may be a little behind, while a new one is made. Never one from before a forgetting."""
        if not (found := self._usable(task) or await self.stored(task)):
            return await self.current(run, task)
        if found.classifier is None and found.revision < task.revision:
            return await self.current(run, task)
        if found.revision < task.revision:
            self.refit_soon()
        return found

    async def current(self, run: Run, task: Task) -> Fit:
        async with self._one_at_a_time:
            found = self._usable(task)
            if not found or found.revision < task.revision:
                found = await self.stored(task)
            if not found or found.revision < task.revision:
                self._fit = found = await self._make(run)
            return found

    async def fresh(self, run: Run, task: Task) -> Fit:
        """One that no refit in the background is about to replace."""
        return await self._near_enough(task) or await self.current(run, task)

    async def finish(self) -> None:
        """Before closing, or short-lived programs would never get past the old fit."""
        if self._refitting:
            await self._refit(rest=0)

    def refit_soon(self) -> None:
        if self._refitting is None or self._refitting.done():
            self._refitting = asyncio.create_task(self._refit(_REST))

    async def stored(self, task: Task) -> Fit | None:
        def load(connection: Connection) -> Fit | None:
            with suppress(ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
                if row := fits.load(connection, task):
                    revision, about, data = row
                    return Fit(
                        task.key, task.index_epoch, revision, Classifier.from_bytes(data), FitInfo(**about)
                    )
            return None

        found, held = await self._context.read(load), self._usable(task)
        if found and not (held and held.revision >= found.revision):
            self._fit = found
        return self._usable(task)

    async def questions(
        self, run: Run, task: Task, some: Sequence[Example] | Sequence[Lesson], vectors: Vectors
    ) -> Questions:
        """`vectors` are those of the whole questions. Options need their own."""
        if not KINDS[task.kind].has_options:
            return Questions(Texts([task.text_to_embed(one.input, None) for one in some], vectors))
        sizes = [len(one.options or ()) for one in some]
        options = [option for one in some for option in one.options or ()]
        inputs = [as_text(one.input, task.settings.embedded_fields) or "?" for one in some]
        held = self._usable(task)
        by_text = dict(held.classifier.embedded if held and held.classifier else {})
        if new := [text for text in (*options, *inputs) if text not in by_text]:
            by_text |= zip(new, await run.embed(await self._retriever.embedder(run, task), new), strict=True)
        of_options, of_inputs = (np.stack([by_text[text] for text in texts]) for texts in (options, inputs))
        relevance = (of_options * np.repeat(of_inputs, sizes, axis=0)).sum(axis=1)
        return Questions(
            Texts(options, of_options),
            sizes,
            relevance,
            {text: by_text[text] for text in (*options, *inputs)},
        )

    def _usable(self, task: Task) -> Fit | None:
        held = self._fit
        return held if held and (held.task_key, held.epoch) == (task.key, task.index_epoch) else None

    async def _refit(self, rest: float) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            task = await self._context.read(lambda connection: tasks.require(connection, self._context.name))
            await self.fresh(Run(self._context.caller), task)
        except (CallError, MenteeError) as error:
            log.warning("The classifier could not be brought up to date: %s", error)
        await asyncio.sleep((loop.time() - began) * rest)

    async def _near_enough(self, task: Task) -> Fit | None:
        """A few corrections hardly move a fit on thousands of lessons, and another takes long to make."""
        held = self._usable(task) or await self.stored(task)
        if not held or held.info.labels != list(task.values) or len(held.info.verdicts.keys) < _SLOW_TO_FIT:
            return None
        changed = await self._context.read(lambda c: lessons.count_changed_since(c, task, held.revision))
        return held if changed * 1000 < len(held.info.verdicts.keys) else None

    async def _make(self, run: Run) -> Fit:
        context = self._context
        task, some, vectors, trials = await context.read(self._material)
        if not some or not (task.labels or KINDS[task.kind].has_options):
            return Fit(task.key, task.index_epoch, task.revision)
        if missing := [lesson for lesson in some if lesson.key not in vectors]:
            embedded = await self._retriever.embed(run, task, missing)
            vectors |= zip((lesson.key for lesson in missing), embedded, strict=True)
        questions = await self.questions(run, task, some, np.stack([vectors[one.key] for one in some]))
        if len(some) >= _SLOW_TO_FIT:
            log.info("Fitting the classifier on %s lessons.", f"{len(some):,}")
        made = await asyncio.to_thread(fit.make, task, some, questions, trials)
        if context.database.is_writable and made.classifier:
            about, data = made.info.model_dump(mode="json"), made.classifier.to_bytes()
            with suppress(StoreError):  # It only saves time, and a full disk should still predict.
                await context.write(partial(fits.save, task=task, about=about, classifier=data))
        return made

    def _material(self, connection: Connection) -> tuple[Task, list[Lesson], dict[int, Vectors], list[Trial]]:
        task = tasks.require(connection, self._context.name)
        trials = newest_round(fits.trials_of(connection, task))
        most = (
            min(_MOST_LESSONS, _MOST_SCORES // len(task.labels))
            if task.labels
            else _MOST_QUESTIONS_WITH_OPTIONS
        )
        keys = sorted({*lessons.sample_keys(connection, task, most), *(trial.lesson for trial in trials)})
        found = lessons.by_keys(connection, keys)
        return task, [found[key] for key in keys], lessons.vectors(connection, keys), trials
