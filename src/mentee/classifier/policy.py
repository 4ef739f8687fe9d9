"""How `auto` joins the classifier and the model, and how that is fitted on lessons that neither has seen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mentee.classifier.classifier import confidence_of, log_softmax, picked
from mentee.classifier.features import IMPOSSIBLE
from mentee.example import LabelValue
from mentee.kinds.choice import LabelEncoding
from mentee.models.base import Vectors

# Before any evidence: the weights of the classifier and the model, the share of the model's bias that is
# taken off, and how sure we are of each.
_PRIOR = np.array([0.9, 0.5, 1.0])
_PRIOR_SPREAD = np.array([0.25, 0.35, 0.5])
# Small models give the right answer absurdly small probabilities, so none counts as less than this.
_MIN_PROBABILITY = 0.003
# A model that gives no probabilities is taken to favour its answer by this much, in log odds.
_VOTE = 4.0
# A call is worth making if it adds this much to the chance of a right answer.
_WORTH_A_CALL = 0.01
SURE = 0.9
"""No model reads a row that the classifier is this sure of."""
_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, SURE)
_FEWEST_TRIALS_TO_CHOOSE = 15
# The best of three strategies often gains a little by luck. It must make the true labels 20 times as likely,
# or, where the classifier leaves too little doubt for that, remove a quarter of its loss.
_CLEAR_GAIN, _CLEAR_SHARE = math.log(20), 0.25


@dataclass(frozen=True)
class Policy:
    strategy: str = "EP_CRIT"
    ask_below: float = 0.8
    """The model is asked when the classifier's confidence is below this."""
    classifier_weight: float = float(_PRIOR[0])
    model_weight: float = float(_PRIOR[1])
    bias: tuple[float, ...] = ()
    """Taken off each label's or position's score: what the model gives it whatever the input."""

    def combine(self, scores: Vectors, evidence: Vectors) -> Vectors:
        """Log probabilities, from the classifier's scores and the model's evidence."""
        bias = np.zeros(scores.shape[-1])
        bias[: len(self.bias)] = self.bias[: len(bias)]
        joint = self.classifier_weight * scores + self.model_weight * evidence - bias
        return log_softmax(np.where(scores > IMPOSSIBLE / 2, joint, IMPOSSIBLE))


ALWAYS_ASK = Policy(ask_below=math.inf, model_weight=1.0)
"""For a task with no lessons."""


def evidence_of(
    encoding: LabelEncoding, said: Mapping[LabelValue, float], is_weighed: bool, width: int = 0
) -> Vectors:
    """What the model's probabilities, or else its bare answer, add to each choice's log odds."""
    table = encoding.table(said, width)
    return np.log(np.maximum(table, _MIN_PROBABILITY)) if is_weighed else _VOTE * (table - 1)


@dataclass(frozen=True)
class Tried:
    """Lessons that the model has answered with one strategy, and that the classifier has left out."""

    rows: Sequence[int]
    scores: Vectors
    evidence: Vectors
    truths: np.ndarray


def fit_policy(trials: Mapping[str, Tried], has_probe: bool) -> Policy:
    """`trials` come cheapest first, and a costlier style must do clearly better to be chosen."""
    fitted = [_fit_weights(style, tried) for style, tried in trials.items()]
    if has_probe and not fitted:  # Only an input unlike every lesson is asked about, so none is shown.
        return Policy("zero_shot", ask_below=0.0)
    if not fitted or max(len(tried.rows) for tried in trials.values()) < _FEWEST_TRIALS_TO_CHOOSE:
        usual = next((policy for policy, _ in fitted if policy.strategy == Policy.strategy), Policy())
        # The probe already has most of what the model knows, so asking as well must be shown to help.
        return replace(usual, ask_below=0.0) if has_probe else usual
    _, (policy, loss) = min(enumerate(fitted), key=lambda ranked: ranked[1][1] + _WORTH_A_CALL * ranked[0])
    tried = trials[policy.strategy]
    return replace(policy, ask_below=_threshold(policy, tried) if _gains_clearly(loss, tried) else 0.0)


def _gains_clearly(loss: float, tried: Tried) -> bool:
    alone = -float(picked(log_softmax(tried.scores), tried.truths).sum())
    return alone - loss * tried.truths.size >= min(_CLEAR_GAIN, _CLEAR_SHARE * alone)


def _fit_weights(strategy: str, tried: Tried) -> tuple[Policy, float]:
    """Also returns the mean loss, with the cost of leaving the prior."""
    from scipy.optimize import minimize

    width = tried.scores.shape[2]
    scores, evidence = tried.scores.astype(float), tried.evidence.astype(float)  # Gradients need the digits.
    seen = np.bincount(tried.truths.ravel(), minlength=width)
    label_bias = np.log((np.exp(log_softmax(tried.evidence)).sum(axis=(0, 1)) + 1) / (seen + 1))

    def policy_with(weights: np.ndarray) -> Policy:
        bias = tuple((weights[1] * weights[2] * label_bias).tolist())
        return Policy(strategy, Policy.ask_below, float(weights[0]), float(weights[1]), bias)

    def loss(weights: np.ndarray) -> float:
        joint = policy_with(weights).combine(scores, evidence)
        return float(
            -picked(joint, tried.truths).sum() + (((weights - _PRIOR) / _PRIOR_SPREAD) ** 2).sum() / 2
        )

    found = minimize(loss, _PRIOR, bounds=[(0.05, 3), (0, 3), (0, 2)])
    return policy_with(np.round(found.x, 3)), float(found.fun) / tried.truths.size


def _threshold(policy: Policy, tried: Tried) -> float:
    """The lowest that gets about all that the model has to add."""
    alone, joint = np.exp(log_softmax(tried.scores)), np.exp(policy.combine(tried.scores, tried.evidence))
    gains = (
        picked(joint, tried.truths).prod(axis=1) - picked(alone, tried.truths).prod(axis=1) - _WORTH_A_CALL
    )
    confidence = confidence_of(alone)
    best = max(_THRESHOLDS, key=lambda threshold: gains[confidence < threshold].sum())
    # Trials are spent on doubtful lessons, and say nothing about rows surer than any of those.
    return max(best, Policy.ask_below) if best > confidence.max() else best
