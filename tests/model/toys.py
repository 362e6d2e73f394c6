"""Untrained methods on random examples, for what must hold whatever the weights are."""

import numpy as np
import torch

from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.methods import build_method
from ehr_rationale.settings import resolve
from ehr_rationale.tokens.examples import (
    LATELY,
    READINGS,
    SCORE,
    SPREAD,
    STRENGTH,
    TERM,
    TIMING,
    Examples,
    TokenSpace,
    ranges,
    token_columns,
)
from ehr_rationale.tokens.sequences import CEILING, EARLIER, FLOOR, INTERVALS, LEVEL, SHARE, TIME

IDS = 30
SPACE = TokenSpace(classes=2, start=1, wildcard=2, lineage=np.arange(IDS)[:, None], is_measured=np.arange(IDS) > 20)
RECIPES = {
    "causal": {},
    "equation3": {"objective": "equation3"},
    "bounded": {"objective": "bounded"},
    "paper": {"preset": "paper", "dropout": 0.0},
    "vib": {"method": "vib"},
    "full": {"method": "full"},
    "expred": {"method": "expred"},
}


def examples(lengths, seed=0, pieces_per_unit=1):
    """With a scorecard's terms, and with every feature that a token can have."""
    rng, lengths = np.random.default_rng(seed), np.array(lengths)
    places = ranges(np.zeros_like(lengths), lengths)
    ids, units, scores = rng.integers(3, IDS, len(places)), places // pieces_per_unit, rng.normal(0, 0.4, len(places))
    features = {name: rng.integers(1, 400, len(ids)) for name in TIMING}
    features |= {name: rng.normal(size=len(ids)) * SPACE.is_measured[ids] for name in READINGS}
    features |= {TERM: scores, SCORE: scores, STRENGTH: np.abs(scores)}
    features |= {name: rng.normal(3, 2, len(ids)) for name in (*INTERVALS, TIME, LEVEL)}  # for the default's encoder
    features |= {EARLIER: places * 0, SHARE: scores, FLOOR: np.minimum(scores, 0), CEILING: np.full(len(ids), 6)}
    features |= {LATELY: features[READINGS[0]], SPREAD: 0 * scores}
    tokens = token_columns(ids, units, places, units % 4 == 0, **features)
    return Examples.of(tokens, lengths, np.arange(len(lengths)) % 2, context=rng.normal(size=(len(lengths), 4)))


def method(**options):
    """Heads start at zero, which would hide a fault, so every weight is disturbed."""
    torch.manual_seed(0)
    built = build_method(Blueprint.new(resolve(options).training, SPACE)).eval()
    with torch.no_grad():
        for weights in built.parameters():
            weights.add_(0.2 * torch.randn_like(weights))
    return built


def gradients(module, loss):
    module.zero_grad()
    loss.backward()
    return {name: weights.grad.clone() for name, weights in module.named_parameters() if weights.grad is not None}
