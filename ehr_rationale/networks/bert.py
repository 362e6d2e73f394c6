"""BERT's encoder at the size that facts need.

Hugging Face's is the same network. This one exists because importing that library takes longer than scoring a
cohort, and because at this width its bookkeeping costs more than the arithmetic.
"""

from typing import NamedTuple

from torch import Tensor, nn

from ehr_rationale.settings.training import NetworkSettings

HEAD_WIDTH = 16
NORM_EPSILON = 1e-12
# Added to a mask before its logarithm: as good as removal, yet a dropped token still gets a gradient.
MASK_FLOOR = 1e-9


class Windows(NamedTuple):
    """What a transformer is given: N windows of L tokens."""

    vectors: Tensor  # [N, L, width]
    mask: Tensor  # [N, L] in [0, 1]
    positions: Tensor  # [N, L]
    segments: Tensor  # [N, L] 1 on a passage that follows a query
    is_soft: bool  # the mask may hold fractions, and needs a gradient

    @property
    def attention_bias(self) -> Tensor:
        return (self.mask + MASK_FLOOR).log()[:, None, None, :]


def _gelu(states: Tensor) -> Tensor:
    """Given its own GELU, PyTorch scores with a fused layer that reads a mask's fractions as true or false."""
    return nn.functional.gelu(states)


def bert_layer(width: int, heads: int, dropout: float, norm_first: bool = False) -> nn.TransformerEncoderLayer:
    layer = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, _gelu, NORM_EPSILON, True, norm_first)
    layer.dropout.p = 0  # BERT has none inside its feed-forward part
    return layer


class SmallBert(nn.Module):
    def __init__(self, settings: NetworkSettings, spread: float) -> None:
        super().__init__()
        self.width = settings.width
        self.position_count = settings.window + 1 if settings.keep_positions else 1
        self.positions = nn.Embedding(self.position_count, self.width)
        self.norm, self.dropout = nn.LayerNorm(self.width, NORM_EPSILON), nn.Dropout(settings.dropout)
        heads = self.width // HEAD_WIDTH
        self.layers = nn.ModuleList(bert_layer(self.width, heads, settings.dropout) for _ in range(settings.layers))
        nn.init.normal_(self.positions.weight, std=0.02)
        for name, weights in self.layers.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(weights)
            elif weights.dim() > 1:
                nn.init.normal_(weights, std=spread)

    def forward(self, windows: Windows) -> Tensor:
        """[N, L, width]"""
        places = self.positions(windows.positions) if self.position_count > 1 else self.positions.weight
        states: Tensor = self.dropout(self.norm(windows.vectors + places))
        bias = windows.attention_bias.flatten(1)
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=bias)
        return states
