"""Has the embedded model read a written rule: whether an input meets it, and what it then demands."""

import asyncio
import operator
from collections.abc import Callable, Collection

from mentee.example import Tag
from mentee.memory.guidance.statements import Statement, mentions_in
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.replies import json_objects
from mentee.models.request import Field, Message, Reply, Request
from mentee.models.templates import as_line
from mentee.task import Task
from mentee.usage import Usage

# A small model overlooks a rule in its prompt, but can answer a plain question about the rule's condition.
_REWORDING = (
    "Turn the condition of each rule into a yes-or-no question about an input. "
    "Leave out what the rule says to answer.",
    "Rule: A review with a swear word is rejected.",
    "Does the input have a swear word?",
    "Rule: Answer heavy, never light, for parcels over 20 kg.",
    "Is the input about a parcel over 20 kg?",
    "Rule: Anything about cats is pets, unless it is about lions.",
    "Is the input about cats, and not about lions?",
)
_CHECKING = "Answer the question about the input with Yes or No."
_QUESTION, _VERDICT = Field("question", closing="?", tokens=100), Field("verdict", ("Yes", "No"))
# A yes must be this many times as likely as for an empty input, within these bounds: models lean either way.
_LEAD, _LOWEST_CUT, _HIGHEST_CUT = 20, 0.02, 0.9

_RESTATING = "Restate what each rule demands of the answer, where it applies."
_DEMANDS: dict[str, Callable[[int, int], bool]] = {
    "The answer must be {}.": operator.eq,
    "The answer must not be {}.": operator.ne,
    "The answer must be {} or less.": operator.le,
    "The answer must be more than {}.": operator.gt,
    "The answer must be {} or more.": operator.ge,
    "The answer must be less than {}.": operator.lt,
}
_IS, _IS_NOT, _AT_MOST, _ABOVE, _AT_LEAST, _BELOW = _DEMANDS
_ON_LABELS = (
    ("Answer heavy, never light, for parcels over 20 kg.", "light", _IS_NOT),
    ("A review without a verb is rejected.", "rejected", _IS),
    ("A story about a lion cannot count as pets.", "pets", _IS_NOT),
    ("An invoice that is not signed goes to clerk.", "clerk", _IS),
)
_ON_SCORES = (
    ("An essay with no ending gets no more than 6.", "6", _AT_MOST),
    ("A poem is rated over 7.", "7", _ABOVE),
    ("A text with no verb gets 9.", "9", _IS),
    ("A rhyme earns 8 or better.", "8", _AT_LEAST),
    ("A list scores below 9.", "9", _BELOW),
    ("Do not rate a copy higher than 7.", "7", _AT_MOST),
)
_SURE = 0.7


class RuleReader:
    """Each rule is read once, outside any journal, which would keep its wording after it is forgotten."""

    def __init__(self) -> None:
        self._reading = asyncio.Lock()
        self._questions: dict[tuple[str, str], tuple[str, float]] = {}
        self._demands: dict[tuple[str, str, str], str | None] = {}

    def keep_only(self, rules: Collection[str]) -> None:
        self._questions = {key: kept for key, kept in self._questions.items() if key[0] in rules}
        self._demands = {key: kept for key, kept in self._demands.items() if key[0] in rules}

    async def question_for(self, run: Run, model: Model, rule: str) -> tuple[str, float]:
        """The rule's condition as a question, and the probability of a yes from which it counts as met."""
        async with self._reading:
            if (known := self._questions.get((rule, model.spec))) is None:
                run = Run(run.caller)
                reply = await _ask(run, model, _QUESTION, *_REWORDING, f"Rule: {as_line(rule)}")
                question = as_line(next(json_objects(reply.text))["question"]) + "?"
                blank, _ = await chance_of_yes(run, model, "Input: (none)", question)
                known = question, min(max(_LEAD * blank, _LOWEST_CUT), _HIGHEST_CUT)
                self._questions[rule, model.spec] = known
            return known

    async def read(self, run: Run, model: Model, rule: str, condition: str, task: Task) -> Statement:
        """The rule, with the task's labels that it asks for and forbids where its condition is met."""
        words = mentions_in(rule, task)
        # A label in a rule's condition, as in "a billing ticket that", is not the one to give.
        named = words.named - mentions_in(condition, task).named or words.named
        affirmed, denied = set[Tag](), set(words.denied & named)
        for at, label in enumerate(task.labels):
            if label.value in named - words.denied:
                demand = await self._demand(run, model, rule, label.name, task.kind == "scale")
                if demand == _IS or (demand is None and words.is_plain):
                    affirmed.add(label.value)
                elif demand:
                    allows = _DEMANDS[demand]
                    denied |= {value for place, value in enumerate(task.values) if not allows(place, at)}
        is_plain = bool(affirmed or denied)
        return Statement(rule, frozenset(affirmed), frozenset(denied), is_plain, condition=condition)

    async def _demand(self, run: Run, model: Model, rule: str, name: str, is_score: bool) -> str | None:
        """What the rule demands of a label that it names, or None if the model is unsure."""
        async with self._reading:
            if (key := (rule, model.spec, name)) not in self._demands:
                turns, choices = [], {}
                for example, word, demand in (*_ON_LABELS, *_ON_SCORES * is_score):
                    turns += [_asking(example, word), demand.format(word)]
                    choices[demand.format(as_line(name))] = demand
                field = Field("demand", tuple(choices))
                reply = await _ask(Run(run.caller), model, field, _RESTATING, *turns, _asking(rule, name))
                chances = (reply.probabilities or {}).items()
                self._demands[key] = next((choices[text] for text, p in chances if p >= _SURE), None)
            return self._demands[key]


async def chance_of_yes(run: Run, model: Model, shown: str, question: str) -> tuple[float, Usage]:
    """The input comes first, so that the engine reads it once for all the rules."""
    reply = await _ask(run, model, _VERDICT, _CHECKING, f"{shown}\n\nQuestion: {question}")
    return (reply.probabilities or {})["Yes"], reply.usage


def _asking(rule: str, name: str) -> str:
    return f"Rule: {as_line(rule)}\nWhat does it say of the answer {as_line(name)}?"


async def _ask(run: Run, model: Model, field: Field, system: str, *turns: str) -> Reply:
    chat = [Message(role="assistant" if at % 2 else "user", content=text) for at, text in enumerate(turns)]
    return await run.ask(model, Request((Message(role="system", content=system), *chat), (field,)), Sources())
