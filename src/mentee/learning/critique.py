"""Has the model answer a lesson with no memory, and the critic review that answer against the true label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from mentee.classifier.fit import Fit
from mentee.example import LabelValue
from mentee.kinds.choice import ChoiceKind
from mentee.learning.report import LearningReport, note_failure
from mentee.memory.altering import save_review
from mentee.memory.derived.learning_journal import drop_replies
from mentee.memory.records import Critique, Lesson
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, CapReached, TooLong, UnusableReply
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Message, Request
from mentee.models.templates import as_line, ask_and_read, clipped
from mentee.prediction.call_usage import answer_usage, call_usage, warn_if_capped
from mentee.prediction.prompts import Prompter
from mentee.session import TaskContext
from mentee.task import Task
from mentee.usage import Usage

DEFAULT_CRITIQUES = 100
# On a laptop each takes some seconds, and the probe has already learned from every lesson.
DEFAULT_CRITIQUES_BESIDE_A_PROBE = 16

_LONGEST_REASON = 600
_NOTE_TOKENS = 200


@dataclass(frozen=True)
class Review:
    first_answer: LabelValue | None
    critique: Critique | None
    problem: str | None = None
    is_cut_off: bool = False


class Critic:
    def __init__(self, answerer: Prompter, reviewer: Prompter) -> None:
        self.answerer, self.reviewer = answerer, reviewer

    async def review(self, run: Run, lesson: Lesson) -> Review:
        sources = Sources((lesson.key,))
        templates = self.reviewer.templates
        if lesson.first_answer is None:
            request, parser = self.answerer.build(lesson).request, self.answerer.parser(lesson.options)
            first = await ask_and_read(run, self.answerer.model, templates, request, sources, parser.read)
            if first.reply.cut_off:
                return Review(None, None, first.problem, is_cut_off=True)
            answer = first.value and self.answerer.kind.grounded(
                self.answerer.task, first.value, lesson.input
            )
            lesson = replace(lesson, first_answer=answer)
        return await self.critique(run, lesson)

    async def critique(self, run: Run, lesson: Lesson) -> Review:
        """Critique the first answer that the lesson has, or else just explain its label."""
        model, templates, sources = self.reviewer.model, self.reviewer.templates, Sources((lesson.key,))
        read = partial(self._read, lesson=lesson)
        parsed = await ask_and_read(run, model, templates, self.request(lesson), sources, read)
        return Review(lesson.first_answer, parsed.value, parsed.problem, parsed.reply.cut_off)

    def usage(self, lesson: Lesson) -> Usage:
        """About what reviewing this lesson would spend."""
        first = answer_usage(self.answerer, lesson) if lesson.first_answer is None else Usage()
        try:
            return first + call_usage(
                self.reviewer.model, self.request(replace(lesson, first_answer=lesson.label))
            )
        except TooLong:
            return first

    def request(self, lesson: Lesson) -> Request:
        """Ask for a critique. It continues the first answer's conversation, which a prompt cache holds."""
        prompter = self.reviewer
        system, question = prompter.build(lesson).request.messages
        feedback = prompter.templates.render(
            "critique",
            **prompter.review_values(lesson, clip=None),
            note=lesson.note and as_line(clipped(lesson.note, _NOTE_TOKENS)),
            json=prompter.model.writes_json,
        )
        turns: list[Message] = [{"role": "user", "content": f"{question['content']}\n\n{feedback}"}]
        if lesson.first_answer is not None:
            first: Message = {"role": "assistant", "content": prompter.answer(lesson.first_answer)}
            turns = [question, first, {"role": "user", "content": feedback}]
        fields = prompter.kind.critique_fields(prompter.name_of(lesson.label), prompter.model.writes_json)
        return Request((system, *turns), fields)

    def _read(self, text: str, lesson: Lesson) -> Critique:
        must_restate = isinstance(self.reviewer.kind, ChoiceKind)
        key = "correct_answer" if must_restate else "local_reason"
        found = next((found for found in json_objects(text) if key in found), None)
        if found is None:
            raise Unusable("it is not a JSON object with correct_answer, local_reason and global_reason")
        if must_restate and self._restated(found["correct_answer"], lesson) != lesson.label:
            raise Unusable("correct_answer does not restate the answer that was given as correct")
        local, general = (
            sentence(found.get(key), _LONGEST_REASON) for key in ("local_reason", "global_reason")
        )
        if not (local and general):
            raise Unusable("local_reason or global_reason is missing")
        # The user's own words are the surest part of a critique, and a weak critic may garble them.
        note = sentence(lesson.note, _LONGEST_REASON)
        if note and note.rstrip(".").casefold() not in local.casefold():
            local = f"{note}{'.' if note[-1].isalnum() else ''} {local}"
        return Critique(lesson.label, local, general)

    def _restated(self, value: object, lesson: Lesson) -> LabelValue | None:
        try:
            return self.reviewer.parser(lesson.options).read_value(value)
        except Unusable:
            return None


async def critic_for(context: TaskContext, task: Task) -> Critic:
    answerer = Prompter(context.templates, task, await context.model(task))
    return Critic(answerer, Prompter(context.templates, task, await context.critic(task)))


def critique_limit(critic: Critic, asked_for: int | None) -> int:
    if asked_for is not None:
        return asked_for
    return DEFAULT_CRITIQUES_BESIDE_A_PROBE if critic.reviewer.model.has_hidden_states else DEFAULT_CRITIQUES


def due_for_critique(taught: Sequence[Lesson], critic: str, limit: int) -> tuple[list[Lesson], int]:
    """The lessons that could be critiqued, and how many of them may be: running again adds no more.

    A critic that failed on a lesson gets no second turn; another critic does.
    """
    waiting = [lesson for lesson in taught if not lesson.critique and lesson.critic != critic]
    return waiting, max(limit - (len(taught) - len(waiting)), 0)


async def critique_lessons(
    context: TaskContext, critic: Critic, due: Sequence[Lesson], report: LearningReport
) -> None:
    """Take lessons through the critic, many at once, and save each as it is done."""
    if due:
        await _CritiqueRunner(context, critic, report).run(due)


class _CritiqueRunner:
    def __init__(self, context: TaskContext, critic: Critic, report: LearningReport) -> None:
        self._context, self._critic, self._report = context, critic, report
        self._task = critic.reviewer.task
        self._run = Run(context.caller, context.store.learning_journal(self._task))
        self._cap: CapReached | None = None

    async def run(self, due: Sequence[Lesson]) -> None:
        caller = self._context.caller
        models = {self._critic.answerer.model, self._critic.reviewer.model}
        typical = sorted(due, key=lambda lesson: len(str(lesson.input)))[len(due) // 2]
        each = self._critic.usage(typical)
        warn_if_capped(caller.budget, each, len(due), "example")
        for model in models:
            await caller.start(model)
        # The embedded model reuses the first answer's prompt only if it is still cached.
        # A hosted one needs work waiting.
        widest = max(caller.concurrency(model) * (1 if model.is_serial else 2) for model in models)
        # Near a cap, only as many start as can finish: half a review is of no use yet.
        await self._context.progress.each(
            "Critiquing", due, self._review, lambda: min(widest, caller.budget.covers(each))
        )

    async def _review(self, lesson: Lesson) -> None:
        try:
            if self._cap:
                raise self._cap.with_traceback(None)
            # Another process may have forgotten, relabelled or critiqued it since the run began.
            current = (await self._context.store.lessons([lesson.key])).get(lesson.key)
            if current and current.label == lesson.label and not current.critique:
                await self._save(current, await self._critic.review(self._run, current))
        except CallError as error:
            if isinstance(error, CapReached):
                self._cap = error
            note_failure(self._report, error, "No critique")

    async def _save(self, lesson: Lesson, review: Review) -> None:
        critic = None if review.is_cut_off else self._critic.reviewer.model.spec

        def save(connection: Connection) -> bool:
            drop_replies(connection, [lesson.key])
            return save_review(connection, self._task, lesson, review.first_answer, review.critique, critic)

        is_saved = await self._context.store.whole.write(save)
        if review.is_cut_off:
            note_failure(self._report, UnusableReply(review.problem or ""), "No critique")
        elif is_saved and review.critique:
            self._report.critiques += 1
        elif is_saved:
            self._report.unusable_critiques += 1


def most_instructive(candidates: Sequence[Lesson], fit: Fit, count: int) -> list[Lesson]:
    """The lessons on the border between two labels, from each label in turn.

    A lesson that the others settle teaches nothing, and one that they all speak against may be mislabelled.
    """
    margins = {score.key: abs(score.own - score.rival) for score in fit.info.left_out.rows()}
    by_margin = sorted(range(len(candidates)), key=lambda i: margins.get(candidates[i].key, 1.0))
    taken: Counter[object] = Counter()
    turns = {}
    for i in by_margin:
        group = None if candidates[i].options else candidates[i].label
        taken[group] += 1
        turns[i] = taken[group]
    chosen = sorted(by_margin, key=turns.__getitem__)[:count]
    return [candidates[i] for i in sorted(chosen)]
