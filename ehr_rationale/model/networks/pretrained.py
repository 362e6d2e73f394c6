"""A Hugging Face encoder, behind the same interface as the small BERT."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from ehr_rationale.errors import InputError
from ehr_rationale.model.networks.bert import Windows


def _fetch(kind: Any, name: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The encoder '{name}' cannot be had: {str(error).splitlines()[0]} "
            "Give --encoder a Hugging Face name that this machine can reach, or a folder that holds the model."
        ) from error


def pretrained_config(name: str, dropout: float) -> Any:
    config = _fetch(AutoConfig, name)
    for setting, value in config.to_dict().items():
        if "dropout" in setting and isinstance(value, float):
            setattr(config, setting, dropout)
    return config


def saved_config(settings: dict[str, Any]) -> Any:
    return AutoConfig.for_model(**settings)


class PretrainedEncoder(nn.Module):
    def __init__(self, config: Any, source: str | None, reads_words: bool) -> None:
        super().__init__()
        if source:
            self.model = _fetch(AutoModel, source, config=config, dtype=torch.float32)
        else:
            self.model = AutoModel.from_config(config, dtype=torch.float32)
        if hasattr(self.model, "pooler"):
            self.model.pooler = None
        self.width = int(config.hidden_size)
        if not reads_words:
            self.model.set_input_embeddings(nn.Embedding(1, self.width).requires_grad_(False))
        # RoBERTa and its kin start counting positions after the padding index.
        padding = getattr(getattr(self.model, "embeddings", None), "padding_idx", None)
        self._first_position = 0 if padding is None else padding + 1
        self.position_count = config.max_position_embeddings - self._first_position
        self._accepted = set(inspect.signature(self.model.forward).parameters)

    def word_vectors(self, ids: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(ids)  # type: ignore[no-any-return]

    def forward(self, windows: Windows) -> Tensor:
        """[N, L, width]"""
        # A 2D float mask would be cast to bool and lose its gradient, so soft masks are additive and 4D.
        is_additive = windows.is_soft or self.model.config.model_type == "bert"
        inputs = {
            "inputs_embeds": windows.vectors,
            "attention_mask": windows.attention_bias if is_additive else windows.mask.long(),
            "position_ids": windows.positions + self._first_position,
        }
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = windows.segments
        accepted = {name: value for name, value in inputs.items() if name in self._accepted}
        return self.model(**accepted).last_hidden_state  # type: ignore[no-any-return]
