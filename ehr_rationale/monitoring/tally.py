"""A sample of a cohort, boiled down to one row for each patient's fact. Both sides of a comparison are made here."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from ehr_rationale.facts.readings import totalled
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import FACT
from ehr_rationale.monitoring.recognition import VALUES, recognised
from ehr_rationale.study.cohort import Cohort, Part
from ehr_rationale.study.windows import time_before

# Enough to know any share to within a point.
MOST_PATIENTS = 20_000
_PERSON = ["patient_id", "index_date"]


def inside_study(cohort: Cohort) -> Cohort:
    """Training had nobody else, so nobody else can be like it."""
    return cohort.where(pl.col("outside_study").is_null()) if "outside_study" in cohort.examples.columns else cohort


def one_for_each_patient(cohort: Cohort) -> Cohort:
    """One patient's index dates are not independent, and would make every difference look surer than it is."""
    shuffled = cohort.examples.sample(fraction=1, shuffle=True, seed=0)
    chosen = shuffled.unique("patient_id", keep="first", maintain_order=True).head(MOST_PATIENTS)
    return replace(cohort, examples=chosen.sort("example"))


def _facts(part: Part, codes: pl.DataFrame) -> pl.DataFrame:
    events = part.events
    events = (
        totalled(events, codes) if "value" in events.columns else events.with_columns(value=pl.lit(None, pl.Float64))
    )
    events, days = events.with_columns(days=time_before(events, part.examples)), pl.col("days")
    return events.group_by("example", "code_id").agg(
        pl.col("value").last(ignore_nulls=True), events=pl.len(), newest=days.min(), oldest=days.max()
    )


@dataclass(frozen=True)
class Tally:
    cohort: Cohort  # the sample
    tokenizer: CodeTokenizer
    codes: pl.DataFrame  # as `recognised` gives them
    facts: pl.DataFrame  # example, code_id, events, the last value, days to the newest and oldest, and its code's

    @classmethod
    def of(cls, cohort: Cohort, tokenizer: CodeTokenizer) -> "Tally":
        sample, codes = one_for_each_patient(cohort), recognised(cohort, tokenizer)
        facts = pl.concat(_facts(part, codes) for part in sample.parts())
        about = codes.select(
            "token", "unseen", "unknown", "is_covariate", "has_scale", pl.col("kind").cast(pl.Categorical)
        )
        return cls(sample, tokenizer, codes, facts.hstack(about[facts["code_id"]]))

    @property
    def people(self) -> pl.DataFrame:
        return self.cohort.examples

    @cached_property
    def recorded(self) -> pl.DataFrame:
        """The facts that come from claims, and not from a patient column."""
        return self.facts.filter(~pl.col("is_covariate"))

    @cached_property
    def readings(self) -> pl.DataFrame:
        """The facts whose values the model can read."""
        return self.facts.filter("has_scale", pl.col("value").is_not_null())

    @cached_property
    def kinds(self) -> dict[str, int]:
        """How many patients have a fact of each kind that the model knows."""
        known = self.facts.filter(~pl.col("unknown")).group_by("kind").agg(pl.col("example").n_unique())
        with_values = self.readings.filter(~pl.col("is_covariate"))["example"].n_unique()
        return dict(sorted(known.rows())) | {VALUES: with_values}

    def carriers(self) -> pl.DataFrame:
        """How many `patients` have each `name`."""
        facts = self.facts.select("example", self.codes["name"].cast(pl.Categorical).gather(self.facts["code_id"]))
        return facts.group_by("name").agg(patients=pl.col("example").n_unique()).cast({"name": pl.String})

    def scores(self, predicted: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        """The sample's own rows of `predict`'s."""
        wanted = self.people.lazy().select("example", *_PERSON)
        rows = predicted.lazy().select(*_PERSON, "risk", "rationale")
        return rows.join(wanted, on=_PERSON, nulls_equal=True).collect(engine="streaming").sort("example")

    def reasons(self, scores: pl.DataFrame) -> pl.DataFrame:
        """One row for each reason in the `scores`, with its `row` there and its code's columns."""
        reasons = scores.select("rationale").with_row_index("row").explode("rationale").unnest("rationale")
        return reasons.select("row", *FACT, "effect", "contribution", "pattern").join(self.codes, on=FACT)

    def courses(self, scores: pl.DataFrame) -> pl.DataFrame:
        """Each `pattern` in the `scores`, the `patients` who have it, and the `net` that it adds to the mean risk."""
        found = self.reasons(scores).drop_nulls("pattern").group_by("pattern")
        counts = found.agg(patients=pl.col("row").n_unique(), net=pl.col("contribution").sum() / len(scores))
        return counts.sort("patients", "pattern", descending=[True, False])
