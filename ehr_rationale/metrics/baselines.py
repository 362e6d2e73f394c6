"""The simple models that every result is shown beside."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import auc

STRENGTHS = (0.03, 0.1, 0.3, 1.0)


def regression(features: sparse.csr_array, labels: Array, strength: float, l1_ratio: int) -> LogisticRegression:
    features.indices, features.indptr = features.indices.astype(np.int32), features.indptr.astype(np.int32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return LogisticRegression(C=strength, l1_ratio=l1_ratio, solver="liblinear", random_state=0).fit(
            features, labels
        )


def best_regression(
    train: sparse.csr_array, train_labels: Array, val: sparse.csr_array, val_labels: Array
) -> LogisticRegression:
    fits = [regression(train, train_labels, strength, ratio) for ratio in (0, 1) for strength in STRENGTHS]
    return max(fits, key=lambda fit: (auc(val_labels, fit.decision_function(val)) if len(val_labels) else 0) or 0)


def tfidf_labels(texts: Sequence[list[str]], train_labels: Array, val_labels: Array) -> Array:
    """Test predictions of TF-IDF with logistic regression. `texts` holds train, validation and test."""
    vectorizer = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\S+").fit(texts[0])
    train, val, test = map(vectorizer.transform, texts)
    fits = [LogisticRegression(C=strength, max_iter=1000).fit(train, train_labels) for strength in (1, 10, 100)]
    return np.asarray(max(fits, key=lambda fit: f1_score(val_labels, fit.predict(val), average="macro")).predict(test))
