"""Sharing work among the processes that `accelerate launch` or `torchrun` starts. Alone, a process does it all."""

import atexit
import datetime as dt
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch.distributed as dist
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list, gather_object

from ehr_rationale.errors import EhrRatError
from ehr_rationale.networks.devices import chosen_device, process_count
from ehr_rationale.settings.training import Training

T = TypeVar("T")
Job = TypeVar("Job")
# The others wait while the main process prepares a large cohort.
PATIENCE = dt.timedelta(hours=6)


def _leave_group() -> None:
    """A thread of the group that outlives Python aborts the process, which would report finished work as failed."""
    if dist.is_initialized():
        dist.destroy_process_group()


def new_accelerator(settings: Training | None = None) -> Accelerator:
    """Accelerate keeps one precision for the life of a process, so each training step sets its own instead."""
    device = chosen_device()
    if process_count() == 1:
        return Accelerator(mixed_precision="no", cpu=device.type == "cpu")
    atexit.register(_leave_group)
    has_gpu = device.type == "cuda"
    # Some pretrained encoders hold weights that no loss reaches.
    has_unused = bool(settings and settings.network.encoder)
    ddp = DistributedDataParallelKwargs(find_unused_parameters=has_unused, broadcast_buffers=False)
    group = InitProcessGroupKwargs(backend="nccl" if has_gpu else "gloo", timeout=PATIENCE)
    return Accelerator(mixed_precision="no", cpu=not has_gpu, kwargs_handlers=[ddp, group])


def on_main(accelerator: Accelerator, work: Callable[[], T]) -> T:
    """Do the work on the main process only. Every process gets its result, or its error."""
    if accelerator.num_processes == 1:
        return work()
    outcome: list[Any] = [None, None]
    if accelerator.is_main_process:
        try:
            outcome[0] = work()
        except EhrRatError as error:
            outcome[1] = error
    result, failure = broadcast_object_list(outcome)
    if failure:
        raise failure
    return result  # type: ignore[no-any-return]


def gathered(accelerator: Accelerator, share: T) -> list[T]:
    """Every process's share, in the order of the processes."""
    return [share] if accelerator.num_processes == 1 else list(gather_object([share]))


@dataclass(frozen=True)
class Workers(Generic[Job, T]):
    """The main process hands out jobs, while the others `serve` until it is done."""

    accelerator: Accelerator
    work: Callable[[Job], T]

    def serve(self) -> None:
        while self._round(None) is not None:
            pass

    @contextmanager
    def mapping(self) -> Iterator[Callable[[list[Job]], list[T]]]:
        """Yields a function that does up to one job on each process, and gives their results in order."""
        try:
            yield lambda jobs: self._round(jobs) or []
        finally:
            self._round(None)

    def _round(self, jobs: list[Job] | None) -> list[T] | None:
        shared, index = on_main(self.accelerator, lambda: jobs), self.accelerator.process_index
        if shared is None:
            return None
        own = [self.work(job) for job in shared[index : index + 1]]
        return [result for results in gathered(self.accelerator, own) for result in results]
