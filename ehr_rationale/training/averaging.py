"""Weights averaged over an epoch's steps. They generalise better than the last step's, and validate more steadily."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class RunningAverage:
    def __init__(self, networks: nn.Module) -> None:
        self._live = [parameter.data for parameter in networks.parameters() if parameter.requires_grad]
        self._average = [weight.clone() for weight in self._live]
        self._steps = 0

    def update(self, span: float) -> None:
        """A plain mean for the first `span` steps, and a moving one after them."""
        self._steps += 1
        torch._foreach_lerp_(self._average, self._live, 1 / max(1, min(self._steps, span)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        own = [weight.clone() for weight in self._live]
        torch._foreach_copy_(self._live, self._average)
        try:
            yield
        finally:
            torch._foreach_copy_(self._live, own)
