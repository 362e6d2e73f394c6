"""The processes that `torchrun` or `accelerate launch` starts, and what they tell each other.

This speaks to `torch.distributed` directly, because Accelerate's state is global and may be the caller's.
"""

import atexit
import datetime as dt
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ehr_rationale.errors import EhrRatError
from ehr_rationale.launcher import process_count
from ehr_rationale.networks.devices import chosen_device

T = TypeVar("T")
# The others wait while the main process prepares a large cohort.
PATIENCE = dt.timedelta(hours=6)


class Outcome(NamedTuple):
    """How some work ended, in a form that can be sent to another process."""

    result: Any = None
    error: EhrRatError | None = None

    @classmethod
    def of(cls, work: Callable[[], Any]) -> "Outcome":
        try:
            return cls(work())
        except EhrRatError as error:
            return cls(error=error)

    def unwrapped(self) -> Any:
        if self.error:
            raise self.error
        return self.result


def _leave_group() -> None:
    """A thread of the group that outlives Python aborts the process, which would report finished work as failed."""
    if dist.is_initialized():
        dist.destroy_process_group()


@dataclass(frozen=True)
class Team:
    """One process's place among those that share some work."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def alone(cls) -> "Team":
        return cls(chosen_device())

    @classmethod
    def launched(cls) -> "Team":
        """Every process that the launcher started. A group that the caller has already made is used as it is."""
        if process_count() == 1:
            return cls.alone()
        device = chosen_device()
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
            atexit.register(_leave_group)
        return cls(device, dist.get_rank(), dist.get_world_size())

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This process's part of a list."""
        return slice(self.rank, None, self.size)

    def broadcast(self, message: Any = None) -> Any:
        """The main process's message."""
        messages = [message]
        if self.size > 1:
            dist.broadcast_object_list(messages)
        return message if self.is_main else messages[0]

    def gathered(self, own: T) -> list[T]:
        """Every process's value, in the order of the processes."""
        values = [own] * self.size
        if self.size > 1:
            dist.all_gather_object(values, own)
        return values

    def total(self, own: Tensor) -> float:
        if self.size > 1:
            dist.all_reduce(own)
        return float(own)

    def on_main(self, work: Callable[[], T]) -> T:
        """Do the work on the main process only. Every process gets its result, or its error."""
        result: T = self.broadcast(Outcome.of(work) if self.is_main else None).unwrapped()
        return result
