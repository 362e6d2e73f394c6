"""Where the networks run. Apple's MPS is untested here, so it is used only when asked for."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ehr_rationale.errors import InputError
from ehr_rationale.settings.training import NetworkSettings

VARIABLE = "EHR_RAT_DEVICE"
NARROW = 64


def chosen_device() -> torch.device:
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "cpu": lambda: True,
        "mps": torch.backends.mps.is_available,
    }
    name = os.environ.get(VARIABLE, "").strip().lower() or ("cuda" if torch.cuda.is_available() else "cpu")
    if name not in available or not available[name]():
        present = " or ".join(other for other, is_there in available.items() if is_there())
        raise InputError(f"{VARIABLE} is {name}, and this machine has no such device. Set it to {present}.")
    return torch.device(name)


@contextmanager
def threads_for(network: NetworkSettings) -> Iterator[None]:
    """A narrow network's matrices are too small to share, and a second thread would only spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if network.encoder is None and network.width <= NARROW else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """The caller's random numbers go on after this block as if it had not run."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def seed(number: int, device: torch.device) -> None:
    """Unlike `torch.manual_seed`, this leaves every other device alone."""
    torch.default_generator.manual_seed(number)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(number)


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """CUDA's quickest kernels add in any order, so the same seed would not give the same model."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # An operation with no such kernel should cost a warning, not the training. Told only to warn, though, the fused
    # attention kernels stay as they are, so the plain one is used.
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.use_deterministic_algorithms(False)
