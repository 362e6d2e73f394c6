"""Choosing units, and packing the chosen ones so that a hard mask costs only what it keeps."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch


def top_units(batch: Batch, scores: Tensor, counts: Array) -> Tensor:
    """[B, U]: the `counts` highest scores of each example."""
    order = scores.masked_fill(~batch.units, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return order.argsort(1) < batch.tensor(counts)[:, None]


def relaxed_bernoulli(scores: Tensor, noise: Tensor, temperature: float) -> Tensor:
    """The two-class Gumbel-softmax sample."""
    return torch.sigmoid((scores + torch.logit(noise, eps=1e-6)) / temperature)


def flips(batch: Batch, among: Tensor, counts: Array) -> tuple[Array, Tensor]:
    """Draw `counts` units of each example from `among`. Gives each flip's example [F] and its unit, one-hot [F, U]."""
    drawn = batch.noise[..., 1].masked_fill(~among, -1).argsort(dim=1, descending=True, stable=True)
    rows, places = np.nonzero(np.arange(drawn.shape[1]) < counts[:, None])
    units = drawn[batch.tensor(rows), batch.tensor(places)]
    return rows, torch.arange(drawn.shape[1], device=units.device) == units[:, None]


def pack(batch: Batch, kept: Tensor, most_units: Array) -> Batch:
    """Move the kept units' tokens to the front and cut off the rest. Positions travel with their tokens."""
    # A bound known on the host: the kept units, plus every piece that continues a word.
    width = max(1, int((most_units + batch.token_counts - batch.unit_counts).max()))
    kept_tokens = batch.per_token(kept)
    index = kept_tokens.byte().argsort(dim=1, descending=True, stable=True)[:, :width]
    return replace(
        batch,
        ids=batch.ids.gather(1, index),
        real=kept_tokens.gather(1, index),
        positions=batch.positions.gather(1, index),
        features={name: values.gather(1, index) for name, values in batch.features.items()},
        unit_of=batch.unit_of.gather(1, index),
    )
