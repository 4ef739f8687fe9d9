import numpy as np
import pytest
from helpers import embed_words, obedient_reply
from scipy.sparse import csr_array
from sklearn.utils.estimator_checks import check_estimator

from mentee import InputError, MenteeClassifier

ESTIMATOR = MenteeClassifier(model=obedient_reply, embedder=embed_words, strategy="no_llm")
EXPECTED_FAILURES = {
    "check_fit1d": "A 1-D array is a list of texts.",
    "check_fit2d_predict1d": "A 1-D array is a list of texts.",
    "check_methods_sample_order_invariance": "Scores are float32, so the seventh digit depends on the batch.",
    "check_methods_subset_invariance": "Scores are float32, so the seventh digit depends on the batch.",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_own_checks(monkeypatch):
    monkeypatch.setattr("mentee.classifier.forests._TREES", 4)  # The checks fit hundreds of forests.
    results = check_estimator(ESTIMATOR, expected_failed_checks=EXPECTED_FAILURES)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(
    ("X", "y", "complaint"),
    [
        (csr_array(np.eye(2)), ["a", "b"], "no vectorizer"),
        (["one", "two"], ["a", np.nan], "NaN"),
        (["one", "two"], np.array(["a", None]), "NaN"),
        (["one", "two"], [0.31, 0.72], "continuous"),
    ],
)
def test_what_would_be_learned_as_nonsense_is_refused(X, y, complaint):
    with pytest.raises(InputError, match=complaint):
        ESTIMATOR.fit(X, y)
