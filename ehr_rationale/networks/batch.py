"""Examples as padded tensors."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import ID, MARK, POSITION, UNIT, UNKNOWN, Examples


@dataclass(frozen=True)
class Batch:
    """B examples of up to T tokens in up to U units. Counts stay on the host, so shapes need no device read."""

    ids: Tensor  # [B, T]
    real: Tensor  # [B, T] false on padding
    positions: Tensor  # [B, T] in the whole example
    features: dict[str, Tensor]  # [B, T] each
    unit_of: Tensor  # [B, T] index into U
    units: Tensor  # [B, U] false on padding
    marks: Tensor  # [B, U] or UNKNOWN
    noise: Tensor  # [B, U, 2] uniform, drawn with the batch so that it does not depend on the process
    labels: Tensor  # [B]
    weights: Tensor  # [B]
    offsets: Tensor  # [B]
    context: Tensor  # [B, CONTEXT]
    query: Tensor  # [B, Q] padded with UNKNOWN
    token_counts: Array  # [B]
    unit_counts: Array  # [B]

    def __len__(self) -> int:
        return len(self.token_counts)

    def _with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        tensors: dict[str, Any] = {name: change(value) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, features={name: change(value) for name, value in self.features.items()}, **tensors)

    def to(self, device: torch.device) -> "Batch":
        return self if device == self.ids.device else self._with_tensors(lambda tensor: _moved(tensor, device))

    def take(self, rows: Array) -> "Batch":
        index = self.tensor(rows)
        taken = self._with_tensors(lambda tensor: tensor[index])
        return replace(taken, token_counts=self.token_counts[rows], unit_counts=self.unit_counts[rows])

    def tensor(self, values: Array) -> Tensor:
        return _moved(torch.from_numpy(values), self.ids.device)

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


def _moved(tensor: Tensor, device: torch.device) -> Tensor:
    """Only CUDA keeps a temporary tensor alive until a copy that does not block is done."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def collate(examples: Examples, rng: np.random.Generator | None = None) -> Batch:
    real = np.arange(max(1, examples.lengths.max())) < examples.lengths[:, None]

    def padded(name: str, kind: type) -> Array:
        grid: Array = np.zeros(real.shape, kind)
        grid[real] = examples.column(name)
        return grid

    opens_unit = real & (np.diff(padded(UNIT, np.int32), prepend=UNKNOWN) != 0)
    unit_counts = opens_unit.sum(1)
    units = np.arange(max(1, unit_counts.max())) < unit_counts[:, None]
    marks = np.full(units.shape, UNKNOWN, np.float32)
    marks[units] = padded(MARK, np.float32)[opens_unit]
    shape = (*units.shape, 2)
    query_width = (examples.queries != UNKNOWN).sum(1).max()
    return Batch(
        ids=torch.from_numpy(padded(ID, np.int64)),
        real=torch.from_numpy(real),
        positions=torch.from_numpy(padded(POSITION, np.int64)),
        features={name: torch.from_numpy(padded(name, np.float32)) for name in examples.features},
        unit_of=torch.from_numpy(np.maximum(opens_unit.cumsum(1) - 1, 0)),
        units=torch.from_numpy(units),
        marks=torch.from_numpy(marks),
        noise=torch.from_numpy(rng.random(shape, np.float32) if rng else np.full(shape, 0.5, np.float32)),
        labels=torch.from_numpy(examples.labels),
        weights=torch.from_numpy(examples.weights),
        offsets=torch.from_numpy(examples.offsets),
        context=torch.from_numpy(examples.context),
        query=torch.from_numpy(examples.queries[:, :query_width].copy()),
        token_counts=examples.lengths,
        unit_counts=unit_counts,
    )
