"""A Hugging Face encoder, behind the same interface as the small BERT."""

import inspect
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from transformers import AutoModel
from transformers.initialization import no_init_weights

from ehr_rationale.errors import InputError
from ehr_rationale.networks.bert import Windows
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.soft_masks import soft_mask
from ehr_rationale.networks.vetting import vet
from ehr_rationale.settings.training import Training
from ehr_rationale.text.hub import fetch


def _uses_soft_masks(settings: Training) -> bool:
    return settings.recipe in ("vib", "equation3", "bounded") or settings.expred.variant == "soft"


class PretrainedEncoder(nn.Module):
    is_pretrained = True  # which gives its weights their own learning rate

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        config, source, settings = blueprint.config, blueprint.pretrained, blueprint.settings
        if source:
            self.model = fetch(AutoModel, source, config=config, dtype=torch.float32)
        else:
            with no_init_weights():
                self.model = AutoModel.from_config(config, dtype=torch.float32)
        if hasattr(self.model, "pooler"):
            self.model.pooler = None
        # ELECTRA and ALBERT take narrower vectors than they give.
        self.width, self.vector_width = int(config.hidden_size), int(self.model.get_input_embeddings().embedding_dim)
        # RoBERTa and its kin start counting positions after the padding index.
        padding = getattr(getattr(self.model, "embeddings", None), "padding_idx", None)
        self._first_position = 0 if padding is None else padding + 1
        self.position_count = config.max_position_embeddings - self._first_position
        self._accepted = set(inspect.signature(self.model.forward).parameters)
        if source:
            vet(self, source, needs_soft_masks=_uses_soft_masks(settings))
        if blueprint.vector_rows is not None:
            self._drop_words()
        elif settings.text.tuned_layers:
            self._tune_only(settings.text.tuned_layers)

    def _drop_words(self) -> None:
        """Facts bring their own vectors. Longformer alone still looks one up, to pad with."""
        config = self.model.config
        rows = config.pad_token_id + 1 if config.model_type == "longformer" else 1
        self.model.set_input_embeddings(nn.Embedding(rows, self.vector_width).requires_grad_(False))

    def _tune_only(self, count: int) -> None:
        config = self.model.config
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        layers = next((found for found in lists if len(found) == config.num_hidden_layers), None)
        if layers is None:
            raise InputError(f"The {config.model_type} family shares its layers. Leave out --tuned-layers.")
        self.model.requires_grad_(False)
        layers[-count:].requires_grad_(True)

    def word_vectors(self, ids: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(ids)  # type: ignore[no-any-return]

    def forward(self, windows: Windows) -> Tensor:
        """[N, L, width]"""
        inputs = {"inputs_embeds": windows.vectors, "position_ids": windows.positions + self._first_position}
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = windows.segments
        accepted = {name: value for name, value in inputs.items() if name in self._accepted}
        masking = soft_mask(self.model, windows) if windows.is_soft else nullcontext(windows.mask.long())
        with masking as mask:
            return self.model(**accepted, attention_mask=mask).last_hidden_state  # type: ignore[no-any-return]
