"""Has the model answer a lesson with no memory, and the critic review that answer against the true label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mentee.core.prompts import as_line, ask_and_read, clipped
from mentee.core.session import TaskContext
from mentee.example import LabelValue
from mentee.learner.prompts import Prompter
from mentee.memory.records import Critique, Lesson
from mentee.models.calls.run import Run
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Message, Request, estimate_tokens
from mentee.sources import Sources
from mentee.task import Task, rule_opening

DEFAULT_CRITIQUES = 100
# On a laptop each takes some seconds, and the probe has already learned from every lesson.
DEFAULT_CRITIQUES_BESIDE_A_PROBE = 16

GENERAL_OPENING = "When the input"
"""How a rule begins where there is no label to name."""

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
        parsed = await ask_and_read(
            run,
            self.reviewer.model,
            self.reviewer.templates,
            self.request(lesson),
            Sources((lesson.key,)),
            lambda text: self._read(text, lesson),
        )
        return Review(lesson.first_answer, parsed.value, parsed.problem, parsed.reply.cut_off)

    def request(self, lesson: Lesson) -> Request:
        """The first answer's conversation goes on, so a prompt cache holds most of this one already."""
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
        name = prompter.name_of(lesson.label)
        about_input = "This option" if lesson.options else "The input"
        rule = "Choose the option that" if lesson.options else rule_opening(name)
        restated = Field("correct_answer", (name,), lead="Correct answer: ")
        if prompter.kind.is_generated:  # There is no choice to hold the critic to.
            rule, restated = GENERAL_OPENING, replace(restated, choices=(), tokens=estimate_tokens(name))
        fields = (
            restated,
            Field("local_reason", lead="\nReason: ", openings=(about_input,), tokens=36),
            Field("global_reason", lead="\nRule: ", openings=(rule,), tokens=28),
        )
        is_needless = prompter.kind.is_generated and not prompter.model.writes_json
        return Request((system, *turns), fields[1:] if is_needless else fields)

    def _read(self, text: str, lesson: Lesson) -> Critique:
        is_generated = self.reviewer.kind.is_generated
        key = "local_reason" if is_generated else "correct_answer"
        found = next((found for found in json_objects(text) if key in found), None)
        if found is None:
            raise Unusable("it is not a JSON object with correct_answer, local_reason and global_reason")
        if not is_generated and self._restated(found["correct_answer"], lesson) != lesson.label:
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
