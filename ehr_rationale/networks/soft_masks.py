"""Making each family of encoders scale its attention to a token by that token's weight.

Every family casts a 2D mask to bool, which loses both the fractions and their gradient.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ehr_rationale.networks.bert import MASK_FLOOR, Windows


def _by_layer_type(windows: Windows, reach: int) -> dict[str, Tensor]:
    """ModernBERT would use one 4D mask in every layer, and so lose its sliding window."""
    places = torch.arange(windows.mask.shape[1], device=windows.mask.device)
    is_far = (places[:, None] - places).abs() > reach
    bias = windows.attention_bias
    return {"full_attention": bias, "sliding_attention": torch.where(is_far, torch.finfo(bias.dtype).min, bias)}


@contextmanager
def _reweighted(model: nn.Module, mask: Tensor) -> Iterator[None]:
    """DeBERTa casts even a 4D mask to bool, so the weights go on after its softmax, which comes to the same."""
    weights = (mask + MASK_FLOOR)[:, None, None, :]

    def reweigh(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        weighted = inputs[0] * weights
        return (weighted / weighted.sum(-1, keepdim=True)).to(inputs[0].dtype)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name.endswith("attention.self.dropout"):
                hooks.enter_context(module.register_forward_pre_hook(reweigh))
        yield


@contextmanager
def soft_mask(model: Any, windows: Windows) -> Iterator[Tensor | dict[str, Tensor]]:
    """The `attention_mask` to call the model with, inside this block."""
    if model.config.model_type in ("deberta", "deberta-v2"):
        with _reweighted(model, windows.mask):
            yield torch.ones_like(windows.mask)
    elif model.config.model_type == "modernbert":
        yield _by_layer_type(windows, model.config.sliding_window)
    else:
        yield windows.attention_bias
