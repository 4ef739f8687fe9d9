"""Searches for a better instruction and descriptions with GEPA, which makes its calls through ours.

GEPA keeps a pool of candidates, has one of a candidate's texts rewritten in the light of a few of its
answers, and keeps the result if it does better.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from mentee.errors import missing_extra
from mentee.example import Example, tags_of
from mentee.kinds import kind_of
from mentee.learning.rules import Quotations, RulePrompts
from mentee.memory.guidance import rewrites
from mentee.memory.guidance.rewrites import Texts
from mentee.memory.records import Lesson
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Request
from mentee.models.templates import as_line, ask_and_read
from mentee.prediction.prediction import Prediction, raise_if_failed
from mentee.prediction.prompts import SEM_CRIT, Prompter
from mentee.progress import Advance
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.concurrency import for_each

Result = TypeVar("Result")
Candidate = dict[str, str]

LESSONS_IN_A_ROUND = 6
_INSTRUCTION = "instruction"
_SENTENCES = 3
_LONGEST_INSTRUCTION, _LONGEST_DESCRIPTION = 1200, 400


@dataclass(frozen=True)
class SearchSpace:
    """The task, the lessons that the search may see, and who answers and rewrites."""

    context: TaskContext
    task: Task
    lessons: Sequence[Lesson]
    rules: Sequence[str]
    model: Model
    critic: Model
    read_at: float

    def prompter(self, model: Model, texts: Texts) -> Prompter:
        return Prompter(
            self.context.templates, rewrites.with_texts(self.task, texts), model, SEM_CRIT, self.rules
        )

    def rewriting(self, texts: Texts, part: int | None, answered: Sequence[Lesson]) -> Request:
        prompter = self.prompter(self.critic, texts)
        name = next((as_line(label.name) for label in self.task.labels if label.id == part), None)
        entries = list(map(RulePrompts(prompter).entry, answered))
        values = {"entries": entries, "label": name, "most": _SENTENCES, "json": self.critic.writes_json}
        tokens = 50 * _SENTENCES if name is None else 50
        field = Field("text", lead=f"{name or 'Instruction'}: ", closing="\n", tokens=tokens)
        asking = self.context.templates.render("improve", **values)
        return Request((prompter.system, {"role": "user", "content": asking}), (field,))


def require_gepa() -> Any:
    try:
        import gepa
    except ImportError:
        raise missing_extra("Improving an instruction", "improve") from None
    return gepa


async def search(space: SearchSpace, run: Run, rounds: int, seed: int) -> Texts:
    """Return the texts that the best candidate has changed."""
    gepa, start = require_gepa(), _candidate_of(rewrites.texts_of(space.task))
    for model in {space.model, space.critic}:
        await space.context.caller.start(model)
    with space.context.progress.track("Searching", rounds) as advance:
        adapter = _Adapter(space, run, asyncio.get_running_loop(), advance)
        optimise = partial(
            gepa.optimize,
            seed_candidate=start,
            trainset=list(space.lessons),
            adapter=adapter,
            module_selector=adapter.choose_part,
            reflection_minibatch_size=LESSONS_IN_A_ROUND,
            stop_callbacks=lambda state: state.i + 1 >= rounds or adapter.error is not None,
            logger=_Silent(),
            seed=seed,
        )
        try:
            best = (await asyncio.to_thread(optimise)).best_candidate
        finally:
            adapter.stop()
    if adapter.error:  # GEPA takes some failures for a bad candidate, and goes on.
        raise adapter.error
    return _texts_of({part: text for part, text in best.items() if text != start[part]})


class _Silent:
    def log(self, message: str) -> None:
        """GEPA's log quotes the candidates and their lessons."""


class _Adapter:
    """GEPA calls it from a thread of its own, and it hands the work to the event loop."""

    def __init__(
        self, space: SearchSpace, run: Run, loop: asyncio.AbstractEventLoop, advance: Advance
    ) -> None:
        self._space, self._run, self._loop, self._advance = space, run, loop, advance
        self._answers: dict[tuple[str, int], Prediction] = {}
        self._quotations = Quotations(space.task, space.lessons)
        self._rewrites = 0
        self._is_stopped = False
        self._running: Future[Any] | None = None
        self.error: BaseException | None = None

    def evaluate(self, batch: list[Lesson], candidate: Candidate, capture_traces: bool = False) -> Any:
        said = self._wait_for(partial(self._answer, batch, _texts_of(candidate)))
        answered = [replace(row, first_answer=answer.label) for row, answer in zip(batch, said, strict=True)]
        scores = [
            _score(self._space.task, lesson, answer) for lesson, answer in zip(batch, said, strict=True)
        ]
        return require_gepa().EvaluationBatch(scores, scores, answered if capture_traces else None)

    def choose_part(self, state: Any, answered: list[Lesson], *_: object, **__: object) -> list[str]:
        """In turn the instruction, and the description of the label that was missed most."""
        self._rewrites += 1
        task = self._space.task
        missed = Counter(
            label.id
            for lesson in answered
            if lesson.first_answer != lesson.label
            for label in filter(None, map(task.label_for, tags_of(lesson.label)))
        )
        return [str(missed.most_common(1)[0][0])] if missed and self._rewrites % 2 == 0 else [_INSTRUCTION]

    def make_reflective_dataset(
        self, candidate: Candidate, eval_batch: Any, parts: list[str]
    ) -> Mapping[str, Any]:
        return {part: [{"lesson": lesson} for lesson in eval_batch.trajectories] for part in parts}

    def propose_new_texts(
        self, candidate: Candidate, dataset: Mapping[str, Any], parts: list[str]
    ) -> Candidate:
        (part,) = parts
        answered = [entry["lesson"] for entry in dataset[part]]
        text = self._wait_for(partial(self._rewrite, _texts_of(candidate), _part_of(part), answered))
        self._loop.call_soon_threadsafe(self._advance, 1)
        return {part: text or candidate[part]}

    def stop(self) -> None:
        """After Ctrl-C, GEPA's thread must not wait for a loop that is closing."""
        self._is_stopped = True
        if self._running:
            self._running.cancel()

    def _wait_for(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        try:
            if self._is_stopped or self.error:
                raise self.error or CancelledError
            self._running = running = asyncio.run_coroutine_threadsafe(work(), self._loop)
            return running.result()
        except Exception as error:
            self.error = error
            raise

    async def _answer(self, batch: Sequence[Lesson], texts: Texts) -> list[Prediction]:
        space = self._space
        prompter = space.prompter(space.model, texts)
        system = prompter.system["content"]

        async def answer(lesson: Lesson) -> None:
            question = Example(lesson.input, options=lesson.options)
            said = await prompter.ask(self._run, question, (), space.read_at, asked_of=[lesson])
            if said.failure and not said.failure.is_about_input:
                raise_if_failed(said)
            self._answers[system, lesson.key] = said

        due = {lesson.key: lesson for lesson in batch if (system, lesson.key) not in self._answers}
        await for_each(due.values(), answer, lambda: space.context.caller.concurrency(space.model))
        return [self._answers[system, lesson.key] for lesson in batch]

    async def _rewrite(self, texts: Texts, part: int | None, answered: Sequence[Lesson]) -> str | None:
        space = self._space
        sources = Sources(tuple(lesson.key for lesson in answered), space.read_at)
        read = partial(self._read, _LONGEST_INSTRUCTION if part is None else _LONGEST_DESCRIPTION)
        request, templates = space.rewriting(texts, part, answered), space.context.templates
        return (await ask_and_read(self._run, space.critic, templates, request, sources, read)).value

    def _read(self, max_length: int, reply: str) -> str:
        stated = next((found["text"] for found in json_objects(reply) if "text" in found), None)
        text = sentence(stated, max_length)
        if not text:
            raise Unusable('it is not a JSON object with a "text"')
        general = self._quotations.removed_from(text)
        if general is None:
            raise Unusable("it quotes a name, a number or the wording of an example")
        return general


def _score(task: Task, lesson: Lesson, said: Prediction) -> float:
    """The answer's score by the task's own metric, or a little for coming close, which breaks ties."""
    closeness = 0.2 * (said.probabilities or {}).get(lesson.label, 0)
    return kind_of(task).row_score(lesson.label, said.label) or closeness


def _candidate_of(texts: Texts) -> Candidate:
    return {_INSTRUCTION if part is None else str(part): text or "" for part, text in texts.items()}


def _texts_of(candidate: Candidate) -> Texts:
    return {_part_of(name): text or None for name, text in candidate.items()}


def _part_of(name: str) -> int | None:
    return None if name == _INSTRUCTION else int(name)
