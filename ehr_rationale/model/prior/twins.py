"""Pairs of codes that the data cannot tell apart."""

import numpy as np
from scipy import sparse

from ehr_rationale.tokens.examples import ID, SCORE, Examples, TokenSpace

MAX_EXAMPLES = 50_000
MIN_TERM, MIN_TOGETHER, MIN_CORRELATION = 0.1, 11, 0.5
CLEAR_SCORE = 2.0


def twins(screened: Examples, space: TokenSpace) -> list[tuple[int, int]]:
    """The second goes with the first so often that the patients with only one cannot say which has the effect."""
    assert space.is_measured is not None
    sample = screened.sample(MAX_EXAMPLES)
    ids, size, count = sample.column(ID), len(space.is_measured), len(sample)
    present = sparse.csc_array((np.ones(len(ids), np.float32), (sample.owners(), ids)), shape=(count, size)).sign()
    carriers = present.sum(0)
    terms = np.bincount(ids, sample.column(SCORE), size) / np.maximum(np.bincount(ids, minlength=size), 1)
    reasons = np.flatnonzero((np.abs(terms) >= MIN_TERM) & ~space.is_measured)
    pairs = (present[:, reasons].T @ present).tocoo()
    one, other, together = reasons[pairs.row], pairs.col, pairs.data
    spread = np.sqrt(np.maximum(carriers * (1 - carriers / count), 1e-9))
    correlation = (together - carriers[one] * carriers[other] / count) / (spread[one] * spread[other])
    rates = present.T @ sample.labels / np.maximum(carriers, 1)
    evidence = np.abs(terms[one] + terms[other]) * spread[one] * np.sqrt(rates * (1 - rates))[one]
    is_unclear = evidence * np.sqrt(np.maximum(1 - correlation**2, 0)) < CLEAR_SCORE
    is_close = (correlation >= MIN_CORRELATION) & (together >= MIN_TOGETHER) & (one != other)
    found = is_unclear & is_close & (other != space.unknown) & ~space.is_measured[other]
    return sorted(zip(one[found].tolist(), other[found].tolist(), strict=True))
