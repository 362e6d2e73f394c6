"""The selector, the predictor, and ExPred's two-headed explainer."""

import torch
from torch import Tensor, nn

from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.encoder import Encoder
from ehr_rationale.scorecard.interactions import MIN_TERM, SCALES, Interactions
from ehr_rationale.tokens.examples import SCORE, TERM

# A token's shift is scaled down, so that one optimiser step does not move a long sum far. Saved runs rely on it.
SHIFT_SCALE = 0.25
PRIOR = "prior"  # the feature that holds the log odds that a token's sentence is marked


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Revision(nn.Module):
    """Rescales and shifts each token's screen score in the light of its context. Starts as no change."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = _zeroed(nn.Linear(width, 2))

    def forward(self, states: Tensor, scores: Tensor) -> Tensor:
        scale, shift = self.linear(states).float().unbind(-1)
        return scores * (1 + scale) + shift * SHIFT_SCALE  # type: ignore[no-any-return]


class Pairs(nn.Module):
    """The screen's interactions between the facts that the predictor is given, and no others."""

    slots: Tensor
    pairs: Tensor

    def __init__(self, interactions: Interactions) -> None:
        super().__init__()
        self.register_buffer("slots", torch.tensor(interactions.slots).long(), persistent=False)
        self.register_buffer("pairs", torch.tensor(interactions.pairs), persistent=False)

    def forward(self, batch: Batch, weights: Tensor) -> Tensor:
        """[B, T]: what each token's score gains beside the others."""
        slots, terms = self.slots[batch.ids], batch.features[TERM]
        counted = terms * (terms.abs() >= MIN_TERM) * weights
        by_slot = counted.new_zeros(len(batch), len(self.pairs)).scatter_add(1, slots, counted)
        beside = (by_slot @ self.pairs).gather(1, slots) - self.pairs[slots, slots] * counted
        return terms * ((1 + beside / 2).clamp(*SCALES) - 1)


class Selector(nn.Module):
    """Scores every unit in the context of the others."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.encoder = Encoder(blueprint)
        self.head = Revision(self.encoder.width) if blueprint.settings.screen else nn.Linear(self.encoder.width, 1)

    def forward(self, batch: Batch) -> Tensor:
        """[B, U]"""
        states = self.encoder(batch).tokens
        if isinstance(self.head, Revision):
            return batch.per_unit(self.head(states, batch.features[SCORE].abs()))
        return batch.per_unit(self.head(states)[..., 0].float())


class Predictor(nn.Module):
    """Classifies from the kept units alone. Behind a screen it starts as the sum of their scores, and revises it."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.encoder = Encoder(blueprint)
        self.head = nn.Linear(self.encoder.width, blueprint.space.classes)
        self.votes = Revision(self.encoder.width) if blueprint.settings.screen else None
        self.pairs = blueprint.interactions and Pairs(blueprint.interactions)
        if self.votes is not None:
            _zeroed(self.head)

    def forward(self, batch: Batch, keep: Tensor | None = None) -> Tensor:
        """[B, classes]"""
        encoding = self.encoder(batch, keep)
        logits: Tensor = self.head(encoding.pooled).float()
        if self.votes is None:
            return logits
        weights = batch.real if keep is None else batch.per_token(keep)
        scores = batch.features[SCORE] + (self.pairs(batch, weights) if self.pairs else 0)
        votes = self.votes(encoding.tokens, scores)
        log_odds = batch.offsets + (votes * weights).sum(1)
        return logits + nn.functional.pad(log_odds[:, None], (1, 0))


class Explainer(nn.Module):
    """ExPred's first stage: one encoder under a task head and a GRU token head, which adds to a sentence's prior."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.encoder = Encoder(blueprint)
        width = self.encoder.width
        self.task = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(width, 256), nn.Tanh(), nn.Linear(256, blueprint.space.classes)
        )
        # batch_first, or the GRU would run across examples. Padding comes last, so it changes no real token.
        self.gru = nn.GRU(width, 128, batch_first=True)
        self.token = nn.Linear(128, 1)
        if blueprint.settings.selects_sentences:
            _zeroed(self.token)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Class logits [B, classes] and rationale logits [B, U]."""
        encoding = self.encoder(batch)
        with torch.autocast(batch.ids.device.type, enabled=False):
            scores = self.token(self.gru(encoding.tokens.float())[0])[..., 0] + batch.features.get(PRIOR, 0)
        return self.task(encoding.pooled).float(), batch.per_unit(scores)
