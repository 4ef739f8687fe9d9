"""Keeps a task's fit up to date, and stores it so that the next process need not make it again."""

import asyncio
import logging
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sqlalchemy import Connection

from mentee.core.retrieval import Retriever
from mentee.core.session import TaskContext
from mentee.errors import MenteeError, StoreError
from mentee.example import Example, as_text
from mentee.kinds import KINDS
from mentee.learner.auto import fit, stacking
from mentee.learner.auto.classifier import Classifier, embedded_in
from mentee.learner.auto.features import Items, Questions
from mentee.learner.auto.fit import Fit, FitInfo
from mentee.learner.auto.probe import MAX_LESSONS_FOR_AUTO, MAX_PROBED, StateReader
from mentee.learner.auto.stacking import Trained, TrainingSet
from mentee.learner.auto.trials import newest_round
from mentee.memory import fits, lessons, states, tasks, unlabelled
from mentee.memory.fits import Trial
from mentee.memory.records import Lesson
from mentee.memory.unlabelled import UnlabelledRow
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.task import Label, Task

log = logging.getLogger(__name__)

# Past these, a fit takes a sample of the lessons, so that it stays under a minute and a gigabyte or two.
_MAX_LESSONS = 30_000
_MAX_SCORES = 20_000_000
_MAX_QUESTIONS_WITH_OPTIONS = 5000
_MAX_NAMES = 500
_QUICK_TO_FIT, _SLOW_TO_FIT = 500, 5000
# The pause between refits in the background, as a multiple of the time that the last took.
_REST = 4
_UNREADABLE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)


@dataclass(frozen=True)
class _Material:
    task: Task
    lessons: list[Lesson]
    vectors: dict[int, Vectors]
    trials: list[Trial]
    probe_basis: str | None
    states: dict[int, Vectors]
    unlabelled: list[UnlabelledRow]

    @property
    def signature(self) -> object:
        """Equal for two materials that give one classifier. Critiques and trials do not change it."""
        task, labelled = self.task, [(lesson.key, lesson.label) for lesson in self.lessons]
        rows = [row.key for row in self.unlabelled]
        return (
            task.key,
            task.index_epoch,
            task.kind,
            task.labels,
            labelled,
            self.probe_basis,
            set(self.states),
            rows,
        )


class Fitter:
    def __init__(self, context: TaskContext, retriever: Retriever) -> None:
        self._context, self._retriever = context, retriever
        self._fit: Fit | None = None
        self._trained: tuple[object, Trained] | None = None
        self._embedded: dict[str, Vectors] = {}
        self._embedded_for: tuple[int, int] | None = None
        self._unsaved_states: dict[str, dict[int, Vectors]] = {}
        self._fitting, self._reading = asyncio.Lock(), asyncio.Lock()
        self._refitting: asyncio.Task[None] | None = None
        self._probing: asyncio.Task[None] | None = None
        self._failed_basis: str | None = None

    async def cached(self, run: Run, task: Task) -> Fit:
        """A fit that may be a little behind, while a new one is made. Never one from before a forgetting."""
        found = self._usable(task) or await self.stored(task)
        if found is None or (found.classifier is None and found.revision < task.revision):
            return await self.current(run, task)
        if found.revision < task.revision:
            self.refit_soon()
        return found

    async def current(self, run: Run, task: Task) -> Fit:
        """A fit of this revision of the task, or of a later one."""
        async with self._fitting:
            found = self._usable(task)
            if not found or found.revision < task.revision:
                found = await self.stored(task)
            if not found or found.revision < task.revision:
                self._fit = found = await self._make(run)
            return found

    async def fresh(self, run: Run, task: Task) -> Fit:
        """A fit that no refit in the background is about to replace."""
        return await self._near_enough(task) or await self.current(run, task)

    async def with_probe(self, run: Run, reader: StateReader) -> Fit:
        """A current fit with a probe for this reader. The lessons that have no state yet are read first."""
        task = reader.task
        async with self._reading:
            keys = await self._context.read(
                lambda connection: lessons.sample_keys(connection, task, MAX_PROBED)
            )
            held = self._usable(task) or await self.stored(task)
            if held and held.info.probe_basis == reader.basis and set(keys) <= set(held.info.probed):
                return await self.fresh(run, task)
            found = await self._context.read(partial(states.load, task=task, basis=reader.basis))
            found |= self._unsaved_states.get(reader.basis, {})
            if not self._context.database.is_writable:
                self._unsaved_states = {reader.basis: found}
            missing = [key for key in keys if key not in found]
            if missing:
                await reader.read_lessons(run, missing, found)
            async with self._fitting:
                self._fit = await self._make(run, reader.basis)
            return self._fit

    async def finish(self) -> None:
        """Complete a refit before closing, or short-lived programs would never get past the old fit."""
        if self._probing:
            await self._probing
        if self._refitting:
            await self._refit(rest=0)

    def probe_soon(self, reader: StateReader) -> None:
        """Read the lessons in the background, unless that has failed under this prompt before."""
        if (self._probing is None or self._probing.done()) and reader.basis != self._failed_basis:
            self._probing = asyncio.create_task(self._probe(reader))

    def refit_soon(self) -> None:
        if self._refitting is None or self._refitting.done():
            self._refitting = asyncio.create_task(self._refit(_REST))

    async def refit_if_quick(self) -> None:
        """After a correction. A slow refit is left to the next prediction, so that nobody waits here."""
        task = await self._context.task()
        if await self._context.read(partial(lessons.count, task=task)) < _QUICK_TO_FIT:
            self.refit_soon()

    async def stored(self, task: Task) -> Fit | None:
        """The newest fit that is in the memory or at hand, however far behind it is."""

        def load(connection: Connection) -> tuple[Fit | None, dict[str, Vectors]]:
            found, embedded = None, {}
            row = fits.load(connection, task)
            if row:
                revision, info, data = row
                with suppress(*_UNREADABLE):
                    embedded = embedded_in(data)
                    found = Fit(
                        task.key, task.index_epoch, revision, Classifier.from_bytes(data), FitInfo(**info)
                    )
            return found, embedded

        found, embedded = await self._context.read(load)
        self._known_vectors(task).update(embedded)
        held = self._usable(task)
        if found and not (held and held.revision >= found.revision):
            self._fit = found
        return self._usable(task)

    async def questions(
        self, run: Run, task: Task, rows: Sequence[Example] | Sequence[Lesson], vectors: Vectors
    ) -> Questions:
        """What the classifier reads of these rows. `vectors` are those of the whole questions."""
        return await self._questions(run, task, rows, vectors, {})

    async def _questions(
        self,
        run: Run,
        task: Task,
        rows: Sequence[Example] | Sequence[Lesson],
        vectors: Vectors,
        used: dict[str, Vectors],
    ) -> Questions:
        if not KINDS[task.kind].has_options:
            return Questions(Items.of(task, rows, vectors))
        sizes = [len(row.options or ()) for row in rows]
        options = [option for row in rows for option in row.options or ()]
        inputs = [as_text(row.input, task.settings.embedded_fields) or "?" for row in rows]
        of_options, of_inputs = np.split(
            await self._embed(run, task, [*options, *inputs], used), [len(options)]
        )
        relevance = (of_options * np.repeat(of_inputs, sizes, axis=0)).sum(axis=1)
        return Questions(Items(options, of_options), sizes, relevance)

    async def _embed(self, run: Run, task: Task, texts: Sequence[str], used: dict[str, Vectors]) -> Vectors:
        """Vectors that the last fit kept are not paid for again. All these also go into `used`."""
        known = self._known_vectors(task)
        used |= {text: known[text] for text in texts if text in known}
        new = [text for text in texts if text not in used]
        if new:
            used |= zip(new, await run.embed(await self._retriever.embedder(run, task), new), strict=True)
        return np.stack([used[text] for text in texts])

    def _known_vectors(self, task: Task) -> dict[str, Vectors]:
        if self._embedded_for != (task.key, task.index_epoch):
            self._embedded, self._embedded_for = {}, (task.key, task.index_epoch)
        return self._embedded

    def _usable(self, task: Task) -> Fit | None:
        held = self._fit
        return held if held and (held.task_key, held.epoch) == (task.key, task.index_epoch) else None

    async def _probe(self, reader: StateReader) -> None:
        try:
            await self.with_probe(Run(self._context.caller), reader)
        except (CallError, MenteeError) as error:
            self._failed_basis = reader.basis
            log.warning("auto goes without the probe, since the lessons could not be read: %s", error)

    async def _refit(self, rest: float) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            await self.fresh(Run(self._context.caller), await self._context.task())
        except (CallError, MenteeError) as error:
            log.warning("The classifier could not be brought up to date: %s", error)
        await asyncio.sleep((loop.time() - began) * rest)

    async def _near_enough(self, task: Task) -> Fit | None:
        """A few corrections hardly move a fit on thousands of lessons, and another takes long to make."""
        held = self._usable(task) or await self.stored(task)
        if not held or held.info.labels != list(task.values) or len(held.info.left_out.keys) < _SLOW_TO_FIT:
            return None
        if held.info.targets != task.settings.targets:
            return None
        changed = await self._context.read(
            partial(lessons.count_changed_since, task=task, revision=held.revision)
        )
        return held if changed * 1000 < len(held.info.left_out.keys) else None

    async def _make(self, run: Run, probe_basis: str | None = None) -> Fit:
        """Without a `probe_basis`, the probe is fitted on whichever states are there. No model is called."""
        material = await self._context.read(partial(self._material, probe_basis))
        task = material.task
        if not material.lessons or not (task.labels or KINDS[task.kind].has_options):
            return Fit(task.key, task.index_epoch, task.revision)
        if self._trained is None or self._trained[0] != material.signature:
            self._trained = (material.signature, await self._train(run, material))
        trained = self._trained[1]
        made = await asyncio.to_thread(
            fit.make, task, material.lessons, trained, material.trials, material.probe_basis
        )
        if self._context.database.is_writable:
            info, data = made.info.model_dump(mode="json"), trained.classifier.to_bytes()
            with suppress(StoreError):  # It only saves time, and a full disk should still predict.
                await self._context.write(partial(fits.save, task=task, about=info, classifier=data))
        return made

    async def _train(self, run: Run, material: _Material) -> Trained:
        task, taught, vectors = material.task, material.lessons, material.vectors
        missing = [lesson for lesson in taught if lesson.key not in vectors]
        if missing:
            embedded = await self._retriever.embed(run, task, missing)
            vectors |= zip((lesson.key for lesson in missing), embedded, strict=True)
        used: dict[str, Vectors] = {}
        of_lessons = np.stack([vectors[lesson.key] for lesson in taught])
        names = None
        if 0 < len(task.labels) <= _MAX_NAMES and len(taught) <= stacking.MAX_LESSONS_WITH_NAMES:
            texts = list(map(name_text, task.labels))
            names = Items(texts, await self._embed(run, task, texts, used))
        data = TrainingSet(
            questions=await self._questions(run, task, taught, of_lessons, used),
            truths=fit.truths_of(task, taught),
            encoding=KINDS[task.kind].encoding(task, None),
            names=names,
            states={
                i: material.states[row.key] for i, row in enumerate(taught) if row.key in material.states
            },
            unlabelled=await self._unlabelled_vectors(run, task, material.unlabelled),
        )
        self._known_vectors(task).update(used)
        if len(taught) >= _SLOW_TO_FIT:
            log.info("Fitting the classifier on %s lessons.", f"{len(taught):,}")
        trained = await asyncio.to_thread(stacking.train, data)
        return replace(trained, classifier=replace(trained.classifier, embedded=used))

    async def _unlabelled_vectors(
        self, run: Run, task: Task, rows: Sequence[UnlabelledRow]
    ) -> Vectors | None:
        context = self._context
        vectors = {row.key: row.vector for row in rows if row.vector is not None}
        missing = [row for row in rows if row.vector is None]
        with context.progress.track("Embedding unlabelled rows", len(missing)) as advance:
            for batch in tasks.in_batches(missing, 256):
                texts, keys = (
                    [task.text_to_embed(row.input, None) for row in batch],
                    [row.key for row in batch],
                )
                embedded = await run.embed(await self._retriever.embedder(run, task), texts)
                if context.database.is_writable:
                    await context.write(
                        partial(unlabelled.save_vectors, task=task, keys=keys, vectors=embedded)
                    )
                vectors |= zip(keys, embedded, strict=True)
                advance(len(batch))
        return np.stack([vectors[row.key] for row in rows]) if rows else None

    def _material(self, probe_basis: str | None, connection: Connection) -> _Material:
        task = tasks.require(connection, self._context.name)
        trials = newest_round(fits.trials_of(connection, task))
        limit = (
            min(_MAX_LESSONS, _MAX_SCORES // len(task.labels)) if task.labels else _MAX_QUESTIONS_WITH_OPTIONS
        )
        keys = sorted({*lessons.sample_keys(connection, task, limit), *(trial.lesson for trial in trials)})
        found = lessons.by_keys(connection, keys)
        if probe_basis is None and len(keys) <= MAX_LESSONS_FOR_AUTO:
            probe_basis = next(iter(self._unsaved_states), None) or states.commonest_basis(connection, task)
        hidden = {}
        if probe_basis:
            hidden = states.load(connection, task, probe_basis) | self._unsaved_states.get(probe_basis, {})
            hidden = {
                key: hidden[key] for key in lessons.sample_keys(connection, task, MAX_PROBED) if key in hidden
            }
        can_self_train = KINDS[task.kind].can_self_train and len(keys) <= stacking.MAX_LESSONS_TO_SELF_TRAIN
        return _Material(
            task=task,
            lessons=[found[key] for key in keys],
            vectors=lessons.vectors(connection, keys),
            trials=trials,
            probe_basis=probe_basis,
            states=hidden,
            unlabelled=list(unlabelled.each(connection, task, without_lessons=True))
            if can_self_train
            else [],
        )


def name_text(label: Label) -> str:
    name = " ".join(label.name.replace("_", " ").replace("/", " ").split()) or label.name
    return f"{name}: {label.description}" if label.description else name
