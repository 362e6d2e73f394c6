"""The simple model that results on text are shown beside."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from ehr_rationale.arrays import Array


def tfidf_labels(texts: Sequence[list[str]], train_labels: Array, val_labels: Array) -> Array:
    """Test predictions of TF-IDF with logistic regression. `texts` holds train, validation and test."""
    vectorizer = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\S+").fit(texts[0])
    train, val, test = map(vectorizer.transform, texts)
    fits = [LogisticRegression(C=strength, max_iter=1000).fit(train, train_labels) for strength in (1, 10, 100)]
    return np.asarray(max(fits, key=lambda fit: f1_score(val_labels, fit.predict(val), average="macro")).predict(test))
