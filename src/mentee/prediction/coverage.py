"""Has the model check each input against the written rules and the new labels, which no lesson teaches."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from sqlalchemy import Connection

from mentee import messages
from mentee.example import Example, LabelValue, Tag, checked_label, tags_of
from mentee.kinds import kind_of
from mentee.memory import lessons
from mentee.memory.store import TaskStore
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.replies import json_objects
from mentee.models.request import Field, Message, Reply, Request
from mentee.models.templates import as_line
from mentee.prediction.fitter import name_text
from mentee.prediction.prediction import Prediction, probabilities_of
from mentee.prediction.prompts import BY_GUIDANCE, Prompter, basis_in
from mentee.retrieval.retriever import TaskView
from mentee.task import Task
from mentee.usage import Usage

_NEGATION = r"(?:\b(?:never|not|no longer|nor|than|instead of)|n't)(?: (?:be|as|a|an|answer|label|use))*\W*$"
_LESSONS_THAT_TEACH = 3
# The least confidence in an answer that a rule decides, and in a label known only by its name.
# No lesson can measure them.
_TRUST, TRUST_IN_A_NAME = 0.9, 0.5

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


@dataclass(frozen=True)
class Statement:
    """Something that a person gave the task: a rule, or a new label with any description."""

    text: str
    affirmed: frozenset[Tag] = frozenset()
    """The labels that it names without denying them."""
    denied: frozenset[Tag] = frozenset()
    is_rule: bool = True
    is_bare_name: bool = False
    condition: str = ""
    """The question to which the embedded model has said yes for this input."""

    @property
    def named(self) -> frozenset[Tag]:
        return self.affirmed | self.denied


def mentions_in(rule: str, task: Task) -> Statement:
    """The rule, with the task's labels that it names."""
    text = _spaced(rule)
    named, affirmed = set(), set()
    # Longest first, so that "card payment fee" does not count as "card payment" too.
    for label in sorted(task.labels, key=lambda label: -len(label.name)):
        for name in (label.name, *map(str, label.former_values)):
            pattern = re.compile(rf"(?<!\w){re.escape(_spaced(name))}(?!\w)")
            for found in pattern.finditer(text):
                named.add(label.value)
                if not re.search(_NEGATION, text[: found.start()]):
                    affirmed.add(label.value)
            text = pattern.sub("_", text)
    return Statement(rule, frozenset(affirmed), frozenset(named - affirmed))


def _spaced(text: str) -> str:
    return text.casefold().replace("_", " ")


def statements_of(connection: Connection, view: TaskView) -> list[Statement]:
    """A described label stays new through its first lessons, while the others have far more."""
    task, found = view.task, [mentions_in(rule, view.task) for rule in view.pinned_rules]
    counts = lessons.count_by_label(connection, task) if task.labels else {}
    if not any(counts.values()):
        return found
    few = min(_LESSONS_THAT_TEACH, median(filter(None, counts.values())) / 4)
    return found + [
        Statement(
            name_text(label), frozenset([label.value]), is_rule=False, is_bare_name=not label.description
        )
        for label in task.labels
        if label.value != task.out_of_scope and counts.get(label.value, 0) < (few if label.description else 1)
    ]


def share_asked(model: Model, statements: Sequence[Statement], otherwise: float) -> float:
    """The calls for a typical input that no rule covers, given those that it would take without any."""
    questions = sum(statement.is_rule for statement in statements) * model.gives_probabilities
    return questions + (1 if len(statements) > questions else otherwise)


class Coverage:
    """Keeps one task's statements, and the embedded model's question for each rule, between inputs."""

    def __init__(self, store: TaskStore) -> None:
        self._store, self._rewording = store, asyncio.Lock()
        self._held: tuple[TaskView, list[Statement]] | None = None
        self._questions: dict[tuple[str, str], tuple[str, float]] = {}

    async def statements(self, view: TaskView) -> list[Statement]:
        if self._held is None or self._held[0] is not view:
            self._held = view, await self._store.whole.read(statements_of, view)
            self._questions = {
                key: kept for key, kept in self._questions.items() if key[0] in view.pinned_rules
            }
        return self._held[1]

    async def narrow(
        self,
        run: Run,
        prompter: Prompter,
        example: Example,
        statements: Sequence[Statement],
        said: Prediction,
    ) -> tuple[list[Statement], Prediction]:
        """Leave out the rules that the embedded model finds unmet. Those calls are added to `said`."""
        model, rules = prompter.model, [statement for statement in statements if statement.is_rule]
        if not (rules and model.gives_probabilities):
            return list(statements), said
        prompt, kept = (
            prompter.build(example),
            [statement for statement in statements if not statement.is_rule],
        )
        for rule in rules:
            question, cut = await self._question(run, model, rule.text)
            yes, usage = await _chance_of_yes(run, model, prompt.request.messages[-1]["content"], question)
            said = replace(said, usage=said.usage + usage)
            if yes >= cut:
                kept.append(replace(rule, condition=question))
        return kept, replace(
            said, guidance=prompter.rules, notices=tuple(map(messages.Message, prompt.notices))
        )

    async def _question(self, run: Run, model: Model, rule: str) -> tuple[str, float]:
        """The rule's condition as a question, and the probability of a yes from which it counts as met."""
        async with self._rewording:
            if (known := self._questions.get((rule, model.spec))) is None:
                run = Run(run.caller)  # A journal would keep the wording of a rule that is forgotten later.
                reply = await _ask(run, model, _QUESTION, *_REWORDING, f"Rule: {as_line(rule)}")
                question = as_line(next(json_objects(reply.text))["question"]) + "?"
                blank, _ = await _chance_of_yes(run, model, "Input: (none)", question)
                known = question, min(max(_LEAD * blank, _LOWEST_CUT), _HIGHEST_CUT)
                self._questions[rule, model.spec] = known
            return known


async def _ask(run: Run, model: Model, field: Field, system: str, *turns: str) -> Reply:
    chat = [Message(role="assistant" if at % 2 else "user", content=text) for at, text in enumerate(turns)]
    return await run.ask(model, Request((Message(role="system", content=system), *chat), (field,)), Sources())


async def _chance_of_yes(run: Run, model: Model, shown: str, question: str) -> tuple[float, Usage]:
    """The input comes first, so that the engine reads it once for all the rules."""
    reply = await _ask(run, model, _VERDICT, _CHECKING, f"{shown}\n\nQuestion: {question}")
    return (reply.probabilities or {})["Yes"], reply.usage


def obeying(task: Task, statements: Iterable[Statement], usual: Prediction, said: Prediction) -> Prediction:
    """The usual answer, changed as far as the model's answer follows one of the statements."""
    if usual.label is None or said.label is None or not usual.probabilities:
        return usual
    own, basis, decided = set(tags_of(usual.label)), basis_in(said.reply), set[LabelValue]()
    given = set[LabelValue](tags_of(said.label))
    statements = [one for one in statements if basis in (None, BY_GUIDANCE) or not one.is_rule]
    if met := [one for one in statements if one.condition]:
        given = _as_required(task, met, usual, said)
    trust = TRUST_IN_A_NAME
    for one in statements:
        follows = one.affirmed & given if one.affirmed else one.denied & own - given
        if follows or not one.named or (one.is_rule and basis):
            decided |= one.named or own | given
            trust = trust if one.is_bare_name else _TRUST
    if not decided:
        return usual
    if isinstance(usual.label, tuple):  # Tags that no rule names stay as they are.
        label = checked_label(own - decided | given & decided)
    else:
        (label,), decided = given, set(usual.probabilities)
    probabilities = {
        value: trust * (value in given) + (1 - trust) * p if value in decided else p
        for value, p in usual.probabilities.items()
    }
    return replace(
        usual,
        label=label,
        confidence=min(kind_of(task).confidence(label, probabilities), 1.0),
        probabilities=probabilities,
        reason=said.reason if label == said.label else None,
        decided_by="model",
        by_rule=True,
    )


def _as_required(
    task: Task, met: Sequence[Statement], usual: Prediction, said: Prediction
) -> set[LabelValue]:
    """The label or the tags that the model likes best, among those that the rules allow."""
    wanted, denied = set[LabelValue](), {tag for rule in met for tag in rule.denied}
    for rule in met:  # A label in a rule's condition, as in "a billing ticket that", is not the one to give.
        wanted |= rule.affirmed - mentions_in(rule.condition, task).named or rule.affirmed
    if isinstance(said.label, tuple):
        return set(said.label) - denied | wanted
    liked, likely = probabilities_of(said), probabilities_of(usual)
    allowed = [value for value in likely if value in (wanted or set(likely) - denied)] or list(likely)
    return {max(allowed, key=lambda value: (liked.get(value, 0), likely[value]))}
