"""One question, and all that happened on the way to its answer."""

import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import pydantic

from mentee.agent.questions import Question, Row, question_of
from mentee.agent.scoring import normalised
from mentee.errors import InputError
from mentee.memory.search.passages import Passage
from mentee.models.request import Message
from mentee.usage import Usage

SEARCH, SEEK_ADVICE, PREDICT_ANSWER = "Search", "SeekAdvice", "PredictAnswer"

Ending = Literal["answered", "step_limit", "stuck", "no_action", "failed"]
Trigger = Literal["asked", "repeated_search", "unsupported_answer"]


@dataclass(frozen=True)
class GivenAdvice:
    text: str
    trigger: Trigger = "asked"
    analysis: str = ""
    drew_on: tuple[str, ...] = ()
    """The ids of the stored advice that the advisor was shown."""


@dataclass(frozen=True)
class Step:
    action: str | None
    """None if the reply held no action."""
    argument: str = ""
    thought: str = ""
    passages: tuple[Passage, ...] = ()
    """What a search or a tool returned."""
    advice: GivenAdvice | None = None
    remark: str = ""
    """What the agent is told besides, such as a tool's error."""
    is_free: bool = False


@dataclass
class Episode:
    question: Question
    answer: str | None = None
    ended: Ending = "failed"
    """After `step_limit`, `stuck` and `no_action`, the answer is the agent's best guess, if it gave one."""
    steps: list[Step] = field(default_factory=list, repr=False)
    error: str | None = None
    can_retry: bool = field(default=False, repr=False)
    usage: dict[str, Usage] = field(default_factory=lambda: defaultdict(Usage), repr=False)
    """For each role: agent, advisor, judge."""
    transcripts: dict[str, list[dict[str, Any]]] = field(
        default_factory=lambda: defaultdict(list), repr=False
    )
    """For each role, its prompts and replies."""
    began: float = field(default_factory=time.time, repr=False, compare=False)

    @property
    def passages(self) -> list[Passage]:
        return [passage for step in self.steps for passage in step.passages]

    @property
    def citations(self) -> list[Passage]:
        """The passages that hold the answer. A yes or no rests on all that were read."""
        return passages_behind(self.passages, self.answer) if self.answer else []

    @property
    def steps_used(self) -> int:
        return sum(not step.is_free for step in self.steps)

    def to_dict(self, transcripts: bool = False) -> dict[str, Any]:
        """The keys that a run adds to a question's row. The first three are SARA's."""
        result = {
            "resp_answer": self.answer,
            "seekadvice": any(step.advice for step in self.steps),
            "steps": self.steps_used,
            "ended": self.ended,
            "error": self.error,
            "citations": [asdict(passage) for passage in self.citations],
            "usage": {role: usage.to_dict() for role, usage in self.usage.items()},
            "trajectory": [asdict(step) for step in self.steps],
            "transcripts": self.transcripts,
        }
        left_out = {"resp_answer": self.answer is None, "transcripts": not transcripts}
        return {key: value for key, value in result.items() if not left_out.get(key)}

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
        return cls(question_of(row), None if answer is None else str(answer), ended, steps)


RESULT_KEYS = frozenset(Episode(Question(""), "").to_dict(transcripts=True))
_STEPS = pydantic.TypeAdapter(list[Step])


def passages_behind(passages: list[Passage], answer: str) -> list[Passage]:
    """Those that hold most of the answer's words, if that is at least half."""
    words = normalised(answer).split()
    if words in (["yes"], ["no"]):
        return passages
    read = [(one, f" {normalised(f'{one.title} {one.text}')} ") for one in passages]
    held = [
        (one, sum((f" {word} " if word.isascii() else word) in text for word in words)) for one, text in read
    ]
    most = max((count for _, count in held), default=0)
    return [one for one, count in held if count == most > 0 and 2 * most >= len(words)]


def record_call(episode: Episode, role: str, prompt: tuple[Message, ...], reply: str, usage: Usage) -> None:
    episode.usage[role] += usage
    episode.transcripts[role].append({"prompt": prompt, "reply": reply})
