"""Batches of like length, which waste little on padding."""

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import Examples

POOL_BATCHES = 32
INFERENCE_TOKENS = 8192


def training_batches(lengths: Array, size: int, rng: np.random.Generator) -> list[Array]:
    """Shuffled, then sorted by length within pools, so that neighbours change from epoch to epoch."""
    shuffled = rng.permutation(len(lengths))
    pools = np.split(shuffled, range(size * POOL_BATCHES, len(lengths), size * POOL_BATCHES))
    order = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])
    batches = np.split(order, range(size, len(order), size))
    return [batches[index] for index in rng.permutation(len(batches))]


def inference_batches(examples: Examples) -> list[Array]:
    order = np.argsort(examples.lengths, kind="stable")
    filled = np.cumsum(examples.lengths[order] + examples.queries.shape[1] + 1)
    return [rows for rows in np.split(order, np.flatnonzero(np.diff(filled // INFERENCE_TOKENS)) + 1) if len(rows)]
