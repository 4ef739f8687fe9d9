"""Fits the classifier. Each source gets a ridge regression, and leave-one-out scores weigh the sources.

The weights are the most probable ones under a prior, so a few lessons move them only a little. They also
set how sure the classifier is, so no separate calibration follows.
"""

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mentee.classifier.classifier import (
    NAMES,
    Classifier,
    Member,
    Stack,
    log_softmax,
    name_similarity,
    picked,
)
from mentee.classifier.features import (
    CONSTANT,
    SOURCES,
    STATE_SOURCES,
    TEXT_SOURCES,
    EmbeddingKernel,
    Items,
    Kernel,
    Questions,
)
from mentee.classifier.forests import MAX_LABELS, MAX_LESSONS, MIN_LESSONS, READERS, Forest
from mentee.classifier.held_out import HeldOut
from mentee.classifier.ridge import Ridge
from mentee.classifier.self_training import self_train
from mentee.classifier.states import ANSWER, StateLayout
from mentee.kinds.choice import LabelEncoding
from mentee.models.base import Vectors

MAX_LESSONS_WITH_NAMES = 2000
"""Beyond this, the labels' names add nothing to the lessons."""
MAX_LESSONS_TO_SELF_TRAIN = 1000

_MAX_REFERENCE_TEXTS = 2500
_MAX_JUDGED, _MAX_JUDGED_SCORES = 3000, 600_000
_STRENGTHS = (0.03, 0.1, 0.3, 1.0, 3.0)
_LESSONS_TO_CHOOSE_A_STRENGTH = 500
# The prior: the sum of the weights, and the standard deviations of its log and of each weight's log.
_TOTAL_WEIGHT, _TOTAL_SPREAD, _WEIGHT_SPREAD = 8.0, 0.5, 0.7
_OFFSET, _OFFSET_SPREAD = -3.0, 2.0
# Weights that were chosen on a few lessons are too sure of new rows, so they are scaled down a little.
_LESSONS_OF_DOUBT, _MIN_SHRINKAGE = 6, 0.85
# Names such as "A" or "7" can mislead. They go if the lessons alone have a loss that is lower by this much.
_NAMES_MARGIN = 1.0
# A forest, the rest of long texts and distilled rules are used only if they lower the loss by this much.
_CLEAR_GAIN = 1.0
# The prior weight of the model's own answer halves at so many lessons, and that of its states is halved
# while each label has so many.
_ANSWER_WEIGHT, _LESSONS_TO_HALVE_IT, _LESSONS_OF_A_LABEL = 0.6, 8, 3

Ridges = dict[str, tuple[Kernel, Ridge]]
Scores = dict[str, Vectors]
"""Each member's score for every lesson's items, from a fit without that lesson and its near-copies."""


@dataclass(frozen=True)
class Guided:
    """For hidden states whose prompt held distilled rules."""

    plain: Mapping[int, Vectors]
    """The states without those rules, by position."""
    sources: Collection[int]
    """The positions of the lessons that the rules came from."""


@dataclass(frozen=True)
class TrainingSet:
    questions: Questions
    truths: np.ndarray
    """Each lesson's pick from each group of choices."""
    encoding: LabelEncoding
    held_out: HeldOut
    names: Items | None = None
    """One text for each label, in the task's order."""
    states: Mapping[int, Vectors] | None = None
    """The hidden states of those questions that have them, by position."""
    unlabelled: Vectors | None = None
    shared: Ridges | None = None
    """Where the fields of a record, which all have the same questions, keep each source's ridge."""
    layout: StateLayout = field(default_factory=StateLayout)
    guided: Guided | None = None

    def take(self, chosen: Sequence[int]) -> "TrainingSet":
        questions, truths = self.questions.take(chosen), self.truths[list(chosen)]
        return TrainingSet(questions, truths, self.encoding, self.held_out.take(chosen), shared=self.shared)

    def owners(self) -> list[str]:
        """The lesson's id for each text of the reference set, short of the names at its end.

        An option that several lessons have is nobody's, since the ridge does not tell its copies apart.
        """
        texts = self.questions.items.texts
        copies = Counter(texts if self.questions.sizes else ())
        ids = np.repeat(self.questions.ids, self.questions.sizes or 1)
        rows = _sample(len(ids) + len(self.names or ()), _MAX_REFERENCE_TEXTS)
        return ["" if copies[texts[row]] > 1 else str(ids[row]) for row in rows if row < len(ids)]

    def targets(self) -> Vectors:
        if self.questions.sizes is None:
            return self.encoding.targets(self.truths)
        pairs = zip(self.truths[:, 0], self.questions.sizes, strict=True)
        return np.array([[(i == truth) - 1 / size] for truth, size in pairs for i in range(size)], np.float32)

    def name_targets(self) -> Vectors:
        """What a lesson of each label would be fitted to."""
        groups, choices = self.encoding.shape
        picks = np.eye(groups, dtype=int) if self.encoding.is_binary else np.arange(choices)[:, None]
        return self.encoding.targets(picks)


@dataclass(frozen=True)
class Trained:
    classifier: Classifier
    left_out: Vectors
    """Each lesson's table of scores without the model, from a fit without that lesson."""
    held_out: HeldOut
    probed: Sequence[int] = ()
    """The positions of the lessons that have hidden states."""
    probe_left_out: Vectors | None = None
    """The tables of those lessons with the probe."""
    unlabelled_gain: float | None = None
    """How far unlabelled rows lowered the Brier score. They are used only if it is above zero."""
    guidance_helps: bool = False
    """Whether distilled rules clearly lowered the probe's loss on lessons that they did not come from."""


@dataclass(frozen=True)
class _Ensemble:
    members: dict[str, Member]
    scores: Scores
    strength: float
    """That of the embedding's ridge, or else of the only one."""


def train(data: TrainingSet) -> Trained:
    whole = data.questions
    if whole.items.rests is not None:
        data = replace(data, questions=replace(whole, items=replace(whole.items, rests=None)))
    ensemble, names = _fit_embedding(data)
    data = replace(data, names=names)
    for source in TEXT_SOURCES:
        if source.name not in ensemble.members:
            ensemble = _joined(ensemble, _fit_source(source, data))
    stack, _ = _fit_stack(ensemble.scores, data)
    unlabelled_gain = None
    if data.unlabelled is not None:
        student = _self_trained(ensemble, stack, data)
        student_stack, _ = _fit_stack(student.scores, data)
        unlabelled_gain = _brier(ensemble.scores, stack, data) - _brier(student.scores, student_stack, data)
        if unlabelled_gain > 0:
            ensemble, stack = student, student_stack
    ensemble, forests = _with_forests(ensemble, data)
    with_rests = _with_rests(ensemble, replace(data, questions=whole, shared=None))
    if forests or with_rests:
        ensemble = with_rests or ensemble
        stack, _ = _fit_stack(ensemble.scores, data)
    classifier = Classifier(
        members=ensemble.members,
        without_model=stack,
        with_probe=None,
        is_binary=data.encoding.is_binary,
        name_vectors=names.vectors if names else None,
        forests=forests,
    )
    trained = Trained(
        classifier, _tables(ensemble.scores, stack, data), data.held_out, unlabelled_gain=unlabelled_gain
    )
    if not data.states:
        return trained
    probed = _with_probe(trained, ensemble.scores, data)
    if not (data.guided and data.guided.plain):
        return probed
    plain = _with_probe(trained, ensemble.scores, replace(data, states=data.guided.plain))
    return _apart_from_sources(probed, plain, data, data.guided.sources)


def _apart_from_sources(
    guided: Trained, plain: Trained, data: TrainingSet, sources: Collection[int]
) -> Trained:
    """A lesson that the rules came from cannot test them, so it keeps the scores that it has without."""
    assert guided.probe_left_out is not None
    assert plain.probe_left_out is not None
    both, in_guided, in_plain = np.intersect1d(guided.probed, plain.probed, return_indices=True)
    tables, without = guided.probe_left_out.copy(), plain.probe_left_out[in_plain]
    width, groups = min(tables.shape[2], without.shape[2]), data.held_out.groups
    is_source = np.isin(groups[both], groups[list(sources)])
    tables[in_guided[is_source], :, :width] = without[is_source, :, :width]
    gains = picked(log_softmax(tables[in_guided]), data.truths[both]) - picked(
        log_softmax(without), data.truths[both]
    )
    helps = gains[np.isin(both, data.held_out.distinct)].sum() > _CLEAR_GAIN
    return replace(guided, probe_left_out=tables, guidance_helps=bool(helps))


def _with_forests(ensemble: _Ensemble, data: TrainingSet) -> tuple[_Ensemble, dict[str, Forest]]:
    """Also returns the forests that clearly lower the loss, whose scores it adds."""
    kept: dict[str, Forest] = {}
    targets = data.targets()
    is_suited = MIN_LESSONS <= len(targets) <= MAX_LESSONS and targets.shape[1] <= MAX_LABELS
    for reader in READERS.values() if is_suited and data.questions.sizes is None else ():
        rows = reader.rows_of(data.questions.items)
        if rows:
            forest = Forest(reader, rows, targets, data.questions.items.formats)
            scores = ensemble.scores | {reader.name: forest.out_of_fold(data.held_out.groups)}
            if _gains_clearly(scores, ensemble.scores, data):
                ensemble, kept[reader.name] = replace(ensemble, scores=scores), forest
    return ensemble, kept


def _with_rests(ensemble: _Ensemble, data: TrainingSet) -> _Ensemble | None:
    """They take seconds for each long input, so they come last, and must clearly beat the openings."""
    if data.questions.items.rests is None:
        return None
    joined = _joined(ensemble, _fit_source(EmbeddingKernel, data))
    return joined if _gains_clearly(joined.scores, ensemble.scores, data) else None


def _gains_clearly(scores: Scores, earlier: Scores, data: TrainingSet) -> bool:
    return _fit_stack(scores, data)[1] < _fit_stack(earlier, data)[1] - _CLEAR_GAIN


def _with_probe(trained: Trained, text_scores: Scores, data: TrainingSet) -> Trained:
    """On a large task only some lessons have states, while the other members keep all that they learned."""
    assert data.states
    probed = sorted(data.states)
    subset, states = data.take(probed), [data.states[i] for i in probed]
    rows = data.questions.rows_of(probed)
    scores, bias = {name: values[rows] for name, values in text_scores.items()}, None
    if 0 < data.layout.answers == data.encoding.shape[1]:  # The labels may have changed since they were read.
        scores[ANSWER], bias = _without_bias(data.layout.answers_in(np.stack(states)))

    def fit_band(layout: StateLayout) -> tuple[Stack, float, _Ensemble, StateLayout]:
        shared = subset.shared if layout.bands == 1 else None
        own = replace(subset, questions=subset.questions.with_states(states, layout), shared=shared)
        ensemble = _Ensemble(dict(trained.classifier.members), scores, 0)
        for source in STATE_SOURCES:
            ensemble = _joined(ensemble, _fit_source(source, own))
        return *_fit_stack(ensemble.scores, own), ensemble, layout

    bands = (fit_band(replace(data.layout, band=band)) for band in range(data.layout.bands))
    stack, _, best, layout = min(bands, key=lambda fitted: fitted[1])
    classifier = replace(
        trained.classifier, members=best.members, with_probe=stack, layout=layout, answer_bias=bias
    )
    return replace(
        trained, classifier=classifier, probed=probed, probe_left_out=_tables(best.scores, stack, subset)
    )


def _without_bias(answers: Vectors) -> tuple[Vectors, Vectors]:
    """Each lesson's scores by the model's answer, less the others' mean, and the mean of all."""
    others = (answers.sum(axis=0) - answers) / max(len(answers) - 1, 1)
    return answers - others, answers.mean(axis=0)


def _fit_embedding(data: TrainingSet) -> tuple[_Ensemble, Items | None]:
    """Also returns the labels' names, if they are worth using."""
    plain = _fit_source(EmbeddingKernel, replace(data, names=None))
    if data.names is None:
        return plain, None
    named = _fit_source(EmbeddingKernel, data)
    if _fit_stack(named.scores, data)[1] < _fit_stack(plain.scores, data)[1] + _NAMES_MARGIN:
        return named, data.names
    return plain, None


def _ridge(source: type[Kernel], data: TrainingSet) -> tuple[Kernel, Ridge, Vectors]:
    """Also returns its targets. Each label's name counts as one more lesson, which is never left out."""
    questions, targets = data.questions, data.targets()
    if data.shared and source.name in data.shared:
        kernel, ridge = data.shared[source.name]
        return kernel, ridge.for_targets(targets), targets
    if data.names:
        questions = Questions(questions.items.followed_by(data.names))
        targets = np.vstack([targets, data.name_targets()])
    rows = _sample(len(questions.items), _MAX_REFERENCE_TEXTS)
    reference = questions.items.take(rows)
    kernel = source.of(reference)
    features = questions.features(kernel)
    if questions.sizes is None:
        gram = features if len(rows) == len(features) else features[rows]
    else:  # The last feature is the option's relevance.
        gram = np.eye(len(rows) + 1, dtype=np.float32)
        gram[:-1, :-1] = kernel.similarity(reference) + CONSTANT
    if data.names and isinstance(kernel, EmbeddingKernel):
        targets = np.hstack([targets, name_similarity(kernel, questions.items, data.names.vectors)])
    ridge = Ridge(features, gram, targets, list(map(data.questions.rows_of, data.held_out.together)))
    if data.shared is not None:
        data.shared[source.name] = kernel, ridge
    return kernel, ridge, targets


def _fit_source(source: type[Kernel], data: TrainingSet) -> _Ensemble:
    (size, width), (kernel, ridge, targets) = data.targets().shape, _ridge(source, data)

    def gain(strength: float) -> Vectors:
        """Regularisation shrinks the scores, and undoing that lets one prior suit every strength."""
        return np.where(np.arange(targets.shape[1]) < width, 1 + strength, 1).astype(np.float32)

    def scores_with(strength: float) -> tuple[float, Scores]:
        left_out = ridge.left_out(strength)[:size] * gain(strength)
        scores = {source.name: left_out[:, :width]}
        if targets.shape[1] > width:  # What the lessons do not explain of the similarity to each name.
            scores[NAMES] = (targets[:size] - left_out)[:, width:]
        return strength, scores

    if len(data.questions) < _LESSONS_TO_CHOOSE_A_STRENGTH:
        strength, scores = scores_with(source.strength)
    else:
        strength, scores = min(map(scores_with, _STRENGTHS), key=lambda tried: _fit_stack(tried[1], data)[1])
    return _Ensemble(
        {source.name: Member(kernel, ridge.weights(strength) * gain(strength), data.owners())},
        scores,
        strength,
    )


def _self_trained(teacher: _Ensemble, stack: Stack, data: TrainingSet) -> _Ensemble:
    kernel = teacher.members[EmbeddingKernel.name].kernel
    assert isinstance(kernel, EmbeddingKernel)
    assert data.unlabelled is not None
    gain = 1 + teacher.strength
    student = self_train(
        kernel=kernel,
        labels=data.truths[:, 0],
        label_targets=data.name_targets(),
        name_vectors=data.names.vectors if data.names else None,
        unlabelled=data.unlabelled,
        strength=teacher.strength,
        names_weight=stack.weights.get(NAMES, 0) / (gain * stack.weights[kernel.name]),
        groups=data.held_out.together,
    )
    width = data.encoding.shape[1]
    scores = {kernel.name: gain * student.left_out[:, :width]}
    if data.names:
        scores[NAMES] = student.left_out[:, width:]
    coefficients = student.coefficients.copy()
    coefficients[:, :width] *= gain
    member = Member(student.kernel, coefficients, teacher.members[kernel.name].owners)
    return _joined(teacher, _Ensemble({kernel.name: member}, scores, 0))


def _fit_stack(scores: Scores, data: TrainingSet) -> tuple[Stack, float]:
    """The most probable weights, and their loss with the cost of leaving the prior."""
    from scipy.optimize import minimize

    questions, is_binary, judged = data.questions, data.encoding.is_binary, _judged(data)
    tables = np.stack([questions.tables(values, is_binary, missing=0)[judged] for values in scores.values()])
    base = questions.tables(np.zeros_like(next(iter(scores.values()))), is_binary)[judged].astype(float)
    is_present = np.arange(base.shape[2]) == 1 if is_binary else np.zeros(base.shape[2])
    truths = data.truths[judged]
    one_hot = truths[..., None] == np.arange(base.shape[2])
    prior = _prior_weights(list(scores), data)

    def stack_at(point: np.ndarray) -> tuple[np.ndarray, float]:
        """A point has the offset, the total and then each weight, in standard deviations from the prior."""
        weights = prior * np.exp(_TOTAL_SPREAD * point[1] + _WEIGHT_SPREAD * point[2:])
        return weights, _OFFSET + _OFFSET_SPREAD * point[0] if is_binary else 0.0

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offset = stack_at(point)
        log_probabilities = log_softmax(base + np.tensordot(weights, tables, 1) + offset * is_present)
        errors = np.exp(log_probabilities) - one_hot
        slopes = np.tensordot(tables, errors, 3) * weights
        gradient = [
            _OFFSET_SPREAD * (errors * is_present).sum(),
            _TOTAL_SPREAD * slopes.sum(),
            *(_WEIGHT_SPREAD * slopes),
        ]
        return float(-picked(log_probabilities, truths).sum() + point @ point / 2), np.array(gradient) + point

    start = np.zeros(len(prior) + 2)
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * len(start))
    weights, offset = stack_at(found.x)
    shrinkage = max(len(judged) / (len(judged) + _LESSONS_OF_DOUBT), _MIN_SHRINKAGE)
    stack = Stack(dict(zip(scores, (shrinkage * weights).tolist(), strict=True)), float(shrinkage * offset))
    return stack, float(found.fun)


def _prior_weights(members: Sequence[str], data: TrainingSet) -> np.ndarray:
    """The model's own answer says at once what its states say only after some lessons."""
    says = {name: source.prior_weight for name, source in SOURCES.items()}
    says |= {name: reader.prior_weight for name, reader in READERS.items()}
    unit = _TOTAL_WEIGHT / sum(says.get(name, 0) for name in members)
    prior = {name: unit * says.get(name, EmbeddingKernel.prior_weight) for name in members}
    if ANSWER in prior:
        size = len(data.questions)
        prior[ANSWER] = _ANSWER_WEIGHT / (1 + size / _LESSONS_TO_HALVE_IT)
        for source in STATE_SOURCES:
            prior[source.name] *= size / (size + _LESSONS_OF_A_LABEL * data.encoding.shape[1])
    return np.array(list(prior.values()))


def _judged(data: TrainingSet) -> np.ndarray:
    """The lessons that the weights are chosen on."""
    judged = data.held_out.distinct
    if data.questions.sizes is None and not data.encoding.is_binary and not data.names:
        # A label's only lesson cannot be right when it is left out, so it says nothing of how sure to be.
        labels = data.truths[judged, 0]
        judged = judged[np.bincount(labels)[labels] > 1]
    return judged[_sample(len(judged), min(_MAX_JUDGED, _MAX_JUDGED_SCORES // max(data.encoding.shape)))]


def _tables(scores: Scores, stack: Stack, data: TrainingSet) -> Vectors:
    return data.questions.tables(stack.combine(scores), data.encoding.is_binary)


def _brier(scores: Scores, stack: Stack, data: TrainingSet) -> float:
    probabilities = np.exp(log_softmax(_tables(scores, stack, data)))
    one_hot = data.truths[..., None] == np.arange(probabilities.shape[2])
    return float(((probabilities - one_hot) ** 2).sum() / len(probabilities))


def _joined(first: _Ensemble, second: _Ensemble) -> _Ensemble:
    return _Ensemble(first.members | second.members, first.scores | second.scores, first.strength)


def _sample(total: int, size: int) -> list[int]:
    return sorted(random.Random(0).sample(range(total), min(total, size)))
