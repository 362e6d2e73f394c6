"""Examples as padded tensors."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import COUNT, FIELDS, ID, MARK, POSITION, RECENCY, UNIT, UNKNOWN, Examples


@dataclass(frozen=True)
class Batch:
    """B examples of up to T tokens in up to U units. Counts stay on the host, so shapes need no device read."""

    ids: Tensor  # [B, T]
    real: Tensor  # [B, T] false on padding
    positions: Tensor  # [B, T] in the whole example
    times: Tensor  # [B, T, 3] recency, span, count
    unit_of: Tensor  # [B, T] index into U
    units: Tensor  # [B, U] false on padding
    marks: Tensor  # [B, U] or UNKNOWN
    noise: Tensor  # [B, U, 2] uniform, drawn with the batch so that it does not depend on the process
    labels: Tensor  # [B]
    targets: Tensor  # [B]
    weights: Tensor  # [B]
    context: Tensor  # [B, CONTEXT]
    query: Tensor  # [B, Q] padded with UNKNOWN
    token_counts: Array  # [B]
    unit_counts: Array  # [B]

    def __len__(self) -> int:
        return len(self.token_counts)

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    def to(self, device: torch.device) -> "Batch":
        columns: list[Any] = [c.to(device, non_blocking=True) if isinstance(c, Tensor) else c for c in self._columns()]
        return Batch(*columns)

    def take(self, rows: Array) -> "Batch":
        index = self.tensor(rows)
        columns: list[Any] = [c[index] if isinstance(c, Tensor) else c[rows] for c in self._columns()]
        return Batch(*columns)

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.ids.device, non_blocking=True)

    def per_token(self, values: Tensor) -> Tensor:
        """[B, U] to [B, T]: each token takes its unit's value, and padding takes zero."""
        return values.gather(1, self.unit_of) * self.real

    def per_unit(self, values: Tensor) -> Tensor:
        """[B, T] to [B, U]: each unit takes its tokens' highest value."""
        masked = values.masked_fill(~self.real, -1e4)
        return values.new_full(self.units.shape, -1e4).scatter_reduce(1, self.unit_of, masked, "amax")

    def unit_mean(self, values: Tensor) -> Tensor:
        """[B, U] to [B], over real units."""
        return (values * self.units).sum(1) / self.units.sum(1).clamp(min=1)


def collate(examples: Examples, rng: np.random.Generator | None = None) -> Batch:
    count = len(examples)
    real = np.arange(max(1, examples.lengths.max())) < examples.lengths[:, None]
    grid = np.zeros((*real.shape, FIELDS), np.float32)
    grid[real] = examples.tokens()

    opens_unit = real & (np.diff(grid[..., UNIT], prepend=UNKNOWN) != 0)
    unit_counts = opens_unit.sum(1)
    units = np.arange(max(1, unit_counts.max())) < unit_counts[:, None]
    marks = np.full(units.shape, UNKNOWN, np.float32)
    marks[units] = grid[..., MARK][opens_unit]
    shape = (*units.shape, 2)
    query_width = (examples.queries != UNKNOWN).sum(1).max() if count else 0
    return Batch(
        ids=torch.from_numpy(grid[..., ID].astype(np.int64)),
        real=torch.from_numpy(real),
        positions=torch.from_numpy(grid[..., POSITION].astype(np.int64)),
        times=torch.from_numpy(grid[..., RECENCY : COUNT + 1].copy()),
        unit_of=torch.from_numpy(np.maximum(opens_unit.cumsum(1) - 1, 0)),
        units=torch.from_numpy(units),
        marks=torch.from_numpy(marks),
        noise=torch.from_numpy(rng.random(shape, np.float32) if rng else np.full(shape, 0.5, np.float32)),
        labels=torch.from_numpy(examples.labels),
        targets=torch.from_numpy(examples.targets),
        weights=torch.from_numpy(examples.weights),
        context=torch.from_numpy(examples.context),
        query=torch.from_numpy(examples.queries[:, :query_width].copy()),
        token_counts=examples.lengths,
        unit_counts=unit_counts,
    )
