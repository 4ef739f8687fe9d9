"""Has the model check each input against the written rules and the new labels, which no lesson teaches."""

import asyncio
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import median

from sqlalchemy import Connection

from mentee import messages
from mentee.example import Example, LabelValue, Tag, checked_label, tags_of
from mentee.kinds import kind_of
from mentee.memory import lessons
from mentee.memory.guidance.statements import Statement, mentions_in
from mentee.memory.store import TaskStore
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.replies import json_objects
from mentee.models.request import Field, Message, Reply, Request
from mentee.models.templates import as_line
from mentee.prediction.fitter import name_text
from mentee.prediction.prediction import Prediction, probabilities_of, with_notice
from mentee.prediction.prompts import BY_GUIDANCE, Prompter
from mentee.retrieval.retriever import TaskView
from mentee.task import Task
from mentee.usage import Usage

_LESSONS_THAT_TEACH = 3
# The least confidence in an answer that a rule decides, and in a label known only by its name or
# chosen between contradictory rules. No lesson can measure them.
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
_SURE_OF_A_DEMAND = 0.7
_CONTRADICTION = "Rules that cover this input ask for different answers, so the model chose between them."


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
    """Keeps one task's statements, and the embedded model's reading of each rule, between inputs."""

    def __init__(self, store: TaskStore) -> None:
        self._store, self._rewording = store, asyncio.Lock()
        self._held: tuple[TaskView, list[Statement]] | None = None
        self._questions: dict[tuple[str, str], tuple[str, float]] = {}
        self._demands: dict[tuple[str, str, str], str | None] = {}

    async def statements(self, view: TaskView) -> list[Statement]:
        if self._held is None or self._held[0] is not view:
            self._held = view, await self._store.whole.read(statements_of, view)
            rules = view.pinned_rules
            self._questions = {key: kept for key, kept in self._questions.items() if key[0] in rules}
            self._demands = {key: kept for key, kept in self._demands.items() if key[0] in rules}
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
            question, cut = await self.question_for(run, model, rule.text)
            yes, usage = await _chance_of_yes(run, model, prompt.request.messages[-1]["content"], question)
            said = replace(said, usage=said.usage + usage)
            if yes >= cut:
                kept.append(await self.read_for(run, model, replace(rule, condition=question), prompter.task))
        return kept, replace(
            said, guidance=prompter.rules, notices=tuple(map(messages.Message, prompt.notices))
        )

    async def read_for(self, run: Run, model: Model, rule: Statement, task: Task) -> Statement:
        """What a rule says of this task's labels. One that is met is enforced, so the model reads it."""
        words = mentions_in(rule.text, task)
        if not rule.condition:
            return words
        # A label in a rule's condition, as in "a billing ticket that", is not the one to give.
        named = words.named - mentions_in(rule.condition, task).named or words.named
        affirmed, denied = set[Tag](), set(words.denied & named)
        for at, label in enumerate(task.labels):
            if label.value in named - words.denied:
                demand = await self._demand(run, model, rule.text, label.name, task.kind == "scale")
                if demand == _IS or (demand is None and words.is_plain):
                    affirmed.add(label.value)
                elif demand:
                    denied |= {
                        value for other, value in enumerate(task.values) if not _DEMANDS[demand](other, at)
                    }
        is_plain = bool(affirmed or denied)
        return Statement(
            rule.text, frozenset(affirmed), frozenset(denied), is_plain, condition=rule.condition
        )

    async def _demand(self, run: Run, model: Model, rule: str, name: str, is_score: bool) -> str | None:
        """What the rule demands of a label that it names, or None if the model is unsure."""

        def asking(rule: str, name: str) -> str:
            return f"Rule: {as_line(rule)}\nWhat does it say of the answer {as_line(name)}?"

        async with self._rewording:
            if (key := (rule, model.spec, name)) not in self._demands:
                examples = (*_ON_LABELS, *_ON_SCORES * is_score)
                turns = [
                    turn for text, own, demand in examples for turn in (asking(text, own), demand.format(own))
                ]
                choices = {demand.format(as_line(name)): demand for *_, demand in examples}
                field = Field("demand", tuple(choices))
                reply = await _ask(Run(run.caller), model, field, _RESTATING, *turns, asking(rule, name))
                sure = (
                    choices[text] for text, p in (reply.probabilities or {}).items() if p >= _SURE_OF_A_DEMAND
                )
                self._demands[key] = next(sure, None)
            return self._demands[key]

    async def question_for(self, run: Run, model: Model, rule: str) -> tuple[str, float]:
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


def obeying(
    task: Task, statements: Iterable[Statement], usual: Prediction, said: Prediction, basis: str | None
) -> Prediction:
    """The usual answer, changed as far as the model's answer follows one of the statements.

    `basis` says whether the rules decided the model's answer, if that is known.
    """
    if usual.label is None or said.label is None or not usual.probabilities:
        return usual
    own, given, decided = set(tags_of(usual.label)), set[LabelValue](tags_of(said.label)), set[LabelValue]()
    statements = [one for one in statements if basis in (None, BY_GUIDANCE) or not one.is_rule]
    trust, is_contradictory, has_tags = TRUST_IN_A_NAME, False, isinstance(usual.label, tuple)
    if met := [one for one in statements if one.condition]:
        given, is_contradictory = _as_required(met, usual, said)
    for one in statements:
        follows = one.affirmed & given | (one.denied & own - given if has_tags or not one.affirmed else set())
        if one.is_rule and basis and not (has_tags and one.is_plain):  # Which rule decided is not known.
            decided, trust = decided | (one.named or own | given), _TRUST
        if follows:
            decided |= follows
            trust = trust if one.is_bare_name else _TRUST
    if not decided:
        return usual
    trust = TRUST_IN_A_NAME if is_contradictory else trust
    if has_tags:  # Those that no rule decides stay as they are.
        label = checked_label(own - decided | given & decided)
    else:
        (label,), decided = given, set(usual.probabilities)
    probabilities = {
        value: trust * (value in given) + (1 - trust) * p if value in decided else p
        for value, p in usual.probabilities.items()
    }
    confidence = min(kind_of(task).confidence(label, probabilities), trust if is_contradictory else 1.0)
    return replace(
        with_notice(usual, _CONTRADICTION if is_contradictory else None),
        label=label,
        confidence=confidence,
        probabilities=probabilities,
        reason=said.reason if label == said.label else None,
        decided_by="model",
        by_rule=True,
    )


def _as_required(
    met: Sequence[Statement], usual: Prediction, said: Prediction
) -> tuple[set[LabelValue], bool]:
    """What the model likes best of all that the rules allow, and whether they contradict each other."""
    wanted = set[LabelValue](tag for rule in met for tag in rule.affirmed)
    denied = set[LabelValue](tag for rule in met for tag in rule.denied)
    if isinstance(said.label, tuple):
        return set(said.label) - (denied - wanted) | wanted - denied, bool(wanted & denied)
    liked, likely = probabilities_of(said), probabilities_of(usual)
    allowed = set(likely).intersection(*(rule.affirmed for rule in met if rule.affirmed)) - denied
    choices = [value for value in likely if value in (allowed or wanted - denied or likely)]
    return {max(choices, key=lambda value: (liked.get(value, 0), likely[value]))}, not allowed
