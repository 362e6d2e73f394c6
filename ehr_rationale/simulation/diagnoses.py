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
        table = entries(ICD10CM)
        codes = [
            code for code, entry in table.items() if entry.group and code[0] in "DEFGHIJKLMNRZ" and code[:3] != "H35"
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
