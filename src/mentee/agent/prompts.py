"""The agent's templates, its steps as they are shown, and the reading of its replies."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mentee.agent.episode import PREDICT_ANSWER, SEARCH, Step
from mentee.agent.tools import Tool
from mentee.example import field_text
from mentee.models.replies import is_json_object, json_objects, sentence
from mentee.models.request import estimate_tokens
from mentee.models.templates import Templates, as_data, as_given, as_line, clipped
from mentee.util.text import storable

PROMPTS = Path(__file__).with_name("templates")
_REQUIRED_VARIABLES = {
    "state": {"passages", "advice", "question"},
    "observation": {"passages", "advice", "question"},
    "situation": {"question", "steps"},
    "analysis": {"situation"},
    "advice": {"situation"},
    "judge": {"truth", "answer"},
    "reflection": {"trajectory", "advice"},
    "rules": {"rules"},
    "episodes": {"episodes"},
    "result": {"passages", "remark"},
    "same_question": {"corrected", "question"},
}
MAX_PASSAGE_TOKENS = 2000
MIN_PASSAGE_TOKENS = 16
UNKNOWN = "unknown"


def load_templates(overrides: str | os.PathLike[str] | None) -> Templates:
    return Templates(PROMPTS, _REQUIRED_VARIABLES, overrides)


def describe_steps(templates: Templates, question: str, steps: Sequence[Step], tokens: int) -> str:
    """Write the question and the steps as one text, for the advisor."""
    passage_tokens = MAX_PASSAGE_TOKENS
    while True:
        text = templates.render(
            "situation",
            question=as_data(question),
            steps=[shown_step(step, passage_tokens) for step in steps],
        )
        if estimate_tokens(text) <= tokens or passage_tokens <= MIN_PASSAGE_TOKENS:
            return text
        passage_tokens //= 2


def shown_step(step: Step, passage_tokens: int) -> dict[str, Any]:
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


def read_step(reply: str, actions: Sequence[str], tools: Mapping[str, Tool]) -> Step:
    """Read a step from JSON, or from `Search(x)`, `Search[x]` or `[Search] (x)` in prose.

    Arguments may hold brackets. A tool's is taken as it is, and only if it is whole.
    """
    by_key = {_key(action): action for action in actions}
    for found in json_objects(reply):
        thought, given = sentence(found.get("thought"), 2000), found.get("argument")
        if (action := by_key.get(_key(field_text(found.get("action"))), "")) in tools:
            return Step(action, tools[action].argument_of(_as_object(given, tools[action])), thought)
        if action:
            argument, draft = _tidy(field_text(given)), _tidy(field_text(found.get("draft")))
            if action == SEARCH and argument == draft == UNKNOWN:  # It has copied the wrong line.
                argument = thought
            draft = "" if draft.casefold() == UNKNOWN else draft
            return Step(
                action, draft if action == PREDICT_ANSWER and draft else argument, thought, draft=draft
            )
        if isinstance(found.get("action"), str):
            reply = f"{thought}\n{found['action']}"
    names = "|".join(map(re.escape, actions))
    call = re.search(rf"(?:^|[:>*`\[])[ \t]*({names})\]?[ \t]*([(\[])(.*)", reply[:20_000], re.M | re.I)
    if call is None:
        return Step(None, thought=sentence(reply, 300))
    action, closing = by_key[_key(call[1])], ")" if call[2] == "(" else "]"
    thought = sentence(re.sub(r"^\s*Thought:|Action\W*$", "", reply[: call.start()]), 2000)
    if action in tools:
        rest = reply[call.start(3) :].rstrip("` \n")
        is_whole = rest.endswith(closing) and rest.count(closing) == rest.count(call[2]) + 1
        argument = tools[action].argument_of(_as_object(rest[:-1], tools[action]))
        return Step(action, argument, thought) if is_whole else Step(None, thought=thought)
    inside, closed, _ = call[3].rpartition(closing)
    return Step(action, _tidy((inside if closed else call[3]).strip().strip('"')), thought)


def _as_object(given: object, tool: Tool) -> object:
    """A reply's argument is a text, in which a model may have written the tool's parameters as JSON."""
    found = json.loads(given) if isinstance(given, str) and is_json_object(given) else {}
    return found if found and found.keys() <= tool.parameters.keys() else given


def _tidy(text: str) -> str:
    return " ".join(as_given(storable(text)).split())


def _key(action: str) -> str:
    return action.strip("[] ").casefold()
