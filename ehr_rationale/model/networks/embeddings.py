"""What a token looks like to the encoder. This is the one network that knows codes from words."""

import torch
from torch import Tensor, nn

from ehr_rationale.model.networks.batch import Batch
from ehr_rationale.model.networks.screen import Screen
from ehr_rationale.tokens.examples import CONTEXT, UNKNOWN

DAY_STEPS = (7, 14, 30, 60, 90, 135, 180, 270, 365, 545, 730, 1095, 1825)
STEP_SHARPNESS = 10.0
TIME_FEATURES = 2 * len(DAY_STEPS) + 3
CODE_SPREAD, TIME_SPREAD = 0.2, 0.05


def risk_direction(width: int) -> Tensor:
    """Where embeddings hold the screen's score at the start. It sums to zero, so layer norm lets it through."""
    return torch.tensor([-1.0, 1.0]).repeat(width // 2)


class CodeEmbedding(nn.Module):
    """A code is the sum of itself and its ancestors, plus when and how often it was seen.

    Behind a screen, only the nodes it found signal in have a vector, so rare codes cannot be memorised.
    """

    log_steps: Tensor

    def __init__(self, screen: Screen, width: int) -> None:
        super().__init__()
        # The screen is shared and saved once by the method, so it is not a submodule here.
        self._screen = (screen,)
        self.codes = nn.Embedding(len(screen.lineage), width)
        self.time = nn.Linear(TIME_FEATURES, width, bias=False)
        self.context = nn.Linear(CONTEXT, width, bias=False)
        for layer in (self.codes, self.time, self.context):
            nn.init.normal_(layer.weight, std=0.02)
        self.register_buffer("log_steps", torch.tensor(DAY_STEPS).log(), persistent=False)

    @torch.no_grad()
    def start_from_screen(self) -> None:
        """A node that the screen gave no weight starts at zero, so its code starts as its parent does."""
        screen, codes = self._screen[0], self.codes.weight
        scores = screen.effects[:, None] * risk_direction(codes.shape[1]).to(codes)
        codes.normal_().add_(scores).mul_(CODE_SPREAD * ((screen.effects != 0) | screen.marked)[:, None])
        for layer in (self.time, self.context):
            layer.weight.normal_(std=TIME_SPREAD)

    def _within(self, days: Tensor, known: Tensor) -> Tensor:
        """Soft answers to 'within the last week, fortnight, month, ...?', centred on zero."""
        distance = self.log_steps - days.clamp(min=1).log()[..., None]
        return (torch.sigmoid(STEP_SHARPNESS * distance) - 0.5) * known[..., None]

    def forward(self, batch: Batch) -> Tensor:
        screen = self._screen[0]
        nodes = screen.lineage[batch.ids]  # [B, T, depth]
        flat = nodes.flatten(0, 1)
        codes = nn.functional.embedding_bag(flat, self.codes.weight, mode="sum", per_sample_weights=screen.live[flat])
        recency, span, count = batch.times.unbind(-1)
        dated = recency != UNKNOWN
        scalars = [span.clamp(min=0).log1p() / 6, count.clamp(min=1).log(), (count > 1).float()]
        time = [self._within(recency, dated), self._within(recency + span, dated), torch.stack(scalars, -1)]
        return codes.unflatten(0, nodes.shape[:2]) + self.time(torch.cat(time, -1))  # type: ignore[no-any-return]

    def prefix(self, ids: Tensor, batch: Batch) -> Tensor:
        """The start token carries age and sex."""
        return self.codes(ids) + self.context(batch.context)[:, None]  # type: ignore[no-any-return]


class WordEmbedding(nn.Module):
    """A pretrained encoder's own word pieces."""

    def __init__(self, pieces: nn.Module) -> None:
        super().__init__()
        self._pieces = (pieces,)  # owned by the transformer

    def forward(self, batch: Batch) -> Tensor:
        return self.prefix(batch.ids, batch)

    def prefix(self, ids: Tensor, batch: Batch) -> Tensor:
        return self._pieces[0](ids)  # type: ignore[no-any-return]
