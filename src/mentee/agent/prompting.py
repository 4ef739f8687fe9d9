"""The agent's prompt, and the reading of its replies."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mentee.agent.episode import Episode, Step
from mentee.engine.replies import json_objects, sentence
from mentee.engine.templates import Templates, as_data, as_line, clipped
from mentee.example import field_text
from mentee.models.base import Model
from mentee.models.faults import TooLong
from mentee.models.request import Field, Message, Request, estimate_tokens

_REQUIRED_VARIABLES = {
    "observation": {"passages", "advice", "question"},
    "situation": {"question", "steps"},
    "analysis": {"situation"},
    "advice": {"situation"},
    "judge": {"truth", "answer"},
    "reflection": {"trajectory", "advice"},
}
_LONGEST_PASSAGE = 2000
_SHORTEST_PASSAGE = 16
_LONGEST_ARGUMENT = 1000


def load_templates(overrides: str | os.PathLike[str] | None) -> Templates:
    return Templates(Path(__file__).with_name("prompts"), _REQUIRED_VARIABLES, overrides)


class StepPrompter:
    def __init__(
        self, templates: Templates, model: Model, can_search: bool, advice: bool, tools: Mapping[str, str]
    ) -> None:
        self._templates, self._model = templates, model
        self._system = templates.render(
            "agent", can_search=can_search, advice=advice, tools=tools, json=model.writes_json
        )

    def request(self, episode: Episode, actions: Sequence[str], is_last: bool, window: int) -> Request:
        """Passages are clipped until the prompt fits `window`. The question never is."""
        fields = (
            Field("thought", lead="Thought: ", tokens=40 if not self._model.writes_json else 120),
            Field("action", tuple(actions), lead="\nAction: "),
            Field("argument", lead="[", closing="]", tokens=24),
        )
        clip = _LONGEST_PASSAGE
        while True:
            request = Request(self._messages(episode, clip, is_last), fields)
            if request.prompt_tokens + request.reply_tokens <= window:
                return request
            if clip <= _SHORTEST_PASSAGE:
                raise TooLong(f"the question and the steps so far do not fit a window of {window:,} tokens")
            clip //= 2

    def _messages(self, episode: Episode, clip: int, is_last: bool) -> tuple[Message, ...]:
        question = as_data(episode.question.text)
        messages: list[Message] = [
            {"role": "system", "content": self._system},
            {"role": "user", "content": f"Question: {question}"},
        ]
        for step in episode.steps:
            shown = _shown(step, clip)
            # The question is repeated after each observation, or a small model drifts from it.
            observation = self._templates.render("observation", **shown, question=question)
            messages += [
                {"role": "assistant", "content": self._said(shown)},
                {"role": "user", "content": observation},
            ]
        if is_last:
            messages[-1]["content"] += f"\n{self._templates.render('last_call')}"
        return tuple(messages)

    def _said(self, shown: Mapping[str, Any]) -> str:
        if self._model.writes_json:
            return json.dumps(
                {key: shown[key] for key in ("thought", "action", "argument")}, ensure_ascii=False
            )
        return f"Thought: {shown['thought']}\nAction: {shown['action']}[{shown['argument']}]"


def describe_steps(templates: Templates, question: str, steps: Sequence[Step], tokens: int) -> str:
    """The question and the steps as one text, for the advisor."""
    clip = _LONGEST_PASSAGE
    while True:
        text = templates.render(
            "situation", question=as_data(question), steps=[_shown(step, clip) for step in steps]
        )
        if estimate_tokens(text) <= tokens or clip <= _SHORTEST_PASSAGE:
            return text
        clip //= 2


def _shown(step: Step, clip: int) -> dict[str, Any]:
    roomier = max(clip * 2, 64)
    return {
        "thought": as_line(clipped(step.thought, roomier)),
        "action": step.action,
        "argument": as_line(clipped(step.argument, roomier)),
        "passages": [
            {"title": as_line(clipped(one.title, roomier)), "text": as_line(clipped(one.text, clip))}
            for one in step.passages
        ],
        "remark": as_line(step.remark),
        "advice": step.advice and as_line(clipped(step.advice.text, roomier * 2)),
    }


def read_step(reply: str, actions: Sequence[str]) -> Step:
    """From JSON, or from `Search(x)`, `Search[x]` or `[Search] (x)` in prose. Arguments may hold brackets."""
    by_key = {_key(action): action for action in actions}
    for found in json_objects(reply):
        if action := by_key.get(_key(field_text(found.get("action")))):
            argument = sentence(field_text(found.get("argument")), _LONGEST_ARGUMENT)
            return Step(action, argument, sentence(found.get("thought"), 2000))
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
        sentence((inside if closed else call[3]).strip().strip('"'), _LONGEST_ARGUMENT),
        sentence(thought, 2000),
    )


def _key(action: str) -> str:
    return action.strip("[] ").casefold()
