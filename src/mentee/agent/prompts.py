"""The agent's prompt, and the reading of its replies."""

import json
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mentee.agent.episode import PREDICT_ANSWER, SEARCH, SEEK_ADVICE, Episode, Step
from mentee.example import field_text
from mentee.memory.records import Lesson
from mentee.models.base import Model
from mentee.models.errors import TooLong
from mentee.models.replies import json_objects, sentence
from mentee.models.request import Field, Message, Request, estimate_tokens
from mentee.models.templates import Templates, as_data, as_line, clipped

_PROMPTS = Path(__file__).with_name("templates")
_REQUIRED_VARIABLES = {
    "state": {"passages", "advice", "question"},
    "observation": {"passages", "advice", "question"},
    "situation": {"question", "steps"},
    "analysis": {"situation"},
    "advice": {"situation"},
    "judge": {"truth", "answer"},
    "reflection": {"trajectory", "advice"},
    "rules": {"rules"},
    "examples": {"examples"},
    "hindsight": {"trajectory", "truth"},
}
_MAX_PASSAGE_TOKENS = 2000
_MIN_PASSAGE_TOKENS = 16
_MAX_ARGUMENT_LENGTH = 1000
_MAX_EXAMPLE_TOKENS = 100
_UNKNOWN = "unknown"


def load_templates(overrides: str | os.PathLike[str] | None) -> Templates:
    return Templates(_PROMPTS, _REQUIRED_VARIABLES, overrides)


class StepPrompter:
    def __init__(
        self,
        templates: Templates,
        model: Model,
        can_search: bool,
        advice: bool,
        tools: Mapping[str, str],
        rules: Sequence[str],
        examples: Sequence[Lesson],
    ) -> None:
        self._templates, self._model = templates, model
        self._system = templates.render(
            "agent", can_search=can_search, advice=advice, tools=tools, json=model.writes_json
        )
        if rules:
            self._system += "\n\n" + templates.render("rules", rules=list(map(as_line, rules)))
        shown = list(map(_shown_example, examples))
        self._examples = templates.render("examples", examples=shown) if shown else ""
        offered = {SEARCH: can_search, SEEK_ADVICE: advice and can_search, PREDICT_ANSWER: can_search}
        self._worked_examples = list(self._worked([action for action, is_on in offered.items() if is_on]))

    def request(self, episode: Episode, actions: Sequence[str], is_last: bool, window: int) -> Request:
        """Build the request for the next step. Passages are clipped to fit `window`, the question never."""
        fields = (
            *self._before_acting(episode, actions, is_last),
            Field("action", tuple(actions), lead="\nAction: "),
            Field("argument", lead="[", closing="]", tokens=24),
        )
        passage_tokens = _MAX_PASSAGE_TOKENS
        while True:
            request = Request(self._messages(episode, passage_tokens, is_last), fields)
            if request.prompt_tokens + request.reply_tokens <= window:
                return request
            if passage_tokens <= _MIN_PASSAGE_TOKENS:
                raise TooLong(f"the question and the steps so far do not fit a window of {window:,} tokens")
            passage_tokens //= 2

    def _before_acting(self, episode: Episode, actions: Sequence[str], is_last: bool) -> tuple[Field, ...]:
        """Return the fields that the model fills before it names an action.

        The embedded model drafts its answer before it thinks, since its own thoughts lead it astray.
        """
        if not self._model.needs_scaffolding:
            return (Field("thought", tokens=120),)
        if is_last:
            return (Field("draft", lead="Answer: most likely ", closing="\n", tokens=24),)
        if SEARCH in actions and not episode.passages:  # Left alone, it would guess without reading.
            thought = Field("thought", lead="\nThought: ", openings=("I have read nothing about",), tokens=20)
            return Field("draft", (_UNKNOWN,), lead="Answer: "), thought
        draft = Field("draft", lead="Answer: ", closing="\n", tokens=24)
        return draft, Field("thought", lead="Thought: ", tokens=28)

    def _messages(self, episode: Episode, passage_tokens: int, is_last: bool) -> tuple[Message, ...]:
        question = as_data(episode.question.text)
        steps = [_shown(step, passage_tokens) for step in episode.steps]
        messages: list[Message] = [{"role": "system", "content": self._system}]
        if self._model.needs_scaffolding:
            messages += self._as_state(question, steps)
        else:
            messages += self._as_conversation(question, steps)
        if is_last:
            messages[-1]["content"] += f"\n{self._templates.render('last_call')}"
        return tuple(messages)

    def _as_conversation(self, question: str, steps: Sequence[Mapping[str, Any]]) -> Iterator[Message]:
        yield {"role": "user", "content": f"{self._examples}\n\nQuestion: {question}".lstrip()}
        for step in steps:
            action = {key: step[key] for key in ("thought", "action", "argument")}
            yield {"role": "assistant", "content": json.dumps(action, ensure_ascii=False)}
            observation = self._templates.render("observation", **step, question=question)
            yield {"role": "user", "content": observation}

    def _as_state(self, question: str, steps: Sequence[Mapping[str, Any]]) -> Iterator[Message]:
        """Show what has been found, without the steps: a small model that sees its last step repeats it."""
        yield from self._worked_examples
        state = self._templates.render(
            "state",
            question=question,
            passages=[passage for step in steps for passage in step["passages"]],
            remarks=[step["remark"] for step in steps[-1:] if step["remark"] and not step["advice"]],
            advice=[step["advice"] for step in steps if step["advice"]][-1:],
        )
        yield {"role": "user", "content": f"{self._examples}\n\n{state}".lstrip()}

    def _worked(self, actions: Collection[str]) -> Iterator[Message]:
        for step in tomllib.loads((_PROMPTS / "worked_examples.toml").read_text("utf-8"))["steps"]:
            if step["action"] in actions:
                passages = [{"title": title, "text": text} for title, text in step["passages"].items()]
                state = {"question": step["question"], "passages": passages, "remarks": [], "advice": []}
                yield {"role": "user", "content": self._templates.render("state", **state)}
                draft = step["argument"] if step["action"] == PREDICT_ANSWER else _UNKNOWN
                action = f"{step['action']}[{step['argument']}]"
                reply = f"Answer: {draft}\nThought: {step['thought']}\nAction: {action}"
                yield {"role": "assistant", "content": reply}


def describe_steps(templates: Templates, question: str, steps: Sequence[Step], tokens: int) -> str:
    """Write the question and the steps as one text, for the advisor."""
    passage_tokens = _MAX_PASSAGE_TOKENS
    while True:
        text = templates.render(
            "situation", question=as_data(question), steps=[_shown(step, passage_tokens) for step in steps]
        )
        if estimate_tokens(text) <= tokens or passage_tokens <= _MIN_PASSAGE_TOKENS:
            return text
        passage_tokens //= 2


def _shown(step: Step, passage_tokens: int) -> dict[str, Any]:
    other_tokens = max(passage_tokens * 2, 64)
    return {
        "thought": as_line(clipped(step.thought, other_tokens)),
        "action": step.action,
        "argument": as_line(clipped(step.argument, other_tokens)),
        "passages": [
            {
                "title": as_line(clipped(passage.title, other_tokens)),
                "text": as_line(clipped(passage.text, passage_tokens)),
            }
            for passage in step.passages
        ],
        "remark": as_line(step.remark),
        "advice": step.advice and as_line(clipped(step.advice.text, other_tokens * 2)),
    }


def _shown_example(lesson: Lesson) -> dict[str, str]:
    texts = {
        "question": lesson.input,
        "answer": lesson.label,
        "first_answer": lesson.first_answer if lesson.critique else None,
    }
    return {name: as_line(clipped(field_text(text), _MAX_EXAMPLE_TOKENS)) for name, text in texts.items()}


def read_step(reply: str, actions: Sequence[str]) -> Step:
    """Read a step from JSON, or from `Search(x)`, `Search[x]` or `[Search] (x)` in prose.

    Arguments may hold brackets.
    """
    by_key = {_key(action): action for action in actions}
    for found in json_objects(reply):
        if action := by_key.get(_key(field_text(found.get("action")))):
            argument = sentence(field_text(found.get("argument")), _MAX_ARGUMENT_LENGTH)
            draft = sentence(found.get("draft"), _MAX_ARGUMENT_LENGTH)
            if action == SEARCH and argument == draft == _UNKNOWN:  # It has copied the wrong line.
                argument = sentence(found.get("thought"), _MAX_ARGUMENT_LENGTH)
            if draft.casefold() == _UNKNOWN:
                draft = ""
            if action == PREDICT_ANSWER and draft:
                argument = draft
            return Step(action, argument, sentence(found.get("thought"), 2000), draft=draft)
        if isinstance(found.get("action"), str):
            reply = f"{sentence(found.get('thought'), 2000)}\n{found['action']}"
    names = "|".join(map(re.escape, actions))
    call = re.search(rf"(?:^|[:>*`\[])[ \t]*({names})\]?[ \t]*([(\[])(.*)", reply[:20_000], re.M | re.I)
    if call is None:
        return Step(None, thought=sentence(reply, 300))
    inside, closed, _ = call[3].rpartition(")" if call[2] == "(" else "]")
    thought = re.sub(r"^\s*Thought:|Action\W*$", "", reply[: call.start()])
    return Step(
        by_key[_key(call[1])],
        sentence((inside if closed else call[3]).strip().strip('"'), _MAX_ARGUMENT_LENGTH),
        sentence(thought, 2000),
    )


def _key(action: str) -> str:
    return action.strip("[] ").casefold()
