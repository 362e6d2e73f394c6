"""Coded histories with planted causes. The codes are real; their effects are invented and are not clinical facts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.simulation.recipe import Recipe
from ehr_rationale.vocab.systems import ICD10CM
from ehr_rationale.vocab.titles import entries

HISTORY_DAYS, RECENT_DAYS = 1095, 365
BACKGROUND_CODES, VISITS_PER_CODE = 4000, 3.3
PROXY_WITH_CAUSE, PROXY_WITHOUT = 0.6, 0.04
# Codes that were new in 2023, when the histories end. Drawing on them would also change every seed's cohort.
_TOO_NEW = """
D13.91 D13.99 D48.11 D48.19 D57.04 D57.214 D57.414 D57.434 D57.454 D57.814 D61.02 D89.84 E20.81 E20.89 E74.05 E75.27
E75.28 E79.81 E79.82 E79.89 E88.43 E88.810 E88.811 E88.818 E88.819 E88.A G11.5 G11.6 G20. G23.3 G31.80 G31.86 G37.81
G37.89 G40.C G43.E G90.B G93.42 G93.43 G93.44 H36. H50.62 H50.63 H50.64 H50.65 H50.66 H50.67 H50.68 H57.8A I1A I20.81
I20.89 I21.B I24.81 I24.89 I25.85 I47.10 I47.11 I47.19 J15.61 J15.69 J44.8 J4A K35.200 K35.201 K35.209 K35.210 K35.211
K35.219 K63.82 K68.2 K68.3 K90.82 K90.83 M80.0B M80.8B N02.B N04.20 N04.21 N04.22 N04.29 N06.20 N06.21 N06.22 N06.29
R09.A R40.2A R92.3 Z02.84 Z05.81 Z05.89 Z16.13 Z22.34 Z22.35 Z29.81 Z29.89 Z55.6 Z58.8 Z59.10 Z59.11 Z59.12 Z59.19
Z62.23 Z62.24 Z62.814 Z62.815 Z62.823 Z62.83 Z62.892 Z83.710 Z83.711 Z83.718 Z83.719 Z91.141 Z91.148 Z91.151 Z91.158
Z91.413 Z91.414 Z91.85 Z91.A41 Z91.A48 Z91.A51 Z91.A58 Z91.A91 Z91.A98
"""


class Cause(NamedTuple):
    code: str
    share: float
    effect: float  # log odds
    recent_only: bool = False
    proxy: str | None = None


_GA = (
    Cause("H35.3132", 0.14, 1.6, proxy="H43.813"), Cause("H35.3112", 0.06, 1.4), Cause("H35.3122", 0.06, 1.4),
    Cause("H35.3131", 0.16, 0.8), Cause("H35.363", 0.15, 1.0, proxy="H04.123"), Cause("H35.3231", 0.08, 1.2),
    Cause("F17.210", 0.16, 0.9, proxy="J44.9"), Cause("E66.9", 0.18, 0.7, proxy="G47.33"),
    Cause("Z96.1", 0.25, 0.7, proxy="H26.493"), Cause("Z83.518", 0.10, 0.9), Cause("Z01.00", 0.20, -1.2),
    Cause("H53.60", 0.14, 1.8, recent_only=True), Cause("H53.15", 0.10, 1.5, recent_only=True),
)  # fmt: skip
# The first and the seventh cause together are worse than their sum.
_PAIR, _PAIR_EFFECT = (0, 6), 0.8


@dataclass(frozen=True)
class Diagnoses:
    recipe: Recipe

    @cached_property
    def _pool(self) -> list[str]:
        """Billable codes of everyday chapters, in an order that depends on the seed alone."""
        table, too_new = entries(ICD10CM), ("H35", *_TOO_NEW.split())
        codes = [
            code
            for code, entry in table.items()
            if entry.group and code[0] in "DEFGHIJKLMNRZ" and not code.startswith(too_new)
        ]
        # Short codes are the common ones in real claims.
        keys = self.recipe.rng(0).random(len(codes)) * [len(code) ** 4 for code in codes]
        return [codes[index] for index in np.argsort(keys)]

    @cached_property
    def causes(self) -> list[Cause]:
        if self.recipe.disease == "ga":
            return list(_GA)
        rng = self.recipe.rng(1)
        count = int(rng.integers(10, 41))
        codes = rng.choice(self._pool[:BACKGROUND_CODES], 2 * count, replace=False).tolist()
        shares = np.exp(rng.uniform(np.log(0.02), np.log(0.25), count))
        effects = rng.uniform(0.3, 1.5, count) * np.where(rng.random(count) < 0.15, -1, 1)
        return [
            Cause(
                codes[n], shares[n], effects[n], recent_only=n % 7 == 3, proxy=codes[count + n] if n % 4 == 0 else None
            )
            for n in range(count)
        ]

    @property
    def roles(self) -> dict[str, list[str]]:
        return {"causes": [c.code for c in self.causes], "proxies": [c.proxy for c in self.causes if c.proxy]}

    @cached_property
    def codes(self) -> list[str]:
        planted = [*self.roles["causes"], *self.roles["proxies"]]
        return [*planted, *[code for code in self._pool if code not in planted][:BACKGROUND_CODES]]

    @property
    def spare_codes(self) -> list[str]:
        taken = set(self.codes)
        return [code for code in self._pool if code not in taken]

    def _conditions(self, count: int, shifted: bool, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each patient's distinct codes, as parallel arrays of patient and code."""
        shares = np.array([cause.share for cause in self.causes])
        has = rng.random((count, len(shares))) < shares
        # After the shift a proxy is as common as before, but follows a cause that the patient need not have.
        followed = rng.random(has.shape) < shares if shifted else has
        followed = followed[:, [bool(cause.proxy) for cause in self.causes]]
        proxies = rng.random(followed.shape) < np.where(followed, PROXY_WITH_CAUSE, PROXY_WITHOUT)
        planted = np.hstack([has, proxies])
        mean = max(0.5, 1.1 * self.recipe.events / VISITS_PER_CODE - planted.sum(1).mean())
        sizes = 1 + rng.poisson((mean - 0.5) * rng.gamma(3, 1 / 3, count))
        owners = np.repeat(np.arange(count), sizes)
        weights = 1 / (np.arange(BACKGROUND_CODES) + 8)
        background = planted.shape[1] + rng.choice(BACKGROUND_CODES, len(owners), p=weights / weights.sum())
        rows, columns = np.nonzero(planted)
        pairs = np.unique(np.r_[owners, rows] * len(self.codes) + np.r_[background, columns])
        return pairs // len(self.codes), pairs % len(self.codes)

    def events(self, count: int, shifted: bool, rng: np.random.Generator) -> pl.DataFrame:
        """`patient` and `code` as numbers, and `days` before the index date."""
        owners, codes = self._conditions(count, shifted, rng)
        intensity = np.maximum(1, 1 + (VISITS_PER_CODE - 1) * rng.gamma(4, 1 / 4, count))
        visits = rng.geometric(1 / intensity[owners])
        # A condition is coded from its onset until it resolves, or until the index date.
        onset = rng.integers(1, HISTORY_DAYS + 1, len(owners))
        length = np.minimum(onset, rng.exponential(HISTORY_DAYS / 2, len(owners)))
        days = np.repeat(onset, visits) - (rng.random(visits.sum()) * np.repeat(length, visits)).astype(int)
        frame = pl.DataFrame({"patient": np.repeat(owners, visits), "code": np.repeat(codes, visits), "days": days})
        return frame.unique().sort("patient", "days", "code", descending=[False, True, False])

    def active(self, events: pl.DataFrame) -> pl.DataFrame:
        """The events that bear on the risk."""
        recent_only = [number for number, cause in enumerate(self.causes) if cause.recent_only]
        stale = pl.col("code").is_in(recent_only) & (pl.col("days") > RECENT_DAYS)
        return events.filter(pl.col("code") < len(self.causes), ~stale)

    def log_odds(self, active: pl.DataFrame, count: int) -> Array:
        has = np.zeros((count, len(self.causes)), bool)
        has[active["patient"], active["code"]] = True
        effects = np.array([cause.effect for cause in self.causes])
        return np.asarray(has @ effects + _PAIR_EFFECT * has[:, _PAIR].all(1))

    def spelled(self, events: pl.DataFrame) -> pl.DataFrame:
        return events.with_columns(code=pl.Series(self.codes).gather(events["code"]))
