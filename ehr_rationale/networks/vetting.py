"""Trying an encoder's masks before trusting them. Families differ, and a mask that fails does so silently."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ehr_rationale.errors import InputError
from ehr_rationale.networks.bert import Windows

if TYPE_CHECKING:
    from ehr_rationale.networks.pretrained import PretrainedEncoder

PROBE_TOKENS = 80  # beyond the reach of ModernBERT's sliding window
SPECIAL_IDS = 5  # where padding usually is, which some families give no position
TOLERANCE = 1e-3  # as a share of the states' size


def _differ(one: Tensor, other: Tensor) -> bool:
    return not (one - other).norm() <= TOLERANCE * other.norm()


@torch.no_grad()
def _fault(encoder: "PretrainedEncoder", is_soft: bool) -> str | None:
    length, words = min(PROBE_TOKENS, encoder.position_count), encoder.model.config.vocab_size
    ids, others = torch.randint(SPECIAL_IDS, words, (2, 1, length), generator=torch.Generator().manual_seed(0))
    positions = torch.arange(length)[None]
    shown = positions % 3 == 0

    def read(pieces: Tensor, mask: Tensor) -> Tensor:
        windows = Windows(encoder.word_vectors(pieces), mask.float(), positions, torch.zeros_like(pieces), is_soft)
        return encoder.forward(windows)

    if _differ(read(ids, torch.ones_like(shown)), encoder.model(input_ids=ids).last_hidden_state):
        return "with nothing hidden it does not match its own forward pass"
    if _differ(read(ids.where(shown, others), shown)[shown], read(ids, shown)[shown]):
        return "hidden words change its output"
    return None


def vet(encoder: "PretrainedEncoder", name: str, *, needs_soft_masks: bool) -> None:
    """The encoder is as just loaded, with dropout off."""
    for is_soft in (False, True) if needs_soft_masks else (False,):
        try:
            fault = _fault(encoder, is_soft)
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError, AssertionError) as error:
            fault = f"it fails with {type(error).__name__}"
        if fault is None:
            continue
        limit = "cannot take the soft masks that this method trains with" if is_soft else "is not supported"
        instead = "--method expred or full, or " if is_soft else ""
        raise InputError(
            f"The encoder '{name}' is of the {encoder.model.config.model_type} family, which {limit}: {fault}. "
            f"Choose {instead}one of the families in docs/text.md."
        )
