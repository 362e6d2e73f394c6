"""When the outcome comes, who dies first, and who is lost from sight.

The outcome's time is log-logistic, so a patient's risk by the horizon is exactly the `true_risk`, with death competing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.simulation.recipe import Recipe

DEATH_AGE_EFFECT = 0.06  # log hazard for each year
STUDY_LENGTH = 2  # horizons
_LOG_HAZARDS = (-40, 40)


@dataclass(frozen=True)
class Fates:
    """Times are in horizons until `draw` turns them into days."""

    recipe: Recipe
    usual_log_odds: float
    death_log_hazard: float
    loss_log_hazard: float = -np.inf

    @classmethod
    def fit(cls, recipe: Recipe, log_odds: Array, ages: Array, rng: np.random.Generator) -> Self:
        """Hazards at which the asked-for shares die, and are lost, before the horizon."""
        spared = 1 - expit(log_odds)
        if recipe.death_rate >= spared.mean():
            raise InputError("--case-rate and --death-rate add up to everyone or more. Lower one of them.")
        death = _log_hazard_for(recipe.death_rate, np.exp(DEATH_AGE_EFFECT * (ages - 75)), spared)
        unlost = cls(recipe, float(log_odds.mean()), death)
        times, _ = unlost._first_events(log_odds, rng.random(len(ages)), ages, rng)
        loss = _log_hazard_for(recipe.censored, unlost._illness(log_odds) * np.minimum(times, 1), np.ones(len(ages)))
        return cls(recipe, unlost.usual_log_odds, death, loss)

    def _illness(self, log_odds: Array) -> Array:
        """Each patient's relative hazard of being lost."""
        return np.asarray(np.exp(self.recipe.censoring_by_illness * np.clip(log_odds - self.usual_log_odds, -5, 5)))

    def _first_events(self, log_odds: Array, luck: Array, ages: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        outcome = luck / (1 - luck) * np.exp(np.clip(-log_odds, -50, 50))
        death = rng.exponential(size=len(ages)) * np.exp(-self.death_log_hazard - DEATH_AGE_EFFECT * (ages - 75))
        dies_first = (outcome >= 1) & (death < outcome)
        return np.where(dies_first, death, outcome), np.where(dies_first, 2, 1)

    def draw(self, log_odds: Array, luck: Array, ages: Array, rng: np.random.Generator) -> dict[str, Array]:
        """`luck` is the uniform draw that made the label: below the risk is a case."""
        times, events = self._first_events(log_odds, luck, ages, rng)
        lost = rng.exponential(size=len(ages)) * np.exp(-self.loss_log_hazard) / self._illness(log_odds)
        last_seen = np.minimum(lost, STUDY_LENGTH)
        days = np.minimum(times, last_seen) * self.recipe.horizon
        return {"followup_days": days.astype(np.int32), "event": np.where(times < last_seen, events, 0).astype(np.int8)}


def _log_hazard_for(share: float, exposure: Array, at_risk: Array) -> float:
    if not share:
        return -np.inf

    def excess(log_hazard: float) -> float:
        return float((at_risk * -np.expm1(-np.exp(log_hazard) * exposure)).mean() - share)

    return float(brentq(excess, *_LOG_HAZARDS))
