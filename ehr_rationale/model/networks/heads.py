"""The selector, the predictor, and ExPred's two-headed explainer."""

import torch
from torch import Tensor, nn

from ehr_rationale.model.networks.batch import Batch
from ehr_rationale.model.networks.embeddings import risk_direction
from ehr_rationale.model.networks.encoder import Blueprint, Encoder
from ehr_rationale.model.networks.screen import Screen

# What a token adds is scaled down, so that one optimiser step does not move a long sum far.
VOTE_SCALE, VOTE_START = 0.25, 0.1


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Revision(nn.Module):
    """Rescales and shifts each token's screen score in the light of its context. Starts as no change."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = _zeroed(nn.Linear(width, 2))

    def forward(self, states: Tensor, prior: Tensor) -> Tensor:
        scale, shift = self.linear(states).unbind(-1)
        return prior * (1 + scale) + shift * VOTE_SCALE  # type: ignore[no-any-return]


class Selector(nn.Module):
    """Scores every unit in the context of the others."""

    def __init__(self, blueprint: Blueprint, screen: Screen) -> None:
        super().__init__()
        self._screen = (screen,) if blueprint.settings.screen else ()
        self.encoder = Encoder(blueprint, screen)
        self.head = Revision(self.encoder.width) if self._screen else nn.Linear(self.encoder.width, 1)

    def forward(self, batch: Batch) -> Tensor:
        """[B, U]"""
        states = self.encoder(batch).tokens
        scores = self.head(states, self._screen[0](batch).abs()) if self._screen else self.head(states)[..., 0]
        return batch.per_unit(scores.float())


class Predictor(nn.Module):
    """Classifies from the kept units alone. Behind a screen, each of them also casts a vote in log odds."""

    def __init__(self, blueprint: Blueprint, screen: Screen) -> None:
        super().__init__()
        self._screen = (screen,) if blueprint.settings.screen else ()
        self.encoder = Encoder(blueprint, screen)
        self.head = nn.Linear(self.encoder.width, blueprint.space.classes)
        if self._screen:
            _zeroed(self.head)
            self.votes = _zeroed(nn.Linear(self.encoder.width, 1))
            self.votes.weight.data += VOTE_START * risk_direction(self.encoder.width)

    def forward(self, batch: Batch, keep: Tensor | None = None) -> Tensor:
        """[B, classes]"""
        encoding = self.encoder(batch, keep)
        logits: Tensor = self.head(encoding.pooled).float()
        if not self._screen:
            return logits
        weights = batch.real if keep is None else batch.per_token(keep)
        added = VOTE_SCALE * (self.votes(encoding.tokens)[..., 0].float() * weights).sum(1)
        return logits + nn.functional.pad((added + self._screen[0].offset(batch))[:, None], (1, 0))


class Explainer(nn.Module):
    """ExPred's first stage: one encoder under a task head and a GRU token head."""

    def __init__(self, blueprint: Blueprint, screen: Screen) -> None:
        super().__init__()
        self.encoder = Encoder(blueprint, screen)
        width = self.encoder.width
        self.task = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(width, 256), nn.Tanh(), nn.Linear(256, blueprint.space.classes)
        )
        # batch_first, or the GRU would run across examples. Padding comes last, so it changes no real token.
        self.gru = nn.GRU(width, 128, batch_first=True)
        self.token = nn.Linear(128, 1)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Class logits [B, classes] and rationale logits [B, U]."""
        encoding = self.encoder(batch)
        with torch.autocast(batch.ids.device.type, enabled=False):
            scores = self.token(self.gru(encoding.tokens.float())[0])[..., 0]
        return self.task(encoding.pooled).float(), batch.per_unit(scores)
