"""The classifier's result for one input, and the answer that it makes alone or with the model's."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mentee.classifier.classifier import confidence_of, log_softmax, picked
from mentee.classifier.features import Questions
from mentee.classifier.fit import Fit
from mentee.classifier.policy import SURE, Policy, evidence_of
from mentee.errors import InputError
from mentee.example import Example, Tag, option_named
from mentee.kinds import choice_kind_of
from mentee.kinds.choice import LabelEncoding
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.models.errors import Rejected
from mentee.prediction.prediction import Prediction, probabilities_of, with_notice
from mentee.task import Task

ANSWERED_ALONE = "The classifier answered alone, because the model's reply was of no use"
_NEW_GROUND = 0.5


@dataclass(frozen=True)
class ClassifierResult:
    fit: Fit
    encoding: LabelEncoding
    question: Questions
    scores: Vectors
    familiarity: float = 1.0
    correction: Lesson | None = None
    """A correction of this very input, which settles its answer."""
    misfit: InputError | None = None

    def check_cells(self) -> None:
        """Raise `Rejected` if the scores would rest on a cell that does not fit its column."""
        if self.misfit and not self.correction:
            raise Rejected(self.misfit.cause.rstrip("."), self.misfit.fix)

    @property
    def is_probed(self) -> bool:
        return self.question.items.states is not None

    @property
    def wants_the_probe(self) -> bool:
        return not self.correction and self._confidence < SURE

    @property
    def wants_the_model(self) -> bool:
        return not self.correction and self._confidence < self._policy.ask_below

    @property
    def highest_confidence(self) -> float:
        """The most that the probe and the model could bring about."""
        return float(confidence_of(self._tempered(np.zeros_like(self.scores))))

    def may_be_one_of(self, names: Collection[Tag]) -> bool:
        """Whether to ask the model about labels that are known only by name.

        The classifier knows a name as well as the model, and where the model is unsure it only adds its bias.
        """
        answers, classifier = self.question.items.answers, self.fit.classifier
        if answers is None or classifier is None or classifier.answer_bias is None:
            return self.wants_the_probe
        (firm,) = classifier.firm_answers(answers)
        return bool(firm >= 0 and self.fit.info.labels[firm] in names)

    def with_state(self, state: Vectors) -> "ClassifierResult":
        """The result of the probe, given the model's hidden state for this input."""
        assert self.fit.classifier
        question = self.question.with_states([state], self.fit.classifier.layout)
        (scores,) = self.fit.classifier.scores(question)
        return replace(self, question=question, scores=scores)

    def alone(self, unanswered: Prediction) -> Prediction:
        lesson, options = self.correction, self.encoding.options
        if lesson is None:
            return self._answer(unanswered, self._tempered(log_softmax(self.scores)))
        label = option_named(lesson.label, options) if options else lesson.label
        certain = np.eye(self.scores.shape[1], dtype=np.float32)[self.encoding.encode(label)]
        answer = self._answer(unanswered, certain)
        return replace(answer, label=label, confidence=1.0, lessons=(lesson,), decided_by="correction")

    def with_model(self, said: Prediction) -> Prediction:
        if said.status == "failed" or self.fit.classifier is None:
            return said  # Without lessons, nothing has been measured that would support another answer.
        if said.label is None:
            notice = f"{ANSWERED_ALONE}: {said.error}."
            return self.alone(with_notice(replace(said, problem=None, is_cut_off=False), notice))
        evidence = evidence_of(self.encoding, probabilities_of(said), bool(said.probabilities))
        combined = self._policy.combine(self.scores * self.familiarity, evidence)
        joint = self._answer(said, self._tempered(combined))
        return (
            replace(joint, decided_by="model") if joint.label == said.label else replace(joint, reason=None)
        )

    @property
    def _confidence(self) -> float:
        return float(confidence_of(self._tempered(log_softmax(self.scores))))

    @property
    def _policy(self) -> Policy:
        """Trials say nothing of an input that is unlike the lessons."""
        fitted = self.fit.info.policy
        is_new_ground = self.familiarity < _NEW_GROUND
        return Policy(fitted.strategy) if is_new_ground and fitted.ask_below < Policy.ask_below else fitted

    def _tempered(self, log_probabilities: Vectors) -> Vectors:
        """Nothing that was learned vouches for an input that is unlike all of it."""
        groups, choices = log_probabilities.shape
        trust = max(self.familiarity, 0.01) ** (1 / groups)
        return np.asarray(trust * np.exp(log_probabilities) + (1 - trust) / choices)

    def _answer(self, prediction: Prediction, table: Vectors) -> Prediction:
        picks = self.encoding.decide(table, self.fit.info.always_has_a_tag)
        return replace(
            prediction,
            status="answered",
            decided_by="probe" if self.is_probed else "classifier",
            label=self.encoding.decode(picks.tolist()),
            confidence=min(float(picked(table, picks).prod()), 1.0),
            probabilities=self.encoding.probabilities(table),
        )


async def classify(
    fit: Fit,
    task: Task,
    examples: Sequence[Example],
    questions: Questions,
    corrections: Mapping[str, Lesson],
    familiarity: Sequence[float] = (),
) -> list[ClassifierResult]:
    """The result for each example, without the probe."""
    encodings = [choice_kind_of(task).encoding(task, example.options) for example in examples]
    classifier = fit.classifier
    if classifier is None:
        return [
            ClassifierResult(fit, encoding, questions.take([row]), np.zeros(encoding.shape, np.float32))
            for row, encoding in enumerate(encodings)
        ]
    scores, misfits = await asyncio.to_thread(
        lambda: (
            classifier.scores(questions),
            classifier.misfits(questions),
        )
    )
    if list(task.values) != fit.info.labels:
        scores = _for_current_labels(scores, fit, task, classifier.is_binary)
        fit = fit.changed(policy=replace(fit.info.policy, bias=()))
    return [
        ClassifierResult(
            fit=fit,
            encoding=encoding,
            question=questions.take([row]),
            scores=scores[row, :, : encoding.shape[1]],
            familiarity=familiarity[row] if familiarity else 1,
            correction=corrections.get(example.lesson_id),
            misfit=misfits[row],
        )
        for row, (example, encoding) in enumerate(zip(examples, encodings, strict=True))
    ]


def _for_current_labels(scores: Vectors, fit: Fit, task: Task, is_binary: bool) -> Vectors:
    """Labels were added, renamed or merged since the fit. A new one is as unlikely as the least likely."""
    axis = 1 if is_binary else 2
    before = np.moveaxis(scores, axis, 0)
    current = np.repeat(before.min(axis=0, keepdims=True), len(task.labels), axis=0)
    for label, its_scores in zip(fit.info.labels, before, strict=True):
        position = task.position_of(label)
        if position is not None:
            current[position] = np.maximum(current[position], its_scores)
    return np.moveaxis(current, 0, axis)
