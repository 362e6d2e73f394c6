"""The default model's encoder. It reads facts' dated events in order, and corrects each fact's share of the log odds.

Events attend to each other by the signed gap between them. Each fact then gathers its own events, and the facts attend
to each other. Its examples are those of `tokens.sequences`.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ehr_rationale.arrays import Array
from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.bert import Windows, bert_layer
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.encoder import pretrained_encoder
from ehr_rationale.networks.methods.base import Method, Stage, task_loss
from ehr_rationale.tokens.examples import CONTEXT, COUNT, SCORE, Examples, Splits
from ehr_rationale.tokens.rationalizer import Selection
from ehr_rationale.tokens.sequences import AGO, CEILING, EARLIER, FLOOR, LEVEL, SHARE, SINCE, TIME, UNTIL

HEADS, LARGEST_BATCH = 4, 128
# Into how many steps a feature is cut, at its quantiles in training. So the same network suits hours and years.
STEPS = {AGO: 12, SINCE: 4, UNTIL: 1, LEVEL: 4}
HIDDEN = -1e4  # added to the attention that padding would get
# On the size of each correction, so that facts which take no part get none; and on going beyond a bound.
SIZE_PENALTY, OVERSHOOT_PENALTY = 0.001, 0.05


class Steps(nn.Module):
    """A number as its standard score, and as how far it has come through each of some ranges. NaN gives zeros."""

    knots: Tensor
    moments: Tensor  # the mean and the standard deviation

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.arange(count + 1.0))
        self.register_buffer("moments", torch.tensor([0.0, 1.0]))

    def fit(self, values: Array) -> None:
        if len(known := values[~np.isnan(values)]):
            self.knots.copy_(torch.from_numpy(np.quantile(known, np.linspace(0, 1, len(self.knots)))))
            self.moments.copy_(torch.tensor([known.mean(), max(known.std(), 0.1)]))

    def forward(self, values: Tensor) -> Tensor:
        """[B, T] to [B, T, count + 1]"""
        values, (mean, deviation) = values[..., None], self.moments
        passed = ((values - self.knots[:-1]) / self.knots.diff().clamp(min=0.01)).clamp(0, 1)
        return torch.cat([passed - 0.5, ((values - mean) / deviation).clamp(-4, 4)], -1).nan_to_num()


class EventEmbedding(nn.Module):
    """A code's vector, plus the event's timing and reading as that code weighs them."""

    rows: Tensor

    def __init__(self, rows: Array, width: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.tensor(rows[:, 0]), persistent=False)
        self.codes, self.gates = nn.Embedding(rows.max() + 1, width), nn.Embedding(rows.max() + 1, width)
        self.steps = nn.ModuleDict({name: Steps(count) for name, count in STEPS.items()})
        self.features = nn.Linear(sum(STEPS.values()) + len(STEPS) + 6, width)
        nn.init.normal_(self.codes.weight, std=0.5)
        nn.init.normal_(self.gates.weight, std=0.3)

    def forward(self, batch: Batch) -> Tensor:
        """[B, T, width]"""
        rows, earlier, count = self.rows[batch.ids], batch.features[EARLIER], batch.features[COUNT].clamp(min=1)
        later = count - earlier - 1
        plain = [earlier == 0, later == 0, count.log() - 1, earlier.log1p(), later.log1p(), batch.features[SCORE]]
        stepped = [steps(batch.features[name]) for name, steps in self.steps.items()]
        features = self.features(torch.cat([*stepped, torch.stack(plain, -1)], -1))
        return self.codes(rows) + features * (1 + self.gates(rows))  # type: ignore[no-any-return]


class GapReader(nn.Module):
    """BERT's layers, with attention biased by the time from one event to the other."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.width = self.vector_width = width
        self.layers = nn.ModuleList(bert_layer(width, HEADS, dropout, norm_first=True) for _ in range(layers))
        # Half of the heads start by looking ahead and half by looking back, which makes order quick to learn.
        self.direction = nn.Parameter(torch.tensor([3.0, -3.0] * (HEADS // 2)))
        self.distance, self.reach, self.kinship = (nn.Parameter(torch.zeros(HEADS)) for _ in range(3))

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        moments, units = batch.features[TIME], batch.unit_of
        gaps = moments[:, None] - moments[..., None]
        sign, size = gaps.sign(), gaps.abs().log1p() / 3 - 2
        relations = torch.stack([sign, size, sign * size, units[:, None] == units[..., None]], 1).flatten(2)
        weights = torch.stack([self.direction, self.distance, self.reach, self.kinship], 1)
        bias = (weights @ relations).unflatten(2, gaps.shape[1:]) + HIDDEN * ~batch.real[:, None, None]
        for layer in self.layers:
            states = layer(states, bias.flatten(0, 1))
        return states


def _of_facts(batch: Batch, feature: str) -> Tensor:
    """[B, U], from a feature that a fact's events all share."""
    return batch.per_unit(batch.features[feature]) * batch.units


def _without_courses(splits: Splits) -> Splits:
    """Nor interactions: each fact's share is its own score."""
    return Splits(*(part.with_columns(**{SHARE: part.column(SCORE)}) for part in splits))


class Corrector(Method):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        assert blueprint.vector_rows is not None
        self.rows = blueprint.vector_rows  # [ids, 1]: each id's vector, or 0 for a fact that is not read
        network, width = self.settings.network, self.settings.network.width
        self.reader = pretrained_encoder(blueprint) or GapReader(width, network.layers, network.dropout)
        self.embedding = EventEmbedding(blueprint.vector_rows, self.reader.vector_width)
        self.gather, self.context = nn.Linear(3 * self.reader.width, width), nn.Linear(CONTEXT, width, bias=False)
        self.compare = bert_layer(width, HEADS, network.dropout, norm_first=True)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 3)
        self.intercept = nn.Parameter(torch.zeros(()))
        # It starts from each fact's own score.
        for weights in (*self.head.parameters(), self.context.weight):
            nn.init.zeros_(weights)

    def set_up(self, splits: Splits) -> None:
        for name, steps in self.embedding.steps.items():
            assert isinstance(steps, Steps)
            steps.fit(splits.train.column(name))

    def stages(self) -> list[Stage]:
        """Given a course that nearly fits, it would lean on that and never learn the pattern. So courses come last."""
        epochs = self.settings.optimiser.epochs
        stage = partial(Stage, trains=[self], loss=self.loss, check=self.label_loss, largest_batch=LARGEST_BATCH)
        stages = [
            stage("Encoder", epochs=epochs - epochs // 4, data=_without_courses),
            stage("Encoder, with the courses", epochs=epochs // 4, start_competes=True),
        ]
        return [stage for stage in stages if stage.epochs]

    def _events(self, batch: Batch) -> Tensor:
        """[B, T, width]"""
        vectors = self.embedding(batch)
        if isinstance(self.reader, GapReader):
            return self.reader.forward(vectors, batch)
        # A pretrained encoder knows order by position alone.
        positions = batch.positions.clamp(max=self.reader.position_count - 1)
        return self.reader.forward(Windows(vectors, batch.real.float(), positions, torch.zeros_like(positions), False))

    def _shares(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[B, U] each: the corrected shares, and what they would be without their bounds."""
        events, facts = self._events(batch), torch.arange(batch.units.shape[1], device=batch.units.device)
        owns = (batch.unit_of[:, None] == facts[:, None]) & batch.real[:, None]  # [B, U, T]
        first, last = (owns & batch.features[name].isnan()[:, None] for name in (SINCE, UNTIL))
        gathered = torch.cat([weights.to(events.dtype) @ events for weights in (owns / 2, first, last)], -1)
        states = self.gather(gathered) + self.context(batch.context)[:, None]
        states = self.compare(states, src_key_padding_mask=HIDDEN * ~batch.units)
        own_scale, joint_scale, shift = self.head(self.norm(states)).float().unbind(-1)
        share, own, floor, ceiling = (_of_facts(batch, name) for name in (SHARE, SCORE, FLOOR, CEILING))
        free = (own * (1 + own_scale) + (share - own) * joint_scale + shift / 2) * batch.units
        return free.clamp(floor, ceiling), free

    def _logits(self, batch: Batch, shares: Tensor) -> Tensor:
        return nn.functional.pad((batch.offsets + self.intercept + shares.sum(1))[:, None], (1, 0))

    def loss(self, batch: Batch) -> Tensor:
        """A share at its bound would have no gradient, so it takes the free one's, which is kept from straying."""
        bounded, free = self._shares(batch)
        overshoot = free - bounded.detach()
        losses = task_loss(self._logits(batch, free - overshoot.detach()), batch)
        sizes = (bounded - _of_facts(batch, SHARE)).abs()
        return losses + (SIZE_PENALTY * sizes + OVERSHOOT_PENALTY * overshoot.square()).sum(1)

    def classify(self, batch: Batch) -> Tensor:
        return self._logits(batch, self._shares(batch)[0])

    def select(self, examples: Examples) -> Selection:
        return Selection.everything(examples)

    def shares(self, events: Examples) -> Array:
        """[events]: the corrected share of each one's fact."""
        return self.for_tokens(events, lambda batch: self._shares(batch)[0])
