"""A sample of a cohort, boiled down to one row for each patient's fact. Both sides of a comparison are made here."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from ehr_rationale.facts.readings import totalled
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import FACT
from ehr_rationale.monitoring.recognition import VALUES, recognised
from ehr_rationale.study.cohort import Cohort, Part
from ehr_rationale.vocab.systems import COVARIATE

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
    no_values = pl.lit(None, pl.Float64)
    events = totalled(events, codes) if "value" in events.columns else events.with_columns(value=no_values)
    last_value = pl.col("value").last(ignore_nulls=True)
    facts = events.group_by("example", "code_id").agg(pl.col("date").max(), last_value, events=pl.len())
    index_dates = part.examples["index_date"].gather(part.examples["example"].search_sorted(facts["example"]))
    return facts.with_columns(days=(index_dates - pl.col("date")).dt.total_days()).drop("date")


@dataclass(frozen=True)
class Tally:
    cohort: Cohort  # the sample
    tokenizer: CodeTokenizer
    codes: pl.DataFrame  # as `recognised` gives them
    facts: pl.DataFrame  # example, code_id, events, days since the last, the last value, and the code's columns

    @classmethod
    def of(cls, cohort: Cohort, tokenizer: CodeTokenizer) -> "Tally":
        sample, codes = one_for_each_patient(cohort), recognised(cohort, tokenizer)
        facts = pl.concat(_facts(part, codes) for part in sample.parts())
        about = codes.select(
            "token",
            "unseen",
            "unknown",
            pl.col("kind").cast(pl.Categorical),
            is_covariate=pl.col("code_system") == COVARIATE,
            has_scale=pl.col("token").is_in(list(tokenizer.vocabulary.scales)) & ~pl.col("unseen"),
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

    def carriers(self, column: str) -> pl.DataFrame:
        """The `patients` who have each value of one of the codes' columns."""
        facts = self.facts.select("example", self.codes[column].cast(pl.Categorical).gather(self.facts["code_id"]))
        return facts.group_by(column).agg(patients=pl.col("example").n_unique()).cast({column: pl.String})

    def scores(self, predicted: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        """The sample's own rows of `predict`'s."""
        wanted = self.people.lazy().select("example", *_PERSON)
        rows = predicted.lazy().select(*_PERSON, "risk", "rationale")
        return rows.join(wanted, on=_PERSON, nulls_equal=True).collect(engine="streaming")

    def effects(self, scores: pl.DataFrame) -> pl.DataFrame:
        """For each code in a rationale: what it adds to the mean risk (`net`), and the same without signs (`gross`)."""
        reasons = scores.select(pl.col("rationale").explode().struct.field(*FACT, "effect")).drop_nulls("effect")
        effect = pl.col("effect") / len(self.people)
        summed = reasons.group_by(FACT).agg(net=effect.sum(), gross=effect.abs().sum())
        return summed.join(self.codes, on=FACT)
