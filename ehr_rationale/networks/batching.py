"""Batches of like length, which waste little on padding, and running a network over all of them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch, collate
from ehr_rationale.tokens.examples import Examples, ranges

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


@torch.no_grad()
def for_examples(examples: Examples, compute: Callable[[Batch], Tensor], device: torch.device) -> Array:
    """[examples, ...], from a function that gives [B, ...]."""
    batches = inference_batches(examples)
    results = [compute(collate(examples.take(rows)).to(device)).float().cpu().numpy() for rows in batches]
    return np.asarray(np.concatenate(results)[np.argsort(np.concatenate(batches))])


@torch.no_grad()
def for_examples_and_tokens(
    examples: Examples, compute: Callable[[Batch], tuple[Tensor, Tensor]], device: torch.device
) -> tuple[Array, Array]:
    """[examples, ...] and [tokens], from a function that gives [B, ...] and [B, U]."""
    batches, starts = inference_batches(examples), np.cumsum(examples.lengths) - examples.lengths
    by_example, by_token = [], np.zeros(examples.lengths.sum(), np.float32)
    for rows in batches:
        batch = collate(examples.take(rows)).to(device)
        whole, units = compute(batch)
        by_example.append(whole.float().cpu().numpy())
        tokens = batch.per_token(units)[batch.real]
        by_token[ranges(starts[rows], examples.lengths[rows])] = tokens.float().cpu().numpy()
    return np.concatenate(by_example)[np.argsort(np.concatenate(batches))], by_token


def for_tokens(examples: Examples, compute: Callable[[Batch], Tensor], device: torch.device) -> Array:
    """[tokens], from a function that gives [B, U]."""
    filled = examples.take(examples.lengths > 0)
    if not len(filled):
        return np.zeros(0, np.float32)
    return for_examples_and_tokens(filled, lambda batch: (batch.labels, compute(batch)), device)[1]
