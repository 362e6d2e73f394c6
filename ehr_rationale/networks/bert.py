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


class Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query_key_value, self.attended = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.attention_norm, self.output_norm = nn.LayerNorm(width, NORM_EPSILON), nn.LayerNorm(width, NORM_EPSILON)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        by_head = self.query_key_value(states).unflatten(-1, (3, -1, HEAD_WIDTH))
        query, key, value = by_head.permute(2, 0, 3, 1, 4)
        dropout = self.dropout.p if self.training else 0.0
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, bias, dropout).transpose(1, 2).flatten(2)
        states = self.attention_norm(states + self.dropout(self.attended(mixed)))
        hidden = nn.functional.gelu(self.widen(states))
        return self.output_norm(states + self.dropout(self.narrow(hidden)))  # type: ignore[no-any-return]


class SmallBert(nn.Module):
    def __init__(self, settings: NetworkSettings, spread: float) -> None:
        super().__init__()
        self.width = settings.width
        self.position_count = settings.window + 1 if settings.keep_positions else 1
        self.positions = nn.Embedding(self.position_count, self.width)
        self.norm, self.dropout = nn.LayerNorm(self.width, NORM_EPSILON), nn.Dropout(settings.dropout)
        self.layers = nn.ModuleList(Layer(self.width, settings.dropout) for _ in range(settings.layers))
        nn.init.normal_(self.positions.weight, std=0.02)
        for linear in (module for module in self.modules() if isinstance(module, nn.Linear)):
            nn.init.normal_(linear.weight, std=spread)
            nn.init.zeros_(linear.bias)

    def forward(self, windows: Windows) -> Tensor:
        """[N, L, width]"""
        places = self.positions(windows.positions) if self.position_count > 1 else self.positions.weight
        states: Tensor = self.dropout(self.norm(windows.vectors + places))
        bias = windows.attention_bias
        for layer in self.layers:
            states = layer(states, bias)
        return states
