"""A fit: the classifier, the policy of `auto`, and what they showed on the lessons that they had not seen."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pydantic

from mentee.classifier import stacking
from mentee.classifier.classifier import (
    NAMES,
    Classifier,
    Stack,
    confidence_of,
    is_right,
    log_softmax,
    picked,
)
from mentee.classifier.features import IMPOSSIBLE, SOURCES, Items, Questions
from mentee.classifier.forests import READERS
from mentee.classifier.held_out import INDEPENDENT_SHARE, HeldOut
from mentee.classifier.policy import ALWAYS_ASK, SURE, Policy, Tried, evidence_of, fit_policy
from mentee.classifier.stacking import Trained, TrainingSet
from mentee.classifier.states import StateLayout
from mentee.classifier.thresholds import Threshold, describe_targets, fit_thresholds
from mentee.example import NO_TAGS, LabelValue, checked_label, label_text, tags_of
from mentee.kinds import choice_kind_of
from mentee.kinds.record import as_record
from mentee.memory.records import Lesson, Trial
from mentee.models.base import Vectors
from mentee.record import RecordField
from mentee.task import Label, Task, TaskVersion
from mentee.util.statistics import Interval, exact_interval, lower_bound
from mentee.util.text import counted

# Cheapest first. Here SEM_CRIT shows the distilled rules that have helped, and no others.
TRIED_STYLES = ("zero_shot", "SEM_CRIT", "EP_LABEL", "EP_CRIT")

MIN_TESTED = 10
"""Fewer lessons give no estimate of accuracy."""

_CURVE_POINTS = 200
# The probe costs a pass of the model, so it must take at least this share off the classifier's loss.
_PROBE_MARGIN = 0.01
# A few lessons cannot show what the model's own answer adds, so it is spared this much loss.
_BENEFIT_OF_THE_DOUBT = 2.0


class LeftOut(NamedTuple):
    key: int
    own: float
    rival_label: LabelValue
    rival: float


class LeaveOneOutScores(pydantic.BaseModel):
    """The classifier's view of each lesson, fitted without it and its near-copies."""

    keys: list[int] = []
    own: list[float] = []
    """The probability of the lesson's label."""
    rival: list[LabelValue] = []
    """The likeliest of the other answers."""
    rivals: list[float] = []
    """The probability of that answer."""
    groups: list[int]
    """Near-copies share a number."""
    tested: list[int]
    """The positions of the lessons that stand for new rows."""

    def rows(self) -> list[LeftOut]:
        return list(map(LeftOut, self.keys, self.own, self.rival, self.rivals))

    def with_copies(self, keys: set[int]) -> set[int]:
        """These lessons' keys, and those of their near-copies."""
        group_of = dict(zip(self.keys, self.groups, strict=True))
        own = {group_of.get(key) for key in keys}
        return keys | {key for key, group in group_of.items() if group in own}


class Estimate(NamedTuple):
    """The accuracy to expect on new rows, from `n` lessons that were each left out."""

    accuracy: float
    interval: Interval
    n: int

    @classmethod
    def of(cls, right: int, n: int) -> "Estimate":
        return cls(right / n, exact_interval(INDEPENDENT_SHARE * right, INDEPENDENT_SHARE * n), n)

    def __str__(self) -> str:
        low, high = self.interval
        return f"about {self.accuracy:.0%} right ({100 * low:.0f} to {100 * high:.0f})"


class FitInfo(pydantic.BaseModel, serialize_by_alias=True):
    """All of a fit but its classifier. It is stored under these field names and aliases."""

    labels: list[LabelValue] = []
    """The labels of the classifier's columns."""
    policy: Policy = Policy()
    model: str | None = None
    """The model that was tried, if any."""
    share_asked: float = 1.0
    """The share of inputs that `auto` would ask the model to answer."""
    always_has_a_tag: bool = False
    curves: dict[str, list[tuple[float, float]]] = {}
    """By strategy: a minimum confidence, and a lower bound on the accuracy of the answers that reach it."""
    left_out: LeaveOneOutScores = pydantic.Field(
        default=LeaveOneOutScores(groups=[], tested=[]), alias="verdicts"
    )
    account: list[str] = []
    """What was chosen and why, in words."""
    probe_basis: str | None = None
    """The basis of the hidden states that the probe was fitted on."""
    probed: list[int] = []
    """The keys of the lessons that had states."""
    share_probed: float = 0.0
    """The share of inputs that `auto` would probe. It is 0 where the probe does not win."""
    right: int = 0
    """How many of the tested lessons `auto` gets right when each is left out, without asking the model."""
    right_alone: int | None = None
    """The same for `no_llm`."""
    targets: dict[str, Mapping[str, float]] = {}
    """The task's targets, as its settings had them."""
    thresholds: dict[str, list[Threshold]] = {}
    """By strategy: those that reach the targets."""

    @property
    def estimate(self) -> Estimate | None:
        size = len(self.left_out.tested)
        return Estimate.of(self.right, size) if size >= MIN_TESTED else None


@dataclass(frozen=True)
class Fit:
    version: TaskVersion
    classifier: Classifier | None = None
    """None while there are no lessons."""
    info: FitInfo = field(default_factory=lambda: FitInfo(policy=ALWAYS_ASK))
    fields: Sequence["FieldFit"] = ()
    """For records, the fits of the closed fields take the place of the classifier."""
    trained: Trained | None = None
    """The classifier with its left-out scores. It is not stored."""

    @property
    def classifiers(self) -> list[Classifier]:
        """Its own, or those of a record's fields."""
        return list(filter(None, [self.classifier, *(field.fit.classifier for field in self.fields)]))

    def changed(self, **info: object) -> "Fit":
        return replace(self, info=self.info.model_copy(update=info))

    def for_untried_model(self) -> "Fit":
        curves = self.info.curves | {"auto": self.info.curves.get("no_llm", [])}
        thresholds = self.info.thresholds | {"auto": self.info.thresholds.get("no_llm", [])}
        return self.changed(policy=Policy(), curves=curves, thresholds=thresholds)

    def confidence_for(self, strategy: str, accuracy: float) -> float:
        """The lowest confidence at which the lessons show this accuracy. It is infinite if they do not."""
        curve = self.info.curves.get(strategy, ())
        return min((lowest for lowest, shown in curve if shown >= accuracy), default=math.inf)

    def shortfall(self, strategy: str, accuracy: float) -> str | None:
        """Why every row is abstained on, if no confidence reached this accuracy."""
        best = max((reached for _, reached in self.info.curves.get(strategy, ())), default=0)
        if best >= accuracy:
            return None
        return (
            f"The lessons so far vouch for an accuracy of {math.floor(100 * best)}% at most. "
            "Label more rows, or lower the target."
        )


@dataclass(frozen=True)
class FieldFit:
    """The fit of a record's field that has a closed set of values."""

    field: RecordField
    task: Task
    """The ordinary task of choosing this field's value."""
    fit: Fit

    def value_of(self, label: LabelValue | None) -> Any:
        if self.field.type == "list":
            return list(tags_of(label or ())) or None
        return None if label == NO_TAGS else label


@dataclass(frozen=True)
class Material:
    """All that a fit is made from."""

    task: Task
    lessons: Sequence[Lesson]
    questions: Questions
    picked: Collection[int] = ()
    """The keys of the lessons that were picked for being hard."""
    trials: Sequence[Trial] = ()
    probe_basis: str | None = None
    states: Mapping[int, Vectors] = field(default_factory=dict)
    """Hidden states, by the lesson's position."""
    names: Items | None = None
    unlabelled: Vectors | None = None
    embedded: Mapping[str, Vectors] = field(default_factory=dict)
    """Vectors that no lesson keeps, which are stored with the classifier."""
    shared: stacking.Ridges | None = None
    guided: stacking.Guided | None = None


def fit(material: Material) -> Fit:
    """Fit the classifier, and then the policy by which `auto` goes on to the probe and the model."""
    return _fit(material, HeldOut.of(material.task, material.lessons, material.picked))


def _fit(material: Material, held_out: HeldOut) -> Fit:
    task, lessons = material.task, material.lessons
    if task.fields:
        material = replace(material, shared={})
        fields = [_field_fit(material, field, held_out) for field in task.fields if field.choices]
        info = FitInfo(probe_basis=material.probe_basis, probed=[lessons[i].key for i in material.states])
        return Fit(task.version, info=info, fields=fields)
    trained = stacking.train(
        TrainingSet(
            questions=material.questions,
            truths=truths_of(task, lessons),
            encoding=choice_kind_of(task).encoding(task, None),
            held_out=held_out,
            names=material.names,
            states=material.states,
            unlabelled=material.unlabelled,
            shared=material.shared,
            layout=StateLayout.of(material.probe_basis),
            guided=material.guided,
        )
    )
    trained = replace(trained, classifier=replace(trained.classifier, embedded=material.embedded))
    return _with_policy(task, lessons, trained, material.trials, material.probe_basis)


def refit(earlier: Fit, task: Task, lessons: Sequence[Lesson], trials: Sequence[Trial]) -> Fit:
    """Fit only the policy again, for a task whose labelled lessons and states are those of `earlier`."""
    if earlier.trained is None:
        return replace(earlier, version=task.version)
    return _with_policy(task, lessons, earlier.trained, trials, earlier.info.probe_basis)


def label_of_field(field: RecordField, record: LabelValue) -> LabelValue:
    """A field's value as a label. An old lesson may have a value that the schema no longer takes."""
    value = as_record(record)[field.name]
    if field.type == "list":
        return checked_label([item for item in value or () if item in field.choices])
    return checked_label(value) if value in field.choices else NO_TAGS


def _field_fit(material: Material, field: RecordField, held_out: HeldOut) -> FieldFit:
    is_list = field.type == "list"
    relabelled = [replace(row, label=label_of_field(field, row.label)) for row in material.lessons]
    values = dict.fromkeys(
        [
            *field.choices,
            *[NO_TAGS] * (field.is_optional and not is_list),
            *(tag for row in relabelled for tag in tags_of(row.label)),
        ]
    )
    labels = tuple(Label(i, value, label_text(value)) for i, value in enumerate(values, 1))
    own = Task(material.task.name, "tags" if is_list else "labels", labels=labels, key=material.task.key)
    return FieldFit(field, own, _fit(replace(material, task=own, lessons=relabelled), held_out))


def truths_of(task: Task, lessons: Sequence[Lesson]) -> np.ndarray:
    kind = choice_kind_of(task)
    return np.array([kind.encoding(task, lesson.options).encode(lesson.label) for lesson in lessons])


def _with_policy(
    task: Task, lessons: Sequence[Lesson], trained: Trained, trials: Sequence[Trial], probe_basis: str | None
) -> Fit:
    """Choose how `auto` goes from the classifier to the probe to the model, and measure each."""
    truths, held_out = truths_of(task, lessons), trained.held_out
    # Picked lessons count towards the bounds. They are harder than most, so they err on the safe side.
    distinct, tested = held_out.distinct, held_out.tested
    alone = np.exp(log_softmax(trained.left_out))
    left_out = {"no_llm": (alone[distinct], truths[distinct])}
    scores, share_probed = trained.left_out, 0.0
    if trained.probe_left_out is not None:
        own = held_out.take(trained.probed).distinct
        with_probe = np.exp(log_softmax(trained.probe_left_out[own]))
        left_out["probe"] = (with_probe, truths[list(trained.probed)][own])
        scores, share_probed = _with_probe_where_unsure(trained, truths)
    before_asking = np.exp(log_softmax(scores))
    tried = _tried(task, lessons, scores, truths, trials)
    policy = fit_policy(tried, has_probe=bool(trained.probed))
    joint, is_asked = before_asking.copy(), confidence_of(before_asking) < policy.ask_below
    if policy.strategy in tried:
        chosen = tried[policy.strategy]
        rows = np.array(chosen.rows)
        joint[rows[is_asked[rows]]] = np.exp(policy.combine(chosen.scores, chosen.evidence))[is_asked[rows]]
    left_out["auto"] = (joint[distinct], truths[distinct])
    taught: Counter[LabelValue] = Counter(tag for lesson in lessons for tag in tags_of(lesson.label))
    info = FitInfo(
        labels=list(task.values),
        policy=policy,
        model=trials[-1].model if tried else None,
        share_asked=float(is_asked.mean()),
        always_has_a_tag=all(tags_of(lesson.label) for lesson in lessons),
        curves={name: _curve(*scored) for name, scored in left_out.items()},
        targets=dict(task.settings.targets),
        thresholds={name: fit_thresholds(task, *scored) for name, scored in left_out.items()},
        verdicts=_leave_one_out_scores(task, lessons, before_asking, truths, held_out),
        probe_basis=probe_basis if trained.probed else None,
        probed=[lessons[i].key for i in trained.probed],
        share_probed=share_probed,
        right=int(is_right(before_asking, truths)[tested].sum()),
        right_alone=int(is_right(alone, truths)[tested].sum()),
    )
    info.account = [*_classifier_account(info, trained, truths), *_policy_account(info, tried, len(lessons))]
    info.account += describe_targets(task, info.thresholds["auto"], taught)
    return Fit(task.version, trained.classifier, info, trained=trained)


def _with_probe_where_unsure(trained: Trained, truths: np.ndarray) -> tuple[Vectors, float]:
    """The left-out scores as `auto` would have them, and the share of inputs that it would probe."""
    assert trained.probe_left_out is not None
    probed, width = np.array(trained.probed), trained.probe_left_out.shape[2]
    is_unsure = confidence_of(np.exp(log_softmax(trained.left_out[probed]))) < SURE
    scores = trained.left_out.copy()
    scores[probed[is_unsure], :, :width] = trained.probe_left_out[is_unsure]

    def loss(tables: Vectors) -> float:
        return -float(picked(log_softmax(tables[probed]), truths[probed]).sum())

    spared = 0 if trained.classifier.answer_bias is None else _BENEFIT_OF_THE_DOUBT
    if loss(scores) - spared < (1 - _PROBE_MARGIN) * loss(trained.left_out):
        return scores, float(is_unsure.mean())
    return trained.left_out, 0.0


def _tried(
    task: Task, lessons: Sequence[Lesson], scores: Vectors, truths: np.ndarray, trials: Sequence[Trial]
) -> dict[str, Tried]:
    """Only lessons that were answered in every style that was tried, so that all are compared on the same."""
    kind = choice_kind_of(task)
    row_of = {lesson.key: row for row, lesson in enumerate(lessons)}
    width = scores.shape[2] if lessons[0].options else 0
    evidence: dict[str, dict[int, Vectors]] = {style: {} for style in TRIED_STYLES}
    for trial in trials:
        if trial.lesson in row_of and trial.strategy in evidence:
            row = row_of[trial.lesson]
            encoding = kind.encoding(task, lessons[row].options)
            evidence[trial.strategy][row] = evidence_of(encoding, dict(trial.shares), trial.is_weighed, width)
    evidence = {name: by_row for name, by_row in evidence.items() if by_row}
    rows = [row for row in range(len(lessons)) if all(row in by_row for by_row in evidence.values())]
    return {
        name: Tried(rows, scores[rows], np.stack([by_row[row] for row in rows]), truths[rows])
        for name, by_row in evidence.items()
        if rows
    }


def _curve(probabilities: Vectors, truths: np.ndarray) -> list[tuple[float, float]]:
    """An accuracy counts only as far as both the record's lower bound and the confidence bear it out."""
    confidence = confidence_of(probabilities)
    order = np.argsort(-confidence, kind="stable")
    answered = np.arange(1, len(order) + 1)
    right = np.cumsum(is_right(probabilities, truths)[order])
    accuracy = np.minimum(lower_bound(right, answered), np.cumsum(confidence[order]) / answered)
    points = np.unique(np.linspace(0, len(order) - 1, _CURVE_POINTS).astype(int))
    return [(float(confidence[order[i]]), float(accuracy[i])) for i in points]


def _leave_one_out_scores(
    task: Task, lessons: Sequence[Lesson], probabilities: Vectors, truths: np.ndarray, held_out: HeldOut
) -> LeaveOneOutScores:
    others = probabilities.copy()
    np.put_along_axis(others, truths[..., None], -1, axis=2)
    own, seconds = picked(probabilities, truths), others.argmax(axis=2)
    # The rival differs wherever another choice is likelier, and at least where one comes closest.
    lead = picked(others, seconds) - own
    rivals = np.where((lead > 0) | (lead == lead.max(axis=1, keepdims=True)), seconds, truths)
    encodings = (choice_kind_of(task).encoding(task, lesson.options) for lesson in lessons)
    return LeaveOneOutScores(
        keys=[lesson.key for lesson in lessons],
        own=own.astype(float).prod(axis=1).round(7).tolist(),
        rival=[encoding.decode(picks) for encoding, picks in zip(encodings, rivals.tolist(), strict=True)],
        rivals=picked(probabilities, rivals).astype(float).prod(axis=1).round(4).tolist(),
        groups=held_out.groups.tolist(),
        tested=held_out.tested.tolist(),
    )


def _classifier_account(info: FitInfo, trained: Trained, truths: np.ndarray) -> list[str]:
    classifier, gain = trained.classifier, trained.unlabelled_gain
    lines = [f"The classifier goes by {_sources(classifier.without_model)}."]
    if info.estimate and info.right_alone is not None:
        share, size = info.right_alone / info.estimate.n, counted(info.estimate.n, "lesson")
        lines[0] += f" With each left out in turn, it gets {share:.0%} of {size} right."
    if gain is not None and gain > 0:
        lines.append("It also learns from the unlabelled rows, since that improves those answers.")
    elif gain is not None:
        lines.append("The unlabelled rows are not used, since they do not improve those answers.")
    if trained.probe_left_out is not None:
        tested = trained.held_out.take(trained.probed).tested
        right = is_right(trained.probe_left_out, truths[list(trained.probed)])[tested]
        measured = f"gets {right.mean():.0%} of {len(right):,}" if len(right) >= MIN_TESTED else "is fitted"
        use = "It does no better than the classifier, so auto goes without it."
        if info.share_probed:
            use = (
                f"It is used where the classifier is less than {SURE:.0%} sure: "
                f"for about {info.share_probed:.0%} of rows."
            )
        answer = "" if classifier.answer_bias is None else " and its own answer"
        lines.append(f"The probe, which adds the model's hidden state{answer}, {measured}. {use}")
    return lines


def _sources(stack: Stack) -> str:
    total = sum(stack.weights.values())
    described = {name: source.description for name, source in SOURCES.items()}
    described |= {name: reader.description for name, reader in READERS.items()}
    described[NAMES] = "the labels' names"
    *others, last = (f"{described[name]} ({weight / total:.0%})" for name, weight in stack.weights.items())
    return f"{', '.join(others)} and {last}"


def _policy_account(info: FitInfo, tried: dict[str, Tried], size: int) -> list[str]:
    policy, chosen = info.policy, tried.get(info.policy.strategy)
    if chosen:
        scores = ", ".join(f"{name} {_accuracy(style.evidence, style):.0%}" for name, style in tried.items())
        together = _accuracy(policy.combine(chosen.scores, chosen.evidence), chosen)
        which = "of them" if len(chosen.rows) == size else "of the doubtful ones"
        measured = (
            f"On {len(chosen.rows)} {which}, the model without that lesson gets: {scores}. "
            f"The classifier gets {_accuracy(chosen.scores, chosen):.0%}, "
            f"and together with {policy.strategy} {together:.0%}."
        )
    elif policy.ask_below:
        measured = "The model has not been tried on these lessons, so it is given a usual weight."
    else:
        return ["Beyond that, the model has had no trials, and is not asked."]
    if not policy.ask_below:
        return [measured, "So the model is not asked: it adds too little, or no more than luck could."]
    return [
        measured,
        f"So the model is asked, with {policy.strategy}, when the classifier is less than "
        f"{policy.ask_below:.0%} sure: for about {info.share_asked:.0%} of rows. Its answer then weighs "
        f"{policy.model_weight:.2f}, and the classifier's {policy.classifier_weight:.2f}.",
    ]


def _accuracy(scores: Vectors, tried: Tried) -> float:
    possible = np.where(tried.scores > IMPOSSIBLE / 2, scores, IMPOSSIBLE)
    return float(is_right(possible, tried.truths).mean())
