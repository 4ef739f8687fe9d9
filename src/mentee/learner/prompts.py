"""Builds the prompt that asks for an answer: the task, then lessons as past turns, then the question."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mentee.core.prompts import Templates, as_data, as_line, clipped
from mentee.example import Example, LabelValue, as_text, label_text
from mentee.kinds.choices import Choices, TagChoices
from mentee.learner.strategies import BOTH_REASONS, Strategy
from mentee.memory.records import Lesson, Task
from mentee.models.base import Model
from mentee.models.errors import TooLong
from mentee.models.request import Field, Message, Request, estimate_tokens
from mentee.util.text import counted

_SHORTEST_CLIP = 48
_TOKENS_FOR_TWO_TURNS = 12
_REMEMBERED_TURNS = 4096
_LEADS = {"options": "Answer: ", "scale": "Score: ", "tags": "Tags: "}
_REASON = Field("reason", lead="\nReason: ", openings=("The input",), tokens=36)


_REQUIRED_VARIABLES = {
    "task": {"labels", "rules"},
    "question": {"input", "options"},
    "review": {"reasons"},
    "critique": {"label"},
    "entry": {"label", "reasons"},
    "distil": {"entries"},
    "merge": {"rules"},
}


def load_templates(overrides: str | os.PathLike[str] | None) -> Templates:
    return Templates(Path(__file__).with_name("templates"), _REQUIRED_VARIABLES, overrides)


@dataclass(frozen=True)
class Prompt:
    request: Request
    lessons: tuple[Lesson, ...] = ()
    smaller_room: int = 0
    """For the lessons of the next try, should the model count more tokens than we did."""
    notice: str | None = None


@dataclass(frozen=True)
class _Turn:
    question: str
    answer: str
    review: str
    tokens: int


class Prompter:
    """For one revision of a task, one model and one strategy. What never changes comes first, for caches."""

    def __init__(
        self, templates: Templates, task: Task, model: Model, strategy: Strategy, rules: Sequence[str] = ()
    ) -> None:
        self.templates, self.task, self.model, self.strategy = templates, task, model, strategy
        self.rules = tuple(rules) if strategy.guidance else ()
        self._lead = _LEADS.get(task.kind, "Label: ")
        names = {label.name: label.value for label in task.labels}
        self._choices = TagChoices(names) if task.kind == "tags" else Choices(names)
        self._answer = Field(
            "answer", tuple(names), self._lead, items=len(names) if task.kind == "tags" else None
        )
        self._turns: dict[int, tuple[Lesson, _Turn]] = {}

    def take_over(self, earlier: "Prompter") -> None:
        """Reuse the lessons that it has rendered, since most changes to a task touch few of them."""
        if (earlier.task.labels, earlier.task.settings, earlier.model) == (
            self.task.labels,
            self.task.settings,
            self.model,
        ):
            self._turns = earlier._turns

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
            instruction=self.task.instruction and as_data(self.task.instruction),
            labels=labels,
            kind=self.task.kind,
            with_reason=self.strategy.with_reason,
            rules=[as_line(rule) for rule in self.rules],
            json=self.model.writes_json,
        )
        return {"role": "system", "content": text}

    def choices(self, options: Sequence[str] | None) -> Choices:
        return Choices({option: option for option in options}) if options else self._choices

    def name_of(self, label: LabelValue) -> str:
        if isinstance(label, tuple):
            return label_text(tuple(map(self.name_of, label)))
        known = self.task.label_for(label)
        return known.name if known else label_text(label)

    def question(self, example: Example | Lesson, clip: int | None = None) -> str:
        text = clipped(as_text(example.input, self.task.settings.prompted_fields), clip)
        options = [as_line(clipped(option, clip)) for option in example.options or ()]
        return self.templates.render("question", input=as_data(text), options=options)

    def answer(self, label: LabelValue, clip: int | None = None) -> str:
        """A label as this model is meant to write it."""
        name = as_data(clipped(self.name_of(label), clip))
        if not self.model.writes_json:
            return self._lead + name
        stated = [as_data(self.name_of(tag)) for tag in label] if isinstance(label, tuple) else name
        return json.dumps({"answer": stated}, ensure_ascii=False)

    def build(
        self, example: Example | Lesson, lessons: Sequence[Lesson] = (), room: int | None = None
    ) -> Prompt:
        """Lessons are clipped or left out to fit `room` and the model's window. The question never is."""
        question = self.question(example)
        answer = Field("answer", tuple(example.options), self._lead) if example.options else self._answer
        fields = (answer, _REASON) if self.strategy.with_reason else (answer,)
        needed = (
            estimate_tokens(self.system["content"])
            + estimate_tokens(question)
            + sum(part.room for part in fields)
            + 32
        )
        if needed > self.model.window * 1.5:  # Any closer, and the model's own count decides.
            raise TooLong(
                f"the prompt needs about {needed:,} tokens, and the model's window is {self.model.window:,}"
            )
        free = self.model.window - needed - min(self.model.thinking_tokens, self.model.window // 4)
        turns, is_clipped = self._fit(lessons, free if room is None else min(room, free))
        notice = None
        if is_clipped or len(turns) < len(lessons):
            kept = f"{len(turns)} of {counted(len(lessons), 'lesson')}"
            notice = f"To fit the model's window, the prompt holds {kept}{', clipped' if is_clipped else ''}."
        request = Request(self._messages(turns, question), fields)
        half = sum(turn.tokens for turn in turns) // 2
        smaller_room = max(half, turns[0].tokens) if len(turns) > 1 else half
        return Prompt(request, tuple(lessons[: len(turns)]), smaller_room, notice)

    def _messages(self, turns: Sequence[_Turn], question: str) -> tuple[Message, ...]:
        """The nearest lesson comes last. Each is answered rightly, as a small model copies mistakes."""
        messages = [self.system]
        review = ""
        for turn in reversed(turns):
            messages.append({"role": "user", "content": review + turn.question})
            messages.append({"role": "assistant", "content": turn.answer})
            review = turn.review and f"{turn.review}\n\n"
        return (*messages, {"role": "user", "content": review + question})

    def _fit(self, lessons: Sequence[Lesson], room: int) -> tuple[list[_Turn], bool]:
        whole = [self._whole_turn(lesson) for lesson in lessons]
        for count in range(len(lessons), 0, -1):
            if sum(turn.tokens for turn in whole[:count]) <= room:
                return whole[:count], False
            clip = room // count
            while (clip := clip * 2 // 3) >= _SHORTEST_CLIP:
                turns = [self._turn(lesson, clip) for lesson in lessons[:count]]
                if sum(turn.tokens for turn in turns) <= room:
                    return turns, True
        return [], False

    def _whole_turn(self, lesson: Lesson) -> _Turn:
        if (known := self._turns.get(lesson.key)) and known[0] is lesson:
            return known[1]
        if len(self._turns) > _REMEMBERED_TURNS:
            self._turns.clear()
        self._turns[lesson.key] = (lesson, turn := self._turn(lesson, None))
        return turn

    def _turn(self, lesson: Lesson, clip: int | None) -> _Turn:
        verdict = self.verdict(lesson, clip, self.strategy.reasons)
        review = self.templates.render("review", **verdict, json=self.model.writes_json)
        question, answer = self.question(lesson, clip), self.answer(lesson.label, clip)
        return _Turn(
            question, answer, review, estimate_tokens(question + answer + review) + _TOKENS_FOR_TWO_TURNS
        )

    def verdict(
        self, lesson: Lesson, clip: int | None, parts: Sequence[str] = BOTH_REASONS
    ) -> dict[str, object]:
        """Label, first answer and reasons, for a template. A note stands in for a missing critique."""
        critique, first = lesson.critique, lesson.first_answer
        reasons = [getattr(critique, part) for part in parts] if critique else [lesson.note or ""]
        return {
            "label": as_line(clipped(self.name_of(lesson.label), clip)),
            "first_answer": None if first is None else as_line(clipped(self.name_of(first), clip)),
            "reasons": [as_line(clipped(reason, clip)) for reason in reasons if reason and parts],
        }
