"""How much of a large cohort a model is fitted to, and how much each example counts as evidence."""

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import Examples

MOST_EXAMPLES, MOST_TOKENS = 100_000, 1_200_000


def sample_size(mean_length: float) -> int:
    return min(MOST_EXAMPLES, int(MOST_TOKENS / max(1, mean_length)))


def bounded(examples: Examples) -> tuple[Examples, Array]:
    """A sample of bounded size that spares the rarer class, and each class's chance of being in it."""
    size, counts = sample_size(examples.lengths.mean()), np.bincount(examples.labels, minlength=2)
    chances = np.minimum(1, np.maximum(size / 2, size - counts[::-1]) / np.maximum(counts, 1))
    return examples.take(np.random.default_rng(0).random(len(examples)) < chances[examples.labels]), chances


def evidence_weights(examples: Examples) -> Array:
    """A patient's index dates with one label are no more evidence than one of them, nor is a large weight."""
    groups = np.unique(2 * examples.patients + examples.labels, return_inverse=True)[1]
    weights = examples.weights.astype(float)
    return np.asarray(weights * weights.sum() / (np.bincount(groups, weights) ** 2).sum())
