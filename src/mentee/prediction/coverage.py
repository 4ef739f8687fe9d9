"""Has the model check each input against the written rules and the new labels, which no lesson teaches."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

from sqlalchemy import Connection

from mentee import messages
from mentee.example import Example, LabelValue, checked_label, tags_of
from mentee.kinds import kind_of
from mentee.memory import lessons
from mentee.memory.guidance.statements import Statement, mentions_in
from mentee.memory.store import TaskStore
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.prediction.fitter import name_text
from mentee.prediction.prediction import Prediction, probabilities_of, with_notice
from mentee.prediction.prompts import BY_GUIDANCE, Prompter
from mentee.prediction.rule_reader import RuleReader, chance_of_yes
from mentee.retrieval.retriever import TaskView
from mentee.task import Task

_LESSONS_THAT_TEACH = 3
# The least confidence in an answer that a rule decides, and in a label known only by its name or
# chosen between contradictory rules. No lesson can measure them.
_TRUST, TRUST_IN_A_NAME = 0.9, 0.5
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
        self._store, self.reader = store, RuleReader()
        self._held: tuple[TaskView, list[Statement]] | None = None

    async def statements(self, view: TaskView) -> list[Statement]:
        if self._held is None or self._held[0] is not view:
            self._held = view, await self._store.whole.read(statements_of, view)
            self.reader.keep_only(view.pinned_rules)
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
        prompt, kept = prompter.build(example), [one for one in statements if not one.is_rule]
        for rule in rules:
            question, cut = await self.reader.question_for(run, model, rule.text)
            yes, usage = await chance_of_yes(run, model, prompt.request.messages[-1]["content"], question)
            said = replace(said, usage=said.usage + usage)
            if yes >= cut:
                kept.append(await self.reader.read(run, model, rule.text, question, prompter.task))
        return kept, replace(
            said, guidance=prompter.rules, notices=tuple(map(messages.Message, prompt.notices))
        )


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
