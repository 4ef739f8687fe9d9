"""Asks the model for an answer. The prompt holds the task, then lessons as past turns, then the question."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mentee import messages
from mentee.example import Example, LabelValue, as_text, label_text
from mentee.kinds import kind_of
from mentee.kinds.base import ReplyParser
from mentee.kinds.text import GeneratedKind
from mentee.masking import with_others_marked
from mentee.memory.records import Lesson
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, TooLong
from mentee.models.functions import FunctionModel
from mentee.models.replies import json_objects, sentence
from mentee.models.request import Field, Message, Request, estimate_tokens
from mentee.models.templates import Templates, as_data, as_line, ask_and_read, clipped
from mentee.prediction.excerpts import excerpts
from mentee.prediction.prediction import Prediction, failed
from mentee.retrieval.retriever import TaskView
from mentee.task import Task
from mentee.util.sampling import spread_sample
from mentee.util.text import counted, trimmed

DEFAULT_K = 5
ANSWERING_TEMPLATES = ("task", "question", "review", "repair")

_SHORTEST_CLIP = 48
_TOKENS_FOR_TWO_TURNS = 12
_TOKENS_FOR_THE_FRAME = 32
_CACHED_TURNS = 4096
_REASON = Field("reason", lead="\nReason: ", openings=("The input",), tokens=36)
BY_GUIDANCE = "guidance"
_BASIS = Field("basis", (BY_GUIDANCE, "other"))
_GIVE_THE_BASIS = (
    '\nThe guidance outranks any example. Beside the answer, put "basis": "guidance" if a line of it says '
    'what this input gets, or else "basis": "other".'
)
_REQUIRED_VARIABLES = {
    "task": {"labels", "rules"},
    "question": {"input", "options"},
    "review": {"reasons"},
    "critique": {"label"},
    "entry": {"label", "reasons"},
    "distil": {"entries"},
    "merge": {"rules"},
    "contrast": {"entries"},
    "improve": {"entries"},
}


@dataclass(frozen=True)
class PromptStyle:
    """What a prompt holds besides the question."""

    name: str
    lessons: bool = False
    reasons: tuple[str, ...] = ()
    """The parts of each lesson's critique that are shown."""
    guidance: bool = False
    asks_for_reason: bool = False
    asks_for_basis: bool = False
    """Whether the reply is to say if the guidance decided it."""


BOTH_REASONS = ("local_reason", "global_reason")
ZERO_SHOT = PromptStyle("zero_shot")
EP_LABEL = PromptStyle("EP_LABEL", lessons=True)
EP_CRIT = PromptStyle("EP_CRIT", lessons=True, reasons=BOTH_REASONS)
SEM_CRIT = PromptStyle("SEM_CRIT", guidance=True)
EP_SEM_CRIT = PromptStyle("EP+SEM_CRIT", lessons=True, reasons=BOTH_REASONS, guidance=True)
PUBLISHED = {style.name: style for style in (ZERO_SHOT, EP_LABEL, EP_CRIT, SEM_CRIT, EP_SEM_CRIT)}


def load_templates(overrides: str | os.PathLike[str] | None) -> Templates:
    return Templates(
        Path(__file__).with_name("templates"), _REQUIRED_VARIABLES, overrides, {"task": {"kind"}}
    )


@dataclass(frozen=True)
class Prompt:
    request: Request
    lessons: tuple[Lesson, ...] = ()
    smaller_room: int = 0
    """The tokens for lessons in the next try, should the model count more tokens than we did."""
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Turn:
    question: str
    answer: str
    review: str
    tokens: int


class Prompter:
    """Prompts for one revision of a task, one model and one style. What never changes comes first."""

    def __init__(
        self,
        templates: Templates,
        task: Task,
        model: Model,
        style: PromptStyle = ZERO_SHOT,
        rules: Sequence[str] = (),
        earlier: "Prompter | None" = None,
    ) -> None:
        """An `earlier` prompter's rendered lessons are reused, since most changes touch few of them."""
        self.templates, self.task, self.model, self.style = templates, task, model, style
        self.rules = tuple(rules) if style.guidance else ()
        self.kind = kind_of(task)
        self._answer_field = self.kind.reply_field(task, None)
        self._parser = self.kind.parser(task, None)
        self.rendered: dict[int, tuple[Lesson, _Turn]] = {}
        if earlier and earlier.model is model and _renders_alike(earlier.task, task):
            self.rendered = earlier.rendered

    async def ask(
        self,
        run: Run,
        example: Example,
        lessons: Sequence[Lesson],
        read_at: float,
        asked_of: Sequence[Lesson] = (),
    ) -> Prediction:
        """Answer one input. A call that fails gives a failed prediction; what stops the run is raised.

        `asked_of` is the lesson whose question this is, if any.
        """
        room = None
        while True:
            prompt = None
            try:
                self.kind.check_question(self.task, example)
                prompt = self.build(example, lessons, room)
                sources = Sources(tuple(lesson.key for lesson in (*prompt.lessons, *asked_of)), read_at)
                return await self._send(run, example, prompt, sources)
            except CallError as error:
                if not (isinstance(error, TooLong) and prompt and prompt.lessons):
                    return replace(failed(example, self.style.name, error), revision=self.task.revision)
                room = prompt.smaller_room

    def build(
        self, example: Example | Lesson, lessons: Sequence[Lesson] = (), room: int | None = None
    ) -> Prompt:
        """Build a prompt. Lessons are clipped or left out to fit `room` and the model's window."""
        window = self.model.window
        if isinstance(example, Example) and self.kind.needs_whole_input(self.task):
            text = trimmed(example.input) if isinstance(example.input, str) else self._text_of(example)
        else:
            text = self._excerpts(example, others=lessons)
        question = self._as_question(text, example)
        fields = self.fields(example.options, question)
        needed = estimate_tokens(self.system["content"]) + estimate_tokens(question)
        needed += sum(part.room for part in fields) + _TOKENS_FOR_THE_FRAME
        if needed > window * 1.5:  # Any closer, and the model's own count decides.
            raise TooLong(
                f"the prompt needs about {needed:,} tokens, and the model's window is {window:,}",
                "Split the input, or use a model with a wider window.",
            )
        free = window - needed - min(self.model.thinking_tokens, window // 4)
        turns, is_clipped = self._fit(lessons, free if room is None else min(room, free))
        notices = []
        if len(text) < len(self._text_of(example)):
            notices.append(
                f"The model read only excerpts of the input: about {estimate_tokens(text):,} tokens."
            )
        if is_clipped or len(turns) < len(lessons):
            kept = f"{len(turns)} of {counted(len(lessons), 'lesson')}{', clipped' if is_clipped else ''}"
            notices.append(f"To fit the model's window, the prompt holds {kept}.")
        elif self._budgets and any(estimate_tokens(self._text_of(row)) > self._budgets[1] for row in lessons):
            notices.append("The prompt holds excerpts of long lessons.")
        smaller_room = sum(turn.tokens for turn in turns) // 2
        if len(turns) > 1:
            smaller_room = max(smaller_room, turns[0].tokens)
        request = Request(self._messages(turns, question), fields)
        return Prompt(request, tuple(lessons[: len(turns)]), smaller_room, tuple(notices))

    @cached_property
    def system(self) -> Message:
        labels = [
            {
                "name": as_line(label.name),
                "description": label.description and as_line(label.description),
                "formerly": as_line(", ".join(map(label_text, label.former_values))),
            }
            for label in self.task.labels
        ]
        text = self.templates.render(
            "task",
            instruction=self.task.instruction and as_data(self.task.instruction, self.kind.lead),
            labels=labels,
            kind=self.kind.name,
            form=list(map(as_line, self.kind.form(self.task))),
            labels_heading=self.kind.labels_heading,
            json_placeholder=self.kind.json_placeholder,
            with_reason=self.style.asks_for_reason,
            rules=[as_line(rule) for rule in self.rules],
            json=self.model.writes_json,
        )
        return {"role": "system", "content": text + _GIVE_THE_BASIS * self.style.asks_for_basis}

    def fields(self, options: Sequence[str] | None, question: str = "") -> tuple[Field, ...]:
        answer = self.kind.reply_field(self.task, options) if options else self._answer_field
        if answer.must_close:  # A rewrite is about as long as its input, and keeps its lines.
            tokens = min(max(answer.tokens, estimate_tokens(question)), self.model.window // 3)
            answer = replace(answer, tokens=tokens, has_lines=answer.has_lines or "\n" in question)
        return answer, *[_REASON] * self.style.asks_for_reason, *[_BASIS] * self.style.asks_for_basis

    def parser(self, options: Sequence[str] | None) -> ReplyParser:
        return self.kind.parser(self.task, options) if options else self._parser

    def name_of(self, label: LabelValue) -> str:
        return self.kind.render(self.task, label)

    def question(self, example: Example | Lesson, clip: int | None = None, budget: int | None = None) -> str:
        """An input as the model reads it. `budget` is for a lesson's excerpts."""
        return self._as_question(self._excerpts(example, clip, budget), example, clip)

    def _excerpts(
        self,
        example: Example | Lesson,
        clip: int | None = None,
        budget: int | None = None,
        others: Sequence[Lesson] = (),
    ) -> str:
        """As much of an input as the task's budget allows. The `others` help choose it."""
        text = self._text_of(example)
        if self._budgets:
            tokens = min(filter(None, (clip, budget or self._budgets[0], self.model.window // 2)))
            text = excerpts(text, tokens, self._topic_of(example, budget), list(map(self._text_of, others)))
        return clipped(text, clip)

    def _as_question(self, text: str, example: Example | Lesson, clip: int | None = None) -> str:
        options = [as_line(clipped(option, clip)) for option in example.options or ()]
        return self.templates.render("question", input=as_data(text, self.kind.lead), options=options)

    def answer(self, label: LabelValue, clip: int | None = None) -> str:
        """A label as this model is meant to write it."""

        def escape(text: str) -> str:
            return as_data(clipped(text, clip), self.kind.lead)

        if self.model.writes_json:
            return json.dumps({"answer": self.kind.render_json(self.task, label, escape)}, ensure_ascii=False)
        return self.kind.render_reply(self.task, label, escape)

    def review_values(
        self, lesson: Lesson, clip: int | None, parts: Sequence[str] = BOTH_REASONS
    ) -> dict[str, object]:
        """Label, first answer and reasons, for a template. A note stands in for a missing critique."""
        critique, first = lesson.critique, lesson.first_answer
        reasons = [getattr(critique, part) for part in parts] if critique else [lesson.note or ""]
        return {
            "label": as_line(clipped(self.name_of(self._label_of(lesson)), clip)),
            "first_answer": None if first is None else as_line(clipped(self.name_of(first), clip)),
            "reasons": [as_line(clipped(reason, clip)) for reason in reasons if reason and parts],
        }

    @cached_property
    def _budgets(self) -> tuple[int, int] | tuple[()]:
        """The tokens for the input of a question and for that of a lesson, if the task limits them."""
        tokens = self.task.settings.input_tokens
        return (tokens, tokens // self.kind.lessons_to_an_input) if tokens else ()

    def _text_of(self, example: Example | Lesson) -> str:
        return as_text(example.input, self.task.settings.prompted_fields)

    def _topic_of(self, example: Example | Lesson, budget: int | None) -> str:
        """The words that excerpts favour. A lesson's reasons count only beside the label they give away."""
        own = [self.task.instruction, *self.rules, *(field.name for field in self.task.fields)]
        own += [text for label in self.task.labels for text in (label.name, label.description)]
        if budget and isinstance(example, Lesson):
            own += [
                example.note,
                example.critique.local_reason if example.critique else None,
                label_text(example.label),
            ]
        return " ".join(filter(None, own))

    def _label_of(self, lesson: Lesson) -> LabelValue:
        masks = self.task.settings.mask if isinstance(self.kind, GeneratedKind) else ()
        return with_others_marked(lesson.label, lesson.input, masks)

    async def _send(self, run: Run, example: Example, prompt: Prompt, sources: Sources) -> Prediction:
        parser, shown = self.parser(example.options), [lesson.label for lesson in prompt.lessons]

        def read(reply: str) -> LabelValue:
            self.kind.check_reply(self.task, reply, example.input, shown)
            return parser.read(reply)

        parsed = await ask_and_read(run, self.model, self.templates, prompt.request, sources, read)
        label, reply, notices = None, parsed.reply, list(map(messages.Message, prompt.notices))
        if parsed.value is not None:
            label = self.kind.grounded(self.task, parsed.value, example.input)
            notices += self.kind.omissions(self.task, parsed.value, label)
        probabilities = {parser.values[name]: p for name, p in (reply.probabilities or {}).items()}
        confidence = None
        if label is not None and probabilities:
            confidence = self.kind.confidence(label, probabilities)
        return Prediction(
            status="unusable" if label is None else "answered",
            label=label,
            confidence=confidence,
            reason=_reason_in(reply.text) if self.style.asks_for_reason else None,
            id=example.id,
            input=example.input,
            probabilities=probabilities or None,
            lessons=prompt.lessons,
            guidance=self.rules,
            strategy=self.style.name,
            decided_by="model",
            revision=self.task.revision,
            usage=parsed.usage,
            problem=messages.Message(parsed.problem) if parsed.problem else None,
            is_cut_off=reply.cut_off,
            notices=tuple(notices),
            prompt=prompt.request.messages,
            reply=reply.text,
        )

    def _messages(self, turns: Sequence[_Turn], question: str) -> tuple[Message, ...]:
        """The chat, with the nearest lesson last. Each is answered rightly: a small model copies mistakes."""
        shown = [self.system]
        review = ""
        for turn in reversed(turns):
            shown.append({"role": "user", "content": review + turn.question})
            shown.append({"role": "assistant", "content": turn.answer})
            review = f"{turn.review}\n\n" if turn.review else ""
        return (*shown, {"role": "user", "content": review + question})

    def _fit(self, lessons: Sequence[Lesson], room: int) -> tuple[list[_Turn], bool]:
        """As many turns as fit the room, and whether they had to be clipped."""
        whole = [self._whole_turn(lesson) for lesson in lessons]
        for count in range(len(lessons), 0, -1):
            if sum(turn.tokens for turn in whole[:count]) <= room:
                return whole[:count], False
            clip = room // count * 2 // 3
            while clip >= _SHORTEST_CLIP:
                turns = [self._turn(lesson, clip) for lesson in lessons[:count]]
                if sum(turn.tokens for turn in turns) <= room:
                    return turns, True
                clip = clip * 2 // 3
        return [], False

    def _whole_turn(self, lesson: Lesson) -> _Turn:
        cached = self.rendered.get(lesson.key)
        if cached and cached[0] is lesson:
            return cached[1]
        if len(self.rendered) > _CACHED_TURNS:
            self.rendered.clear()
        turn = self._turn(lesson, None)
        self.rendered[lesson.key] = (lesson, turn)
        return turn

    def _turn(self, lesson: Lesson, clip: int | None) -> _Turn:
        values = self.review_values(lesson, clip, self.style.reasons)
        review = self.templates.render("review", **values, json=self.model.writes_json)
        question = self.question(lesson, clip, self._budgets[1] if self._budgets else None)
        answer = self.answer(self._label_of(lesson), clip)
        tokens = estimate_tokens(question + answer + review) + _TOKENS_FOR_TWO_TURNS
        return _Turn(question, answer, review, tokens)


def portable_prompt(templates: Templates, view: TaskView, lessons: Sequence[Lesson], k: int) -> list[Message]:
    """One fixed prompt for use elsewhere. With no search to choose its lessons, they cover the labels."""
    any_chat_model = FunctionModel(lambda messages: "")
    prompter = Prompter(templates, view.task, any_chat_model, EP_SEM_CRIT, view.rules)
    candidates = [lesson for lesson in lessons if lesson.critique] or lessons
    chosen = spread_sample(candidates, k, lambda lesson: None if lesson.options else lesson.label)
    question = prompter.kind.question("{input}", ["{option 1}", "{option 2}"])
    return list(prompter.build(question, chosen).request.messages)


def _renders_alike(first: Task, second: Task) -> bool:
    return replace(first, revision=0) == replace(second, revision=0)


def _reason_in(reply: str) -> str | None:
    reasons = (sentence(found.get("reason"), 400) for found in json_objects(reply))
    return next(filter(None, reasons), None)


def basis_in(reply: str | None) -> str | None:
    """What a reply says that its answer rests on, if it does."""
    stated = (sentence(found.get("basis"), 20).casefold() for found in json_objects(reply or ""))
    return next((basis for basis in stated if basis in _BASIS.choices), None)
