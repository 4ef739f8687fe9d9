"""Holds a task's fit and keeps it up to date. It is stored, so that the next process need not make it."""

import asyncio
import logging
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from mentee.classifier import stacking
from mentee.classifier.classifier import Classifier, embedded_in
from mentee.classifier.features import Items, Questions
from mentee.classifier.fit import Fit, FitInfo, Material, fit, refit
from mentee.errors import MenteeError, StoreError
from mentee.example import Example, as_text
from mentee.kinds import kind_of
from mentee.kinds.labels import Labels
from mentee.memory import lessons, sampling, tasks, unlabelled
from mentee.memory.derived import fits, states
from mentee.memory.guidance import rule_tree, versions
from mentee.memory.guidance.evidence import newest_round
from mentee.memory.records import Lesson, Trial
from mentee.memory.unlabelled import UnlabelledRow
from mentee.messages import Message, notify
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.prediction.probe import MAX_LESSONS_FOR_AUTO, MAX_PROBED, StateReader
from mentee.retrieval.embedding import is_long
from mentee.retrieval.long_texts import embed_rest, lesson_rests
from mentee.retrieval.retriever import Retriever
from mentee.session import TaskContext
from mentee.task import Label, Task

# Past these, a fit takes a sample of the lessons, so that it stays under a minute and a gigabyte or two.
_MAX_LESSONS = 30_000
_MAX_SCORES = 20_000_000
_MAX_QUESTIONS_WITH_OPTIONS = 5000
_MAX_RECORDS = 2000
_MAX_NAMES = 500
_SLOW_TO_FIT = 5000
# The pause between refits in the background, as a multiple of the time that the last took.
_REST = 4
_OPENING_ALONE = Message(
    "The classifier went by the opening of this long input. "
    "It reads the rest once 15 or more lessons show a gain from that."
)
_UNREADABLE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)

log = logging.getLogger(__name__)


class Wait(Enum):
    """How far behind the task a fit may be. None is ever from before a forgetting."""

    NEVER = "Any fit will do, while a new one is made in the background."
    IF_DUE = "A few corrections hardly move a fit on thousands of lessons, so that one will do."
    ALWAYS = "Only a fit of this revision or a later one will do."


class _Probe(NamedTuple):
    basis: str | None
    states: dict[int, Vectors]
    chunks: Sequence[int] = ()
    """Those of the distilled rules in its prompt."""


@dataclass(frozen=True)
class _Stored:
    """What the memory has for a fit."""

    task: Task
    lessons: list[Lesson]
    picked: set[int]
    vectors: dict[int, Vectors]
    trials: list[Trial]
    probe_basis: str | None
    states: dict[int, Vectors]
    unlabelled: list[UnlabelledRow]
    guided: stacking.Guided | None

    @property
    def signature(self) -> object:
        """Equal for two that give one classifier. Critiques and trials do not change it."""
        task, labelled = self.task, [(lesson.key, lesson.label) for lesson in self.lessons]
        described = (task.version.start, task.kind, task.labels, task.fields)
        return described, labelled, self.probe_basis, set(self.states), [row.key for row in self.unlabelled]


class Fitter:
    def __init__(self, context: TaskContext, retriever: Retriever) -> None:
        self._context, self._store, self._retriever = context, context.store, retriever
        self._fit: Fit | None = None
        self._last: tuple[object, Fit] | None = None
        self._embedded: tuple[object, dict[str, Vectors]] = (None, {})
        self._fitting = asyncio.Lock()
        self._background: asyncio.Task[None] | None = None
        self._rest_until = 0.0
        self._unreadable_basis: str | None = None

    async def get(self, run: Run, task: Task, wait: Wait, reader: StateReader | None = None) -> Fit:
        """Return the task's fit. With a `reader` it has a probe, unless that would mean waiting."""
        held = self._held(task) or await self._load(task)
        if held and wait is Wait.NEVER and (held.classifier or held.version.revision >= task.revision):
            if reader and not can_probe(held, reader) and reader.basis != self._unreadable_basis:
                self.catch_up(reader)
            elif held.version.revision < task.revision and time.monotonic() >= self._rest_until:
                self.catch_up()
            return held
        if reader and wait is Wait.NEVER:  # Reading every lesson must not hold up an answer.
            await self.get(run, task, Wait.ALWAYS)
            return await self.get(run, task, wait, reader)
        probe = None
        if reader and not (held and await self._has_read_all(held, reader)):
            probe = _Probe(reader.basis, await reader.lesson_states(run), reader.chunks)
        async with self._fitting:
            held = self._held(task)
            if not (held and held.version.revision >= task.revision):
                held = await self._load(task)
            if (
                held
                and probe
                and held.info.probe_basis == probe.basis
                and probe.states.keys() <= set(held.info.probed)
            ):
                probe = None  # Another caller has fitted it meanwhile.
            if held and not probe and await self._will_do(held, task, wait):
                return held
            self._fit = await self._make(run, probe)
            return self._fit

    async def is_helped(self, run: Run, guided: StateReader) -> bool:
        """Whether this reader's distilled rules help the probe. The task's own fit stays as it is."""
        probe = _Probe(guided.basis, await guided.lesson_states(run), guided.chunks)
        material = await self._material(run, await self._store.read(self._stored, probe))
        trained = (await asyncio.to_thread(fit, material)).trained
        return bool(trained and trained.guidance_helps)

    def catch_up(self, reader: StateReader | None = None) -> None:
        """Bring the fit up to date in the background, unless that is under way."""
        if self._background is None or self._background.done():
            self._background = asyncio.create_task(self._catch_up(reader))

    async def finish(self) -> None:
        """Complete the background's work, or short-lived programs would never get past the old fit."""
        if self._background:
            await self._background
            await self._catch_up(None)

    async def questions(
        self, run: Run, task: Task, fit: Fit, rows: Sequence[Example], vectors: Vectors
    ) -> Questions:
        """What this fit reads of these inputs, given their vectors."""
        questions = await self._questions(run, task, rows, vectors, {})
        if not any(classifier.reads_rests for classifier in fit.classifiers):
            return questions
        embedder, items = await self._retriever.embedder(run, task), questions.items
        rests = [await embed_rest(run, embedder, *row) for row in zip(items.texts, vectors, strict=True)]
        return Questions(replace(items, rests=np.stack(rests)))

    async def unread(self, task: Task, fit: Fit, texts: Sequence[str]) -> list[tuple[Message, ...]]:
        """For each text, a notice if this fit goes by its opening alone."""
        embedder = await self._context.embedder(task)
        reads_all = all(classifier.reads_whole_texts for classifier in fit.classifiers)
        return [() if reads_all or not is_long(embedder, text) else (_OPENING_ALONE,) for text in texts]

    async def _questions(
        self,
        run: Run,
        task: Task,
        rows: Sequence[Example] | Sequence[Lesson],
        vectors: Vectors,
        used: dict[str, Vectors],
    ) -> Questions:
        if not (rows and rows[0].options):
            return Questions(Items.of(task, rows, vectors))
        sizes = [len(row.options or ()) for row in rows]
        options = [option for row in rows for option in row.options or ()]
        inputs = [as_text(row.input, task.settings.embedded_fields) or "?" for row in rows]
        embedded = await self._embed(run, task, [*options, *inputs], used)
        of_options, of_inputs = np.split(embedded, [len(options)])
        relevance = (of_options * np.repeat(of_inputs, sizes, axis=0)).sum(axis=1)
        return Questions(Items(options, of_options), sizes, relevance)

    def _held(self, task: Task) -> Fit | None:
        held = self._fit
        return held if held and held.version.start == task.version.start else None

    async def _load(self, task: Task) -> Fit | None:
        """The newest fit that is in the memory or at hand."""

        def load(connection: Connection) -> tuple[Fit | None, dict[str, Vectors]]:
            found, embedded = None, {}
            # A fit of a later epoch may have other vectors than `task` has.
            if tasks.has_same_epoch(connection, task) and (item := fits.load(connection, task)):
                version, data = task.version.at(item.revision), item.payload or b""
                with suppress(*_UNREADABLE):
                    embedded = embedded_in(data)
                    found = Fit(version, Classifier.from_bytes(data), FitInfo(**item.about))
            return found, embedded

        found, embedded = await self._store.whole.read(load)
        self._known_vectors(task).update(embedded)
        held = self._held(task)
        if found and not (held and held.version.revision >= found.version.revision):
            self._fit = found
        return self._held(task)

    async def _has_read_all(self, held: Fit, reader: StateReader) -> bool:
        keys = await self._store.read(lessons.sample_keys, MAX_PROBED)
        # A copy's lessons have other keys, which would draw another sample than its fit was made from.
        is_copy = self._context.snapshot or self._context.copied_at
        has_all = len(keys) <= len(held.info.probed) if is_copy else set(keys) <= set(held.info.probed)
        return held.info.probe_basis == reader.basis and has_all

    async def _will_do(self, held: Fit, task: Task, wait: Wait) -> bool:
        info, size = held.info, len(held.info.left_out.keys)
        if held.version.revision >= task.revision:
            return True
        is_alike = (info.labels, info.targets) == (list(task.values), task.settings.targets)
        if wait is not Wait.IF_DUE or size < _SLOW_TO_FIT or not is_alike:
            return False
        return 1000 * await self._store.read(lessons.count_changed_since, held.version.revision) < size

    async def _catch_up(self, reader: StateReader | None) -> None:
        try:
            await self.get(Run(self._context.caller), await self._store.task(), Wait.IF_DUE, reader)
        except (CallError, MenteeError) as error:
            cause = "The classifier could not be brought up to date"
            if reader:
                self._unreadable_basis, cause = reader.basis, "The lessons could not be read for the probe"
            notify(f"{cause}: {error.cause}", error.fix)

    async def _make(self, run: Run, probe: _Probe | None) -> Fit:
        """Fit the task as it is now. Without a `probe`, whichever states are there are used."""
        began = time.monotonic()
        stored = await self._store.read(self._stored, probe)
        task = stored.task
        if not (stored.lessons and (stored.lessons[0].options or task.labels or task.fields)):
            return Fit(task.version)
        if self._last and self._last[0] == stored.signature:
            made = await asyncio.to_thread(refit, self._last[1], task, stored.lessons, stored.trials)
        else:
            material = await self._material(run, stored)
            if len(stored.lessons) >= _SLOW_TO_FIT:
                log.info("Fitting the classifier on %s lessons.", f"{len(stored.lessons):,}")
            made = await asyncio.to_thread(fit, material)
        self._last = stored.signature, made
        if made.classifier:  # Those of a record's fields are quick to make again.
            with suppress(StoreError):  # It only saves time, and a full disk should still predict.
                await self._store.save(
                    fits.save, task, made.info.model_dump(mode="json"), made.classifier.to_bytes()
                )
        self._rest_until = time.monotonic() + (time.monotonic() - began) * _REST
        return made

    def _stored(self, connection: Connection, task: Task, probe: _Probe | None) -> _Stored:
        trials = newest_round(fits.trials_of(connection, task))
        limit = _MAX_RECORDS if task.fields else _MAX_QUESTIONS_WITH_OPTIONS
        limit = min(_MAX_LESSONS, _MAX_SCORES // len(task.labels)) if task.labels else limit
        sample = lessons.sample_keys(connection, task, limit)
        if len(sample) == limit and task.labels:
            sample += lessons.of_each_label(connection, task)
        keys = sorted({*sample, *(trial.lesson for trial in trials)})
        if not probe and len(keys) <= MAX_LESSONS_FOR_AUTO:
            probe = _stored_probe(connection, task, versions.probed_rules(connection, task))
        basis, hidden, chunks = probe or _Probe(None, {})
        probed = lessons.sample_keys(connection, task, MAX_PROBED) if hidden else ()
        can_self_train = isinstance(kind_of(task), Labels) and len(keys) <= stacking.MAX_LESSONS_TO_SELF_TRAIN
        taught = list(lessons.by_keys(connection, keys).values())
        guided = None
        if chunks:
            tree, plain = rule_tree.load(connection, task), _stored_probe(connection, task, ()).states
            behind = {key for chunk in chunks for key in rule_tree.lessons_behind(tree, chunk)}
            guided = stacking.Guided(
                {
                    at: plain[row.key]
                    for at, row in enumerate(taught)
                    if row.key in plain and row.key in hidden
                },
                [at for at, row in enumerate(taught) if row.key in behind],
            )
        return _Stored(
            guided=guided,
            task=task,
            lessons=taught,
            picked=sampling.picked_keys(connection, taught),
            vectors=lessons.vectors(connection, keys),
            trials=trials,
            probe_basis=basis,
            states={key: hidden[key] for key in probed if key in hidden},
            unlabelled=list(unlabelled.each(connection, task, without_lessons=True))
            if can_self_train
            else [],
        )

    async def _material(self, run: Run, stored: _Stored) -> Material:
        """Embed what the memory has no vectors for."""
        used: dict[str, Vectors] = {}
        task, taught, vectors = stored.task, stored.lessons, stored.vectors
        if missing := [lesson for lesson in taught if lesson.key not in vectors]:
            embedded = await self._retriever.embed(run, task, missing)
            vectors |= zip((lesson.key for lesson in missing), embedded, strict=True)
        names = None
        if 0 < len(task.labels) <= _MAX_NAMES and len(taught) <= stacking.MAX_LESSONS_WITH_NAMES:
            texts = list(map(name_text, task.labels))
            names = Items(texts, await self._embed(run, task, texts, used))
        openings = np.stack([vectors[row.key] for row in taught])
        questions = await self._questions(run, task, taught, openings, used)
        rests = await lesson_rests(self._context, self._retriever, run, task, taught, openings)
        questions = replace(questions, items=replace(questions.items, rests=rests))
        self._known_vectors(task).update(used)
        return Material(
            task=task,
            lessons=taught,
            questions=replace(questions, ids=[lesson.id for lesson in taught]),
            picked=stored.picked,
            trials=stored.trials,
            embedded=used,
            probe_basis=stored.probe_basis,
            states={i: stored.states[row.key] for i, row in enumerate(taught) if row.key in stored.states},
            names=names,
            guided=stored.guided,
            unlabelled=await self._unlabelled_vectors(run, task, stored.unlabelled),
        )

    async def _embed(self, run: Run, task: Task, texts: Sequence[str], used: dict[str, Vectors]) -> Vectors:
        """Embed texts, and note them in `used`. Those that the last fit kept are not paid for again."""
        known = self._known_vectors(task)
        used |= {text: known[text] for text in texts if text in known}
        if new := [text for text in texts if text not in used]:
            used |= zip(new, await run.embed(await self._retriever.embedder(run, task), new), strict=True)
        return np.stack([used[text] for text in texts])

    def _known_vectors(self, task: Task) -> dict[str, Vectors]:
        if self._embedded[0] != task.version.start:
            self._embedded = task.version.start, {}
        return self._embedded[1]

    async def _unlabelled_vectors(
        self, run: Run, task: Task, rows: Sequence[UnlabelledRow]
    ) -> Vectors | None:
        vectors = {row.key: row.vector for row in rows if row.vector is not None}
        missing = [row for row in rows if row.vector is None]
        with self._context.progress.track("Embedding unlabelled rows", len(missing)) as advance:
            for batch in tasks.in_batches(missing, 256):
                texts, keys = (
                    [task.text_to_embed(row.input, None) for row in batch],
                    [row.key for row in batch],
                )
                embedded = await run.embed(await self._retriever.embedder(run, task), texts)
                await self._store.save(unlabelled.save_vectors, task, keys, embedded)
                vectors |= zip(keys, embedded, strict=True)
                advance(len(batch))
        return np.stack([vectors[row.key] for row in rows]) if rows else None


def _stored_probe(connection: Connection, task: Task, distilled: Sequence[versions.StoredRule]) -> _Probe:
    basis = states.commonest_basis(connection, task, is_guided=bool(distilled))
    return _Probe(
        basis, states.load(connection, task, basis) if basis else {}, [rule.chunk or 0 for rule in distilled]
    )


def can_probe(fit: Fit, reader: StateReader) -> bool:
    """Whether the fit has a probe for this reader's prompt. It may lack the newest lessons."""
    return fit.info.probe_basis == reader.basis and fit.info.labels == list(reader.task.values)


def name_text(label: Label) -> str:
    name = " ".join(label.name.replace("_", " ").replace("/", " ").split()) or label.name
    return f"{name}: {label.description}" if label.description else name
