"""The one caller of the transformer. Input longer than a window is read window by window."""

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, BertConfig, PreTrainedConfig

from ehr_rationale.errors import InputError
from ehr_rationale.model.networks.batch import Batch
from ehr_rationale.model.networks.embeddings import CodeEmbedding, WordEmbedding
from ehr_rationale.model.networks.screen import Screen
from ehr_rationale.settings.training import Training
from ehr_rationale.tokens.examples import UNKNOWN, TokenSpace

HEAD_WIDTH = 16
# With BERT's usual 0.02, so narrow a network stays linear and never learns that a code counts only when recent.
SCREENED_SPREAD = 0.15
# Added to a mask before its logarithm: as good as removal, yet a dropped token still gets a gradient.
MASK_FLOOR = 1e-9


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a method's networks."""

    settings: Training
    space: TokenSpace
    config: PreTrainedConfig
    pretrained: str | None = None  # where starting weights come from; None when a saved run will supply them

    @classmethod
    def new(cls, settings: Training, space: TokenSpace) -> "Blueprint":
        if settings.encoder is None:
            config: PreTrainedConfig = BertConfig(
                hidden_size=settings.width,
                num_hidden_layers=settings.layers,
                num_attention_heads=settings.width // HEAD_WIDTH,
                intermediate_size=2 * settings.width,
                max_position_embeddings=settings.window + 1 if settings.keep_positions else 1,
                vocab_size=1,
                initializer_range=SCREENED_SPREAD if settings.screen else BertConfig().initializer_range,
            )
        else:
            config = _fetch(AutoConfig, settings.encoder)
        for name, value in config.to_dict().items():
            if "dropout" in name and isinstance(value, float):
                setattr(config, name, settings.dropout)
        return cls(settings, space, config, settings.encoder)


def _fetch(kind: Any, name: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The encoder '{name}' cannot be had: {str(error).splitlines()[0]} "
            "Give --encoder a Hugging Face name that this machine can reach, or a folder that holds the model."
        ) from error


def _transformer(blueprint: Blueprint) -> Any:
    if blueprint.pretrained:
        model = _fetch(AutoModel, blueprint.pretrained, config=blueprint.config, dtype=torch.float32)
    else:
        # On the few tokens of a rationale, plain attention is faster than the fused kernels.
        attention = {} if blueprint.settings.encoder else {"attn_implementation": "eager"}
        model = AutoModel.from_config(blueprint.config, dtype=torch.float32, **attention)
        if blueprint.settings.screen and not blueprint.settings.encoder:
            nn.init.zeros_(model.embeddings.position_embeddings.weight)
    if hasattr(model, "pooler"):
        model.pooler = None
    return model


class Encoding(NamedTuple):
    tokens: Tensor  # [B, T, width]
    pooled: Tensor  # [B, width] the mean over the prefix and the kept tokens


class Encoder(nn.Module):
    def __init__(self, blueprint: Blueprint, screen: Screen) -> None:
        super().__init__()
        self.space, self.width = blueprint.space, int(blueprint.config.hidden_size)
        self.transformer = _transformer(blueprint)
        self.embedding: CodeEmbedding | WordEmbedding
        if blueprint.space.lineage is None:
            self.embedding = WordEmbedding(self.transformer.get_input_embeddings())
        else:
            self.embedding = CodeEmbedding(screen, self.width)
            self.transformer.set_input_embeddings(nn.Embedding(1, self.width).requires_grad_(False))
        # RoBERTa and its kin start counting positions after the padding index.
        padding = getattr(getattr(self.transformer, "embeddings", None), "padding_idx", None)
        self._first_position = 0 if padding is None else padding + 1
        self._positions = blueprint.config.max_position_embeddings - self._first_position
        self._keeps_positions = blueprint.settings.keep_positions
        self._ordered = self._keeps_positions or blueprint.space.lineage is None
        self._window = blueprint.settings.window
        self._accepted = set(inspect.signature(self.transformer.forward).parameters)

    def forward(self, batch: Batch, keep: Tensor | None = None) -> Encoding:
        """`keep` [B, U] in [0, 1] is the attention mask. Without it every real token is read."""
        weights = batch.real.float() if keep is None else batch.per_token(keep.float())  # [B, T]
        prefix_ids, prefix_real = self._prefix(batch)
        (count, length), lead = weights.shape, prefix_ids.shape[1]
        size = min(length, self._window)
        windows = -(-length // size)

        def laid_out(prefix: Tensor, body: Tensor) -> Tensor:
            """[B * windows, lead + size, ...]: every window starts with the same prefix."""
            padded = nn.functional.pad(body, (0, 0) * (body.dim() - 2) + (0, windows * size - length))
            return torch.cat([prefix.repeat_interleave(windows, 0), padded.reshape(-1, size, *body.shape[2:])], 1)

        mask = laid_out(prefix_real.float(), weights)
        inputs = {
            "inputs_embeds": laid_out(self.embedding.prefix(prefix_ids, batch), self.embedding(batch)),
            "attention_mask": self._attention(mask, soft=keep is not None),
            "position_ids": laid_out(*self._position_ids(batch, prefix_real)) + self._first_position,
        }
        if getattr(self.transformer.config, "type_vocab_size", 0) > 1:
            has_query = (batch.query != UNKNOWN).any(1, keepdim=True).long()
            inputs["token_type_ids"] = laid_out(torch.zeros_like(prefix_ids), has_query.expand(-1, length))
        states = self.transformer(**{k: v for k, v in inputs.items() if k in self._accepted}).last_hidden_state
        states = states.unflatten(0, (count, windows))
        tokens = states[:, :, lead:].flatten(1, 2)[:, :length]
        total = (states[:, 0, :lead] * prefix_real[..., None]).sum(1) + (tokens * weights[..., None]).sum(1)
        return Encoding(tokens, total / (prefix_real.sum(1) + weights.sum(1))[:, None])

    def _prefix(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The start token and the query, which no mask touches."""
        ids = nn.functional.pad(batch.query, (1, 0), value=self.space.start)
        return ids.clamp(min=0), ids != UNKNOWN

    def _position_ids(self, batch: Batch, prefix_real: Tensor) -> tuple[Tensor, Tensor]:
        if not self._ordered:
            # A set of dated codes: a position would tell the predictor how much history is hidden.
            return torch.zeros_like(prefix_real, dtype=torch.long), torch.zeros_like(batch.ids)
        places = batch.positions if self._keeps_positions else torch.ones_like(batch.ids).cumsum(1) - 1
        body = places % self._window + prefix_real.sum(1, keepdim=True)
        return prefix_real.cumsum(1) - 1, body.clamp(max=self._positions - 1)

    def _attention(self, mask: Tensor, soft: bool) -> Tensor:
        """A 2D float mask would be cast to bool and lose its gradient, so soft masks are additive and 4D."""
        if soft or self.transformer.config.model_type == "bert":
            return (mask + MASK_FLOOR).log()[:, None, None, :]
        return mask.long()
