"""One question, and all that happened on the way to its answer."""

import re
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import pydantic

from mentee import messages
from mentee.agent.questions import Question, Row, question_of
from mentee.agent.scoring import normalised
from mentee.errors import InputError
from mentee.memory.search.passages import Passage
from mentee.messages import Surface
from mentee.models.request import Message
from mentee.usage import Usage

SEARCH, SEEK_ADVICE, PREDICT_ANSWER = "Search", "SeekAdvice", "PredictAnswer"
NOT_FOUND = "NotFound"
BUILT_IN_ACTIONS = (SEARCH, SEEK_ADVICE, PREDICT_ANSWER, NOT_FOUND, "Answer")
CORRECTION_SOURCE = "correction "
"""With an id after it, this is the source of a passage that holds a correction."""
_WORDS_IN_A_PART = 2

Ending = Literal["answered", "not_found", "step_limit", "stuck", "no_action", "failed"]
Trigger = Literal["asked", "repeated_search", "unsupported_answer", "unsure"]


@dataclass(frozen=True)
class GivenAdvice:
    """Advice that the agent got during an episode.

    Attributes:
        text: What the advisor said.
        trigger: Why it was given: `"asked"`, `"repeated_search"`, `"unsupported_answer"` or `"unsure"`.
        analysis: The situation in the abstract, by which stored advice was retrieved.
        drew_on: The ids of the stored advice that the advisor was shown.
    """

    text: str
    trigger: Trigger = "asked"
    analysis: str = ""
    drew_on: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    """One action of the agent, and what came of it.

    Attributes:
        action: `"Search"`, `"SeekAdvice"`, `"PredictAnswer"`, `"NotFound"` or a tool's name. None if the
            reply held none.
        argument: The query, the answer or the tool's input. That is JSON, unless the tool takes one text.
        thought: The agent's reasoning before it acted.
        passages: What a search or a tool returned.
        advice: The advice that was given at this step.
        remark: What the agent is told besides, such as a tool's error.
        is_free: Whether the step does not count towards `max_steps`.
        confidence: The probability that the model gave this action, if it gives any.
        draft: The answer that the embedded model had in mind before it acted, if it had one.
    """

    action: str | None
    argument: str = ""
    thought: str = ""
    passages: tuple[Passage, ...] = ()
    advice: GivenAdvice | None = None
    remark: str = ""
    is_free: bool = False
    confidence: float | None = None
    draft: str = ""


def correction_id_of(passage: Passage) -> str | None:
    found = re.fullmatch(CORRECTION_SOURCE + "([0-9a-f]{16})", passage.source)
    return found[1] if found else None


@dataclass
class Episode:
    """One question, and all that happened on the way to its answer.

    Attributes:
        question: What was asked.
        answer: The agent's answer, if it gave one.
        ended: `"answered"`, `"not_found"`, `"failed"`, or else `"step_limit"`, `"stuck"` or `"no_action"`,
            after which the answer is the agent's best guess.
        steps: What the agent did, in order.
        problem: Why the episode failed, if it did. `error` is the same as a text.
        can_retry: Whether asking again may get past that failure.
        usage: What was spent by each role: `"agent"`, `"advisor"` and `"judge"`.
        transcripts: The prompts and replies of each role.
        began: When it began, in seconds since the epoch.
        recalled: The ids of the remembered episodes that the agent was shown.
        correction_id: The id of the correction that the agent was shown, if it was shown one.
    """

    question: Question
    answer: str | None = None
    ended: Ending = "failed"
    steps: list[Step] = field(default_factory=list, repr=False)
    problem: messages.Message | None = None
    can_retry: bool = field(default=False, repr=False)
    usage: dict[str, Usage] = field(default_factory=lambda: defaultdict(Usage), repr=False)
    transcripts: dict[str, list[dict[str, Any]]] = field(
        default_factory=lambda: defaultdict(list), repr=False
    )
    began: float = field(default_factory=time.time, repr=False, compare=False)
    recalled: list[str] = field(default_factory=list, repr=False)
    correction_id: str | None = field(default=None, repr=False)

    @property
    def error(self) -> str | None:
        """Why the episode failed, in words for a person."""
        return str(self.problem) if self.problem else None

    @property
    def passages(self) -> list[Passage]:
        """Every passage that the agent read, in order."""
        return [passage for step in self.steps for passage in step.passages]

    @property
    def citations(self) -> list[Passage]:
        """The passages that hold the answer, a correction first. A yes or no rests on all that were read."""
        behind = passages_behind(self.passages, self.answer) if self.answer else []
        return sorted(behind, key=lambda passage: correction_id_of(passage) is None)

    @property
    def steps_used(self) -> int:
        """The number of steps that count towards `max_steps`."""
        return sum(not step.is_free for step in self.steps)

    def to_dict(self, transcripts: bool = False, surface: Surface = "python") -> dict[str, Any]:
        """Return the keys that a run adds to a question's row. The first three are SARA's.

        Args:
            transcripts: Whether to include every prompt and reply.
            surface: Whom the error is worded for.
        """
        result: dict[str, Any] = {
            "resp_answer": self.answer,
            "seekadvice": any(step.advice for step in self.steps),
            "steps": self.steps_used,
            "ended": self.ended,
            "error": self.problem.render(surface) if self.problem else None,
            "citations": [asdict(passage) for passage in self.citations],
            "correction_id": self.correction_id,
            "recalled": self.recalled,
            "usage": {role: usage.to_dict() for role, usage in self.usage.items()},
            "trajectory": [asdict(step) for step in self.steps],
            "transcripts": self.transcripts,
        }
        if self.answer is None:
            del result["resp_answer"]
        if not transcripts:
            del result["transcripts"]
        return result

    @classmethod
    def from_result(cls, row: Row) -> "Episode":
        try:
            steps = _STEPS.validate_python(row["trajectory"])
        except pydantic.ValidationError as error:
            raise InputError(
                f'A "trajectory" is not as a run writes it: {error.errors()[0]["msg"]}.'
            ) from None
        answer = row.get("resp_answer")
        ended: Ending = "failed" if row.get("ended") == "failed" else "answered"
        answer = None if answer is None else str(answer)
        return cls(question_of(row), answer, ended, steps, correction_id=row.get("correction_id"))


RESULT_KEYS = frozenset(Episode(Question(""), "").to_dict(transcripts=True))
_STEPS = pydantic.TypeAdapter(list[Step])


def passages_behind(passages: list[Passage], answer: str) -> list[Passage]:
    """Return the passages that hold most of the answer's words, and any that hold a further part of them.

    There are none unless half of the words are found.
    """
    words = set(normalised(answer).split())
    if words in ({"yes"}, {"no"}):
        return passages
    held = [(passage, _words_in(passage, words)) for passage in passages]
    most = max((len(found) for _, found in held), default=0)
    behind = [passage for passage, found in held if len(found) == most]
    missing = words - set().union(*(found for passage, found in held if passage in behind))
    for passage, found in sorted(held, key=lambda pair: -len(pair[1] & missing)):
        if len(found & missing) >= max(_WORDS_IN_A_PART, len(words) / 8):
            behind, missing = [*behind, passage], missing - found
    return behind if most and 2 * len(missing) <= len(words) else []


def _words_in(passage: Passage, words: set[str]) -> set[str]:
    text = f" {normalised(f'{passage.title} {passage.text}')} "
    # Some scripts put no spaces between words, so only ASCII words must match whole.
    return {word for word in words if (f" {word} " if word.isascii() else word) in text}


def record_call(episode: Episode, role: str, prompt: tuple[Message, ...], reply: str, usage: Usage) -> None:
    episode.usage[role] += usage
    episode.transcripts[role].append({"prompt": prompt, "reply": reply})
