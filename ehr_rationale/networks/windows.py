"""Giving a wide encoder its windows without padding."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ehr_rationale.networks.bert import Windows

# A token's part in its window. Tokens are read in this order.
START, QUERY_FIRST, BODY, QUERY_LAST, PADDING = range(5)
# On a CPU, activations for more tokens than this fall out of the cache, and every layer waits for memory.
CACHED_TOKENS = 640


def _gathered(values: Tensor, order: Tensor) -> Tensor:
    return values.take_along_dim(order if values.dim() == 2 else order[..., None], 1)


def _groups(rows: Tensor, lengths: Tensor) -> Iterator[Tensor]:
    """Windows to read together. Training keeps every activation anyway, and a GPU likes one large group."""
    if torch.is_grad_enabled() or not rows.is_cpu:
        yield rows
        return
    rows = rows[lengths[rows].argsort(descending=True, stable=True)]
    while len(rows):
        count = max(1, CACHED_TOKENS // int(lengths[rows[0]]))
        yield rows[:count]
        rows = rows[count:]


def read_compactly(read: Callable[[Windows], Tensor], windows: Windows, parts: Tensor, wanted: Tensor) -> Tensor:
    """[N, L, width], where `parts` is [N, L]. Only the `wanted` windows [N] are read; the rest get zeros.

    Padding goes to the end and is cut off. Besides saving work, this keeps an encoder that measures distances by
    counting tokens from seeing the padding between a short query and its passage, which depends on the batch.
    """
    lengths, found, places = (parts != PADDING).sum(1), [], []
    for rows in _groups(wanted.nonzero()[:, 0], lengths):
        order = parts[rows].argsort(dim=1, stable=True)[:, : int(lengths[rows].max())]
        vectors, mask, positions, segments = (_gathered(values[rows], order) for values in windows[:4])
        found.append(read(Windows(vectors, mask, positions, segments, windows.is_soft)).flatten(0, 1))
        places.append((rows[:, None] * parts.shape[1] + order).flatten())
    states = torch.cat(found)
    spread = states.new_zeros(parts.numel(), states.shape[-1]).index_copy(0, torch.cat(places), states)
    return spread.view(*parts.shape, -1)
