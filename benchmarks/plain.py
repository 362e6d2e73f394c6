"""Algorithm 1 as printed: every pass runs the full length under a mask. The tests' and benchmarks' reference."""

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.masks import top_units
from ehr_rationale.networks.methods.base import task_loss
from ehr_rationale.networks.methods.causal import CausalRationalization


def shuffled_batches(lengths: Array, size: int, rng: np.random.Generator) -> list[Array]:
    return np.split(rng.permutation(len(lengths)), range(size, len(lengths), size))


def plain_loss(method: CausalRationalization, batch: Batch) -> Tensor:
    """[B]. Round n flips the nth drawn unit of every example that has that many flips."""
    scores = method.selector(batch)
    loss = method.bottleneck_loss(batch, scores, method.predictor(batch, method.sample(batch, scores)))
    kept, counts = top_units(batch, scores, method.sizes(batch)), batch.tensor(method.flip_counts(batch))
    drawn = batch.noise[..., 1].masked_fill(~kept, -1).argsort(dim=1, descending=True, stable=True)
    whole = task_loss(method.predictor(batch, kept.float()), batch)
    for number in range(int(counts.max())):
        rows = np.flatnonzero(counts > number)
        flipped, part = kept.scatter(1, drawn[:, [number]], False)[rows], batch.take(rows)
        without = task_loss(method.predictor(part, flipped.float()), part)
        term = method.settings.causal_term.causal_weight * (whole[rows] - without) / counts[rows]
        loss = loss.index_add(0, torch.from_numpy(rows), term)
    return loss
