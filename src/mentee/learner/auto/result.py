"""Answers with the classifier's opinion, and with the model's where `auto` wants it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mentee.example import Example, option_named
from mentee.kinds import KINDS
from mentee.kinds.base import LabelEncoding
from mentee.learner.auto.classifier import Questions, confidence_of, log_softmax, picked
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.policy import Policy, evidence_of
from mentee.learner.prediction import Prediction, probabilities_of
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.task import Task


@dataclass(frozen=True)
class ClassifierResult:
    fit: Fit
    encoding: LabelEncoding
    scores: Vectors
    familiarity: float = 1.0
    correction: Lesson | None = None
    """Of this very input."""

    @property
    def wants_the_model(self) -> bool:
        is_unsure = confidence_of(self._tempered(log_softmax(self.scores))) < self._policy.ask_below
        return bool(is_unsure) and not self.correction

    def alone(self, unanswered: Prediction) -> Prediction:
        if not (lesson := self.correction):
            return self._answer(unanswered, self._tempered(log_softmax(self.scores)))
        options = self.encoding.options
        label = option_named(lesson.label, options) if options else lesson.label
        certain = np.asarray(
            np.array(self.encoding.encode(label))[:, None] == np.arange(self.scores.shape[1]), np.float32
        )
        return replace(self._answer(unanswered, certain), label=label, confidence=1.0, lessons=(lesson,))

    def with_model(self, said: Prediction) -> Prediction:
        if said.status == "failed" or self.fit.classifier is None:
            return said  # Without lessons, nothing has been measured that would support another answer.
        if said.label is None:
            notice = f"The classifier answered alone, because the model's reply was of no use: {said.error}."
            return self.alone(replace(said, error=None, is_cut_off=False, notice=notice))
        evidence = evidence_of(self.encoding, probabilities_of(said), bool(said.probabilities))
        joint = self._answer(
            said, self._tempered(self._policy.combine(self.scores * self.familiarity, evidence))
        )
        return joint if joint.label == said.label else replace(joint, reason=None)

    @property
    def _policy(self) -> Policy:
        """Trials say nothing of an input unlike the lessons, or of a label that has none."""
        fitted = self.fit.info.policy
        is_new_ground = self.familiarity < 0.5 or self.fit.info.has_untaught_label
        return Policy(fitted.strategy) if is_new_ground and fitted.ask_below < Policy.ask_below else fitted

    def _tempered(self, log_probabilities: Vectors) -> Vectors:
        """Nothing that was learned vouches for an input that is unlike all of it."""
        trust = max(self.familiarity, 0.01) ** (1 / len(log_probabilities))
        return np.asarray(trust * np.exp(log_probabilities) + (1 - trust) / log_probabilities.shape[1])

    def _answer(self, prediction: Prediction, table: Vectors) -> Prediction:
        chosen = self.encoding.decide(table, self.fit.info.always_has_a_tag)
        return replace(
            prediction,
            status="answered",
            label=self.encoding.decode(chosen.tolist()),
            confidence=min(float(picked(table, chosen).prod()), 1.0),
            probabilities=self.encoding.probabilities(table),
        )


async def classify(
    fit: Fit, task: Task, examples: Sequence[Example], questions: Questions, corrections: dict[str, Lesson]
) -> list[ClassifierResult]:
    layouts = [KINDS[task.kind].encoding(task, example.options) for example in examples]
    if not (classifier := fit.classifier):
        return [ClassifierResult(fit, picks, np.zeros(picks.shape, np.float32)) for picks in layouts]
    scores, familiarity = await asyncio.to_thread(
        lambda: (classifier.scores(questions), classifier.familiarity(questions).tolist())
    )
    if list(task.values) != fit.info.labels:
        scores = _for_labels_now(scores, fit, task)
        fit = fit.changed(policy=replace(fit.info.policy, bias=()), has_untaught_label=True)
    return [
        ClassifierResult(
            fit, picks, scores[row, :, : picks.shape[1]], familiarity[row], corrections.get(example.lesson_id)
        )
        for row, (example, picks) in enumerate(zip(examples, layouts, strict=True))
    ]


def _for_labels_now(scores: Vectors, fit: Fit, task: Task) -> Vectors:
    """Labels were added, renamed or merged since the fit. A new one is as unlikely as the least likely."""
    axis = 1 if KINDS[task.kind].encoding(task, None).is_binary else 2
    before = np.moveaxis(scores, axis, 0)
    now = np.repeat(before.min(axis=0, keepdims=True), len(task.labels), axis=0)
    for label, its_scores in zip(fit.info.labels, before, strict=True):
        if (position := task.position_of(label)) is not None:
            now[position] = np.maximum(now[position], its_scores)
    return np.moveaxis(now, 0, axis)
