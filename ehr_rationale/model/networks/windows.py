"""Giving a wide encoder its windows without padding."""

from collections.abc import Callable

import torch
from torch import Tensor

from ehr_rationale.model.networks.bert import Windows

# A token's part in its window. Tokens are read in this order.
START, QUERY_FIRST, BODY, QUERY_LAST, PADDING = range(5)


def _gathered(values: Tensor, order: Tensor) -> Tensor:
    return values.take_along_dim(order if values.dim() == 2 else order[..., None], 1)


def read_compactly(read: Callable[[Windows], Tensor], windows: Windows, parts: Tensor, wanted: Tensor) -> Tensor:
    """[N, L, width], where `parts` is [N, L]. Only the `wanted` windows [N] are read; the rest get zeros.

    Padding goes to the end and is cut off. Besides saving work, this keeps an encoder that measures distances by
    counting tokens from seeing the padding between a short query and its passage, which depends on the batch.
    """
    rows = wanted.nonzero()[:, 0]
    longest = int((parts[rows] != PADDING).sum(1).max())
    order = parts[rows].argsort(dim=1, stable=True)[:, :longest]
    vectors, mask, positions, segments = (_gathered(values[rows], order) for values in windows[:4])
    states = read(Windows(vectors, mask, positions, segments, windows.is_soft))
    return torch.index_put(states.new_zeros(*parts.shape, states.shape[-1]), (rows[:, None], order), states)
