"""Answers with the classifier's opinion, and with the model's where `auto` wants it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mentee.example import Example, LabelValue, option_named
from mentee.learner.auto.classifier import Questions, log_softmax
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.policy import evidence_of
from mentee.learner.prediction import Prediction
from mentee.memory.records import Lesson, Task
from mentee.models.base import Vectors


@dataclass(frozen=True)
class Opinion:
    fit: Fit
    choices: Sequence[LabelValue]
    scores: Vectors
    familiarity: float = 1.0
    correction: Lesson | None = None
    """Of this very input."""

    @property
    def wants_the_model(self) -> bool:
        is_unsure = max(self._tempered(log_softmax(self.scores))) < self.fit.about.policy.ask_below
        return is_unsure and not self.correction

    def alone(self, unanswered: Prediction) -> Prediction:
        if lesson := self.correction:
            label = (
                option_named(lesson.label, list(map(str, self.choices))) if lesson.options else lesson.label
            )
            shares = [float(choice == label) for choice in self.choices]
            return replace(self._answer(unanswered, shares), lessons=(lesson,))
        return self._answer(unanswered, self._tempered(log_softmax(self.scores)))

    def with_model(self, said: Prediction) -> Prediction:
        if said.status == "failed" or (said.label is None and self.fit.classifier is None):
            return said
        if said.label is None:
            notice = f"The classifier answered alone, because the model's reply was of no use: {said.error}."
            return self.alone(replace(said, error=None, is_cut_off=False, notice=notice))
        if self.fit.classifier is None:  # Nothing has been measured that would support another confidence.
            return said
        shares = said.probabilities or {said.label: 1.0}
        evidence = evidence_of([shares.get(choice, 0.0) for choice in self.choices], bool(said.probabilities))
        return self._answer(said, self._tempered(self.fit.about.policy.combine(self.scores, evidence)))

    def _tempered(self, log_probabilities: Vectors) -> list[float]:
        """Nothing that was learned vouches for an input that is unlike all of it."""
        trust = max(self.familiarity, 0.01)
        return [
            trust * share + (1 - trust) / len(self.choices) for share in np.exp(log_probabilities).tolist()
        ]

    def _answer(self, prediction: Prediction, shares: Sequence[float]) -> Prediction:
        probabilities = {choice: min(share, 1.0) for choice, share in zip(self.choices, shares, strict=True)}
        label = max(probabilities, key=probabilities.__getitem__)
        return replace(
            prediction,
            status="answered",
            label=label,
            confidence=probabilities[label],
            probabilities=probabilities,
        )


async def opinions(
    fit: Fit, task: Task, examples: Sequence[Example], questions: Questions, corrections: dict[str, Lesson]
) -> list[Opinion]:
    labels = [label.value for label in task.labels]
    choices: list[Sequence[LabelValue]] = [example.options or labels for example in examples]
    if not (classifier := fit.classifier):
        return [Opinion(fit, own, np.zeros(len(own), np.float32)) for own in choices]
    scores, familiarity = await asyncio.to_thread(
        lambda: (classifier.scores(questions), classifier.familiarity(questions).tolist())
    )
    if task.kind != "options" and labels != fit.about.labels:
        scores, fit = _for_labels_now(scores, fit, task), _without_bias(fit)
    return [
        Opinion(fit, own, scores[row, : len(own)], familiarity[row], corrections.get(example.lesson_id))
        for row, (example, own) in enumerate(zip(examples, choices, strict=True))
    ]


def _for_labels_now(scores: Vectors, fit: Fit, task: Task) -> Vectors:
    """Labels were added, renamed or merged since the fit. A new one is as unlikely as the least likely."""
    now = np.repeat(scores.min(axis=1, keepdims=True), len(task.labels), axis=1)
    for column, label in enumerate(fit.about.labels):
        if (position := task.position_of(label)) is not None:
            now[:, position] = np.maximum(now[:, position], scores[:, column])
    return now


def _without_bias(fit: Fit) -> Fit:
    return replace(fit, about=fit.about.model_copy(update={"policy": replace(fit.about.policy, bias=())}))
