"""What each fault in a file would do to the risks. It is measured once, by doing the damage to training's patients."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.monitoring.distributions import blurred_quantile
from ehr_rationale.monitoring.recognition import ALL_KINDS, CUT_LENGTHS, VALUES, cut_to, longer_than
from ehr_rationale.monitoring.tally import Tally
from ehr_rationale.observer import log
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.settings.base import Frozen
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.windows import time_before

Score = Callable[[Cohort], Iterable[pl.DataFrame]]  # gives `predict`'s rows
Curve = tuple[tuple[float, float], ...]  # days before the index date, and a share of patients

# A risk has moved if it changes by this part of itself or of the mean risk, whichever is more, or by MOST_POINTS.
MOVED_BY, MOST_POINTS = 0.2, 0.1
MOST_PATIENTS, FEWEST_PATIENTS, MOST_EVENTS = 500, 100, 50_000
# Where histories are cut, as the share of their records that is newer.
LATE_SHARES, SHORT_SHARES = (0.03, 0.12, 0.5), (0.1, 0.4, 0.75)


class Harms(Frozen):
    """Each is the share of patients whose risk would move. What was never measured is taken to matter."""

    is_measured: bool = False
    # Without a kind of fact, a token, or the ends of long codes.
    without: dict[str, float] = {}  # noqa: RUF012 - pydantic copies it
    late: Curve = ((0, 0), (90, 0.05), (365, 1))  # with no record newer than so many days
    short: Curve = ((0, 1), (365, 0.05), (3650, 0))  # with none older

    @classmethod
    def of(cls, tally: Tally, scores: pl.DataFrame, names: Iterable[str], score: Score) -> "Harms":
        """`scores` are the tally's own. `names` are the kinds and tokens that are common enough to be named."""
        lost, risks = _lost_reasons(tally, scores), scores["risk"].to_numpy()
        without = {name: share_moved(risks, lost.get(name, 0 * risks)) for name in (ALL_KINDS, *names)}
        trial = _Trial(tally, score)
        late, short = trial.edges(LATE_SHARES), trial.edges(SHORT_SHARES)
        is_undated = pl.col("days").is_null()
        moved = iter(
            trial.shares_moved(
                *(trial.events.filter(is_undated | (pl.col("days") >= edge)) for edge in late),
                *(trial.events.filter(is_undated | (pl.col("days") <= edge)) for edge in short),
                *map(trial.with_codes_cut, trial.lengths),
            )
        )
        newest, oldest = ([(edge, 0.0) for edge in trial.edges([share])] for share in (0, 1))
        late_curve = (*newest, *((edge, next(moved)) for edge in late))
        short_curve = (*((edge, next(moved)) for edge in short), *oldest)
        without |= {longer_than(length): next(moved) for length in trial.lengths}
        without = {name: share for name, share in without.items() if share or name == ALL_KINDS}
        return cls(is_measured=True, without=without, late=late_curve, short=short_curve)

    def of_losing(self, name: str) -> float:
        return self.without.get(name, 0 if self.without else 1)


def at(curve: Curve, days: float) -> float:
    return float(np.interp(days, *np.transpose(curve))) if curve else 0


def share_moved(risks: Array, changes: Array) -> float:
    count = int((np.abs(changes) > np.minimum(MOVED_BY * np.maximum(risks, risks.mean()), MOST_POINTS)).sum())
    # Of a few patients, all that is kept is that there were some.
    return float(f"{(count if count >= MIN_PEOPLE else min(count, 1)) / len(risks):.2g}")


def _lost_reasons(tally: Tally, scores: pl.DataFrame) -> dict[str, Array]:
    """What each patient's risk owes to each kind of fact and to each measurement."""
    reasons = tally.reasons(scores)
    is_recorded = ~pl.col("is_covariate")
    groups = pl.concat(
        reasons.filter(rows).select("row", "contribution", name=name.cast(pl.String))
        for name, rows in (
            (pl.col("kind"), pl.lit(True)),
            (pl.col("token"), pl.col("has_scale")),
            (pl.lit(VALUES), pl.col("has_scale") & is_recorded),
            (pl.lit(ALL_KINDS), is_recorded),
        )
    )
    return {
        str(name): np.bincount(rows["row"].to_numpy(), rows["contribution"].to_numpy(), len(scores))
        for (name,), rows in groups.partition_by("name", as_dict=True).items()
    }


class _Trial:
    """A few hundred patients, who are scored again with their records spoiled in several ways."""

    def __init__(self, tally: Tally, score: Score) -> None:
        affordable = MOST_EVENTS * len(tally.people) // max(1, int(tally.facts["events"].sum()))
        self._sample, self._score = tally.cohort.sample(min(max(affordable, FEWEST_PATIENTS), MOST_PATIENTS)), score
        self.events = pl.concat(
            part.events.with_columns(days=time_before(part.events, part.examples)) for part in self._sample.parts()
        )
        codes = self._sample.codes
        self.lengths = [length for length in CUT_LENGTHS if not codes.with_columns(cut_to(length)).equals(codes)]
        versions = pl.concat([codes, *(codes.with_columns(cut_to(length)) for length in self.lengths)]).drop("code_id")
        self._codes = versions.unique(maintain_order=True).with_row_index("code_id")
        self._ids = versions.join(self._codes, on=versions.columns, nulls_equal=True, maintain_order="left")["code_id"]

    def edges(self, shares: Iterable[float]) -> list[float]:
        """How long before the index date lie these shares of the records."""
        dated = self.events.drop_nulls("days")
        if dated["example"].n_unique() < MIN_PEOPLE:
            return []
        # Within each patient first, so that no one long history sets an edge.
        own = {share: dated.group_by("example").agg(pl.col("days").quantile(share))["days"] for share in shares}
        return sorted({blurred_quantile(days.sort().to_numpy(), share) for share, days in own.items()})

    def with_codes_cut(self, length: int) -> pl.DataFrame:
        offset = (1 + self.lengths.index(length)) * len(self._sample.codes)
        return self.events.with_columns(code_id=self._ids.gather(self.events["code_id"] + offset))

    def shares_moved(self, *spoiled: pl.DataFrame) -> list[float]:
        """All are scored at one go, as further patients."""
        if not spoiled:
            return []
        people, versions = self._sample.examples, [self.events, *spoiled]
        step = people["example"][-1] + 1

        def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
            return pl.concat(frame.with_columns(pl.col("example") + n * step) for n, frame in enumerate(frames))

        examples = stacked([people.with_columns(pl.col("shard") * 0)] * len(versions))
        cohort = replace(
            self._sample, examples=examples, codes=self._codes, shards=[stacked(versions).drop("days").lazy()]
        )
        # Whatever scoring warns of was said of these patients already.
        was_disabled, log.disabled = log.disabled, True
        try:
            whole, *others = (
                pl.concat(frame["risk"] for frame in self._score(cohort)).to_numpy().reshape(-1, len(people))
            )
        finally:
            log.disabled = was_disabled
        return [share_moved(whole, risks - whole) for risks in others]
