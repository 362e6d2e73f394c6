"""Quicker arithmetic for scoring with a wide encoder on a CPU, in the same precision."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# The operator that `torch.compile` uses, which itself would need a C++ compiler. Builds without oneDNN lack it.
_ONEDNN_LINEAR: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _ONEDNN_LINEAR(inputs, weight, bias, "none", [], "")  # type: ignore[no-any-return]


class _OneDnnLinear(TorchFunctionMode):
    """PyTorch gives linear layers to MKL, which on an AMD processor can run at half the speed of oneDNN."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        chosen = _linear if func is nn.functional.linear else func
        return chosen(*args, **kwargs or {})


def quick_scoring(inputs: Tensor) -> AbstractContextManager[Any]:
    """Changes nothing in training, in half precision, or on another device."""
    is_plain_scoring = inputs.is_cpu and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    return _OneDnnLinear() if is_plain_scoring and _ONEDNN_LINEAR else nullcontext()
