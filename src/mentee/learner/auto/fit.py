"""A fit: the classifier, the policy, and what they showed on the lessons that they had not seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pydantic

from mentee.example import LabelValue, tags_of
from mentee.kinds import KINDS
from mentee.learner.auto import classifier
from mentee.learner.auto.classifier import Classifier, Questions, confidence_of, is_right, log_softmax, picked
from mentee.learner.auto.features import KERNELS
from mentee.learner.auto.policy import Policy, Tried, evidence_of, fit_policy
from mentee.learner.prompts import EP_CRIT, EP_LABEL, ZERO_SHOT
from mentee.memory.fits import Trial
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.task import Task
from mentee.util.text import counted

# Cheapest first. Guidance is drawn from every critique, so no lesson could judge it fairly.
TRIED_STYLES = (ZERO_SHOT, EP_LABEL, EP_CRIT)

_CURVE_POINTS = 200


class LeftOut(NamedTuple):
    key: int
    own: float
    rival_label: LabelValue
    rival: float


class LeaveOneOutScores(pydantic.BaseModel):
    """The classifier's view of each lesson, fitted without it."""

    keys: list[int] = []
    own: list[float] = []
    """The probability of the lesson's label."""
    rival: list[LabelValue] = []
    """The likeliest of the other answers."""
    rivals: list[float] = []

    def rows(self) -> list[LeftOut]:
        return list(map(LeftOut, self.keys, self.own, self.rival, self.rivals))


class FitInfo(pydantic.BaseModel):
    labels: list[LabelValue] = []
    """Those of the classifier's columns."""
    policy: Policy = Policy()
    model: str | None = None
    """The one that was tried, if any."""
    has_untaught_label: bool = False
    share_asked: float = 1.0
    always_has_a_tag: bool = False
    curves: dict[str, list[tuple[float, float]]] = {}
    """For `auto` and `no_llm`: a least confidence, and the accuracy of the answers that reach it."""
    verdicts: LeaveOneOutScores = LeaveOneOutScores()
    account: list[str] = []

    @property
    def left_out(self) -> LeaveOneOutScores:
        return self.verdicts


@dataclass(frozen=True)
class Fit:
    task_key: int
    epoch: int
    revision: int
    classifier: Classifier | None = None
    """None while there are no lessons."""
    info: FitInfo = field(default_factory=lambda: FitInfo(policy=Policy(ask_below=2.0, model_weight=1.0)))

    def changed(self, **about: object) -> "Fit":
        return replace(self, info=self.info.model_copy(update=about))

    def for_untried_model(self) -> "Fit":
        curves = dict.fromkeys(("auto", "no_llm"), self.info.curves.get("no_llm", []))
        return self.changed(policy=Policy(), curves=curves)

    def confidence_for(self, strategy: str, accuracy: float) -> float:
        """The least confidence at which answers reached this accuracy."""
        reaching = [least for least, reached in self.info.curves.get(strategy, ()) if reached >= accuracy]
        return min(*reaching, accuracy) if reaching else max(accuracy, (1 + accuracy) / 2)

    def shortfall(self, strategy: str, accuracy: float) -> str | None:
        """Why nearly every row is abstained on, if no confidence reached this accuracy."""
        best = max((reached for _, reached in self.info.curves.get(strategy, ())), default=0)
        if best >= accuracy:
            return None
        return (
            f"The lessons so far vouch for an accuracy of {math.floor(100 * best)}% at most. "
            "Label more rows, or lower the target."
        )


def make(task: Task, lessons: Sequence[Lesson], questions: Questions, trials: Sequence[Trial]) -> Fit:
    truths = np.array(
        [KINDS[task.kind].encoding(task, lesson.options).encode(lesson.label) for lesson in lessons]
    )
    fitted, left_out = classifier.fit(questions, truths, task)
    tried = _tried(task, lessons, left_out, truths, trials)
    policy = fit_policy(tried)
    alone = np.exp(log_softmax(left_out))
    joint, is_asked = alone.copy(), confidence_of(alone) < policy.ask_below
    if own := tried.get(policy.strategy):
        rows = np.array(own.rows)
        combined = np.exp(policy.combine(own.scores, own.evidence))
        joint[rows[is_asked[rows]]] = combined[is_asked[rows]]
    about = FitInfo(
        labels=list(task.values),
        always_has_a_tag=all(lesson.label != () for lesson in lessons),
        policy=policy,
        model=trials[-1].model if tried else None,
        has_untaught_label=bool(set(task.values) - {tag for one in lessons for tag in tags_of(one.label)}),
        share_asked=float(is_asked.mean()),
        curves={"no_llm": _curve(alone, truths), "auto": _curve(joint, truths)},
        verdicts=_verdicts(task, lessons, alone, truths),
    )
    about.account = _account(about, fitted, is_right(alone, truths), tried)
    return Fit(task.key, task.index_epoch, task.revision, fitted, about)


def _tried(
    task: Task, lessons: Sequence[Lesson], left_out: Vectors, truths: np.ndarray, trials: Sequence[Trial]
) -> dict[str, Tried]:
    """Only lessons that every strategy has answered, so that they are compared on the same."""
    row_of = {lesson.key: row for row, lesson in enumerate(lessons)}
    evidence: dict[str, dict[int, Vectors]] = {strategy.name: {} for strategy in TRIED_STYLES}
    for trial in trials:
        if (row := row_of.get(trial.lesson)) is not None and trial.strategy in evidence:
            picks, width = (
                KINDS[task.kind].encoding(task, lessons[row].options),
                left_out.shape[2] * KINDS[task.kind].has_options,
            )
            evidence[trial.strategy][row] = evidence_of(picks, dict(trial.shares), trial.is_weighed, width)
    rows = sorted(set.intersection(*(set(own) for own in evidence.values())))
    return {
        name: Tried(rows, left_out[rows], np.stack([own[row] for row in rows]), truths[rows])
        for name, own in evidence.items()
        if rows
    }


def _curve(probabilities: Vectors, truths: np.ndarray) -> list[tuple[float, float]]:
    """An accuracy counts only as far as both the record and the confidence bear it out."""
    confidence = confidence_of(probabilities)
    order = np.argsort(-confidence, kind="stable")
    answered = np.arange(1, len(order) + 1)
    right = np.cumsum(is_right(probabilities, truths)[order])
    accuracy = np.minimum(right / (answered + 1), np.cumsum(confidence[order]) / answered)
    points = np.unique(np.linspace(0, len(order) - 1, _CURVE_POINTS).astype(int))
    return [(float(confidence[order[at]]), float(accuracy[at])) for at in points]


def _verdicts(
    task: Task, lessons: Sequence[Lesson], probabilities: Vectors, truths: np.ndarray
) -> LeaveOneOutScores:
    others = probabilities.copy()
    np.put_along_axis(others, truths[..., None], -1, axis=2)
    own, seconds = picked(probabilities, truths), others.argmax(axis=2)
    # The rival differs wherever another choice is likelier, and at least where one comes closest.
    lead = picked(others, seconds) - own
    rivals = np.where((lead > 0) | (lead == lead.max(axis=1, keepdims=True)), seconds, truths)
    return LeaveOneOutScores(
        keys=[lesson.key for lesson in lessons],
        own=own.astype(float).prod(axis=1).round(7).tolist(),
        rival=[
            KINDS[task.kind].encoding(task, one.options).decode(picks)
            for one, picks in zip(lessons, rivals.tolist(), strict=True)
        ],
        rivals=picked(probabilities, rivals).astype(float).prod(axis=1).round(4).tolist(),
    )


def _account(
    about: FitInfo, fitted: Classifier, were_right: np.ndarray, tried: dict[str, Tried]
) -> list[str]:
    policy = about.policy
    lines = [
        f"The classifier goes by {KERNELS[fitted.recipe].description}. With each left out in turn, "
        f"it gets {were_right.mean():.0%} of {counted(len(were_right), 'lesson')} right."
    ]
    if own := tried.get(policy.strategy):
        scores = ", ".join(f"{name} {_share_right(one.evidence, one):.0%}" for name, one in tried.items())
        together = _share_right(policy.combine(own.scores, own.evidence), own)
        which = "of them" if len(own.rows) == len(were_right) else "of the doubtful ones"
        lines.append(
            f"On {len(own.rows)} {which}, the model without that lesson gets: {scores}. The classifier gets "
            f"{_share_right(own.scores, own):.0%}, and together with {policy.strategy} {together:.0%}."
        )
    else:
        lines.append("The model has not been tried on these lessons, so it is given a usual weight.")
    if not policy.ask_below:
        return [*lines, "So the model is not asked: it adds too little, or no more than luck could."]
    return [
        *lines,
        f"So the model is asked, with {policy.strategy}, when the classifier is less than "
        f"{policy.ask_below:.0%} sure: for about {about.share_asked:.0%} of rows. Its answer then weighs "
        f"{policy.model_weight:.2f}, and the classifier's {policy.classifier_weight:.2f}.",
    ]


def _share_right(scores: Vectors, tried: Tried) -> float:
    possible = np.where(tried.scores > classifier.IMPOSSIBLE / 2, scores, classifier.IMPOSSIBLE)
    return float(is_right(possible, tried.truths).mean())
