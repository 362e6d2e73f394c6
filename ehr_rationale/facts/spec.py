"""What the training cohort had. Anything more in a later file is ignored, since nothing was learned about it."""

from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from ehr_rationale.arrays import Array
from ehr_rationale.settings.base import Frozen

MIDDLE_AGE, AGE_SCALE = 50, 20
# With fewer training patients of unknown age or sex, nothing is learned about being unknown.
ENOUGH_UNKNOWN = 30


class Demographics(Frozen):
    has_age: bool = False
    sexes: tuple[str, ...] = ()  # the two commonest
    # What stands in for an unknown age or sex. None where training had enough such patients to learn from.
    usual_age: float | None = None
    sex_shares: tuple[float, ...] | None = None

    @classmethod
    def fit(cls, people: pl.DataFrame, min_patients: int) -> "Demographics":
        counts = people.drop_nulls("sex").group_by("sex").agg(pl.len(), patients=pl.col("patient_id").n_unique())
        counts = counts.filter(pl.col("patients") >= min_patients).sort("len", "sex", descending=True).head(2)
        ages, known_sex = people["age"].drop_nulls(), counts["len"].sum()
        fills_age = 0 < len(ages) > len(people) - ENOUGH_UNKNOWN
        fills_sex = 0 < known_sex > len(people) - ENOUGH_UNKNOWN
        return cls(
            has_age=len(ages) > 0,
            sexes=tuple(counts["sex"]),
            usual_age=round(np.median(ages.to_numpy())) if fills_age else None,
            sex_shares=tuple((counts["len"] / known_sex).round(2)) if fills_sex else None,
        )

    def context(self, people: pl.DataFrame) -> Array:
        """[examples, CONTEXT]: age, whether it is unknown, and the two commonest sexes."""
        context = np.zeros((len(people), 4), np.float32)
        if self.has_age:
            ages = people["age"] if self.usual_age is None else people["age"].fill_null(self.usual_age)
            scaled = (ages.cast(pl.Float64).to_numpy() - MIDDLE_AGE) / AGE_SCALE
            context[:, 0], context[:, 1] = np.nan_to_num(scaled), np.isnan(scaled)
        sexes = context[:, 2 : 2 + len(self.sexes)]
        for column, sex in enumerate(self.sexes):
            sexes[:, column] = people["sex"].eq_missing(sex).to_numpy()
        if self.sex_shares is not None:
            sexes[~sexes.any(1)] = self.sex_shares
        return context


class FactSpec(Frozen):
    timing: Literal["none", "span", "index"]  # undated; dated; or dated before an index date
    grain: Literal["day", "time"] = "day"  # whether times of day count
    demographics: Demographics
    concepts: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # each name's list of codes
    thin_below: int  # a history with fewer known facts than this is flagged
    newest_events: int | None = None  # set when tokens are events
    reads_dates: bool = True  # otherwise dates only put the tokens in order
    shares_eras: bool = True  # an ICD-9-CM code is read as its ICD-10-CM equivalent
    usual_system: str | None = None  # the one ICD system that training had, if it had only one
