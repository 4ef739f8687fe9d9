"""How far each lesson moves a score.

A kernel ridge's score is a sum with one term for each lesson: its similarity to the input, times its
coefficient. So the terms can be read off the fit, and nothing is estimated.
"""

from collections import defaultdict

import numpy as np

from mentee.classifier.classifier import NAMES, Classifier, log_softmax
from mentee.classifier.features import EmbeddingKernel, Questions
from mentee.models.base import Vectors


def influences(
    classifier: Classifier, question: Questions, scores: Vectors, picks: list[int]
) -> dict[str, float]:
    """What each lesson, by its id, adds to the log odds of these picks against the other choices.

    Similarity counts from its mean, since what an input shares with every lesson favours no label. Lessons
    that are less like the input than that are left out.
    """
    stack = classifier.without_model if question.items.states is None else classifier.with_probe
    assert stack
    direction = _direction(scores, picks, classifier.is_binary)
    terms: dict[str, float] = defaultdict(float)
    likeness: dict[str, float] = defaultdict(float)
    for name in stack.weights.keys() & classifier.members.keys():
        member, weight = classifier.members[name], stack.weights[name]
        size = len(member.owners)
        features, coefficients = question.features(member.kernel)[:, :size], member.coefficients[:size]
        if name == EmbeddingKernel.name and classifier.name_vectors is not None:
            of_labels, of_names = np.hsplit(coefficients, 2)
            coefficients = of_labels - stack.weights[NAMES] / weight * of_names
        if question.sizes is None:
            similarity, pull = features[0] - features.mean(), coefficients @ direction
        else:  # Each option is a row, and they are centred on each other already.
            similarity, pull = direction @ features, coefficients[:, 0]
        for id, near, own in zip(member.owners, similarity.tolist(), pull.tolist(), strict=True):
            terms[id] += weight * near * own
            likeness[id] += weight * near
    return {id: term for id, term in terms.items() if id and (question.sizes or likeness[id] > 0)}


def _direction(scores: Vectors, picks: list[int], is_binary: bool) -> Vectors:
    """1 for each label that was picked. The others share -1, by how likely they are."""
    logits = scores[:, 1] if is_binary else scores[0]
    is_picked = np.array(picks, bool) if is_binary else np.arange(len(logits)) == picks[0]
    direction = is_picked.astype(np.float32)
    if not is_picked.all():
        direction[~is_picked] = -np.exp(log_softmax(logits[~is_picked]))
    return direction
