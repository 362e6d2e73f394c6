"""What a fact looks like to an encoder."""

import torch
from torch import Tensor, nn

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch
from ehr_rationale.tokens.examples import CONTEXT, READINGS, SCORE, TIMING, UNKNOWN, TokenSpace

# Saved runs were trained with these.
DAY_STEPS = (7, 14, 30, 60, 90, 135, 180, 270, 365, 545, 730, 1095, 1825)
STEP_SHARPNESS = 10.0
TIME_FEATURES = 2 * len(DAY_STEPS) + 3
SPREAD, SCREENED_CODE_SPREAD, SCREENED_TIME_SPREAD = 0.02, 0.2, 0.05


class FactEmbedding(nn.Module):
    """A fact is the sum of itself and its ancestors, turned by its values, plus when and how often it was seen."""

    rows: Tensor
    log_steps: Tensor

    def __init__(self, rows: Array, space: TokenSpace, width: int, is_screened: bool) -> None:
        super().__init__()
        self.codes = nn.Embedding(max(rows.max(), space.start, space.wildcard) + 1, width)
        self.time = nn.Linear(TIME_FEATURES, width, bias=False)
        self.context = nn.Linear(CONTEXT, width, bias=False)
        self.score = nn.Linear(1, width, bias=False) if is_screened else None
        self.readings = nn.Linear(len(READINGS), width, bias=False) if space.has_readings else None
        for layer in (self.codes, self.score):
            if layer is not None:
                nn.init.normal_(layer.weight, std=SCREENED_CODE_SPREAD if is_screened else SPREAD)
        for layer in (self.time, self.context):
            nn.init.normal_(layer.weight, std=SCREENED_TIME_SPREAD if is_screened else SPREAD)
        self.register_buffer("rows", torch.from_numpy(rows.copy()), persistent=False)
        self.register_buffer("log_steps", torch.tensor(DAY_STEPS).log(), persistent=False)

    def _within(self, days: Tensor, known: Tensor) -> Tensor:
        """Soft answers to 'within the last week, fortnight, month, ...?', centred on zero."""
        distance = self.log_steps - days.clamp(min=1).log()[..., None]
        return (torch.sigmoid(STEP_SHARPNESS * distance) - 0.5) * known[..., None]

    def _timing(self, batch: Batch) -> Tensor:
        recency, span, count = (batch.features[name] for name in TIMING)
        dated = recency != UNKNOWN
        scalars = torch.stack([span.clamp(min=0).log1p() / 6, count.clamp(min=1).log(), (count > 1).float()], -1)
        return torch.cat([self._within(recency, dated), self._within(recency + span, dated), scalars], -1)

    def forward(self, batch: Batch) -> Tensor:
        """[B, T, width]"""
        rows = self.rows[batch.ids.flatten()]
        summed = nn.functional.embedding_bag(rows, self.codes.weight, mode="sum", padding_idx=0)
        vectors: Tensor = summed.unflatten(0, batch.ids.shape)
        if self.readings is not None:
            vectors = vectors * (1 + self.readings(torch.stack([batch.features[name] for name in READINGS], -1)))
        if self.score is not None:
            vectors = vectors + self.score(batch.features[SCORE][..., None])
        return vectors + self.time(self._timing(batch))  # type: ignore[no-any-return]

    def prefix(self, ids: Tensor, batch: Batch) -> Tensor:
        """The start token carries age and sex."""
        return self.codes(ids) + self.context(batch.context)[:, None]  # type: ignore[no-any-return]
