"""The processes that work together under `accelerate launch` or `torchrun`. Alone, a process is a team of one."""

import datetime as dt
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast_object_list, gather_object

from ehr_rationale.errors import EhrRatError
from ehr_rationale.settings.training import Training

T = TypeVar("T")
# The others wait while the main process prepares a large cohort.
PATIENCE = dt.timedelta(hours=6)


def _precision(settings: Training) -> str:
    """bfloat16 pays only where the hardware has it, and on a CPU only at a pretrained encoder's width."""
    if settings.precision != "auto":
        return settings.precision
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "no"
    return "bf16" if settings.encoder and torch.cpu.get_capabilities().get("avx512_bf16") else "no"


def new_accelerator(settings: Training | None = None) -> Accelerator:
    """Mixed precision is for training only."""
    has_gpu, precision = torch.cuda.is_available(), _precision(settings) if settings else "no"
    # Accelerate keeps one precision for the life of a process, and a program may train more than once.
    AcceleratorState._reset_state()
    # Some pretrained encoders hold weights that no loss reaches.
    ddp = DistributedDataParallelKwargs(
        find_unused_parameters=bool(settings and settings.encoder), broadcast_buffers=False
    )
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return Accelerator(mixed_precision=precision)
    group = InitProcessGroupKwargs(backend="nccl" if has_gpu else "gloo", timeout=PATIENCE)
    return Accelerator(mixed_precision=precision, cpu=not has_gpu, kwargs_handlers=[ddp, group])


def lead(accelerator: Accelerator, work: Callable[[], T]) -> T:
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
