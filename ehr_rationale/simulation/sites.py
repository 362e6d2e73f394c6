"""Hospitals whose coding habits predict the label without causing it. Test patients are at a new one."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array

HABIT_DAYS = 730
REFERRED = np.array([0.1, 0.35])  # the share of controls, and of cases, who go to the referral centre
# External-cause codes, whose use is a matter of local habit. Nothing else in the simulation draws on them.
SHORTCUTS = {"work_up": "Y93.89", "graded": "Y92.531", "referral": "Y99.8"}


@dataclass(frozen=True)
class Sites:
    count: int  # of the sites that training sees; the first is the referral centre

    def assign(self, labels: Array, is_test: Array, rng: np.random.Generator) -> Array:
        is_referred = rng.random(len(labels)) < REFERRED[labels]
        known = np.where(is_referred, 0, rng.integers(1, self.count, len(labels)))
        return np.where(is_test, self.count, known)

    def _rates(self) -> dict[str, Array]:
        """How often each shortcut is coded, by site and label. At the new site, the last, none follows the label."""
        shape = (self.count + 1, 2)
        # A third of the sites order a test for those they expect to become cases.
        work_up = np.full(shape, 0.1)
        work_up[1 : 1 + self.count // 3] = 0.05, 0.6
        # Every site codes this more for cases, and some far more than others.
        graded = np.full(shape, 0.25)
        strength = np.linspace(0.03, 0.42, self.count)
        graded[:-1] += np.outer(strength, [-0.45, 1])
        # The referral centre codes this for most patients, and it sees more cases.
        referral = np.full(shape, 0.03)
        referral[0], referral[-1] = 0.7, 0.3
        return {"work_up": work_up, "graded": graded, "referral": referral}

    def habits(self, sites: Array, labels: Array, rng: np.random.Generator) -> pl.DataFrame:
        frames = []
        for kind, rates in self._rates().items():
            patients = np.flatnonzero(rng.random(len(sites)) < rates[sites, labels])
            days = rng.integers(1, HABIT_DAYS, len(patients))
            frames.append(pl.DataFrame({"patient": patients, "days": days}).with_columns(code=pl.lit(SHORTCUTS[kind])))
        return pl.concat(frames)
