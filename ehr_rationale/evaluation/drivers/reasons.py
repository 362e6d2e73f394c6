"""Every reason that a cohort was shown, by the fact that the model reads it as."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from ehr_rationale.evaluation.baselines import follow_up_in
from ehr_rationale.evaluation.scored import PATIENTS
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import CONCEPT, FACT
from ehr_rationale.metrics.calibration import log_odds_of
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.matrix import presence
from ehr_rationale.vocab.systems import ICD10CM, KEY

SAMPLE_EXAMPLES = 30_000
# A companion is this correlated with a reason in the histories, and is shown for under this share of its patients.
MIN_CORRELATION, MAX_SHOWN = 0.2, 0.2


def risk_of(log_odds: pl.Expr) -> pl.Expr:
    return 1 / (1 + (-log_odds).exp())


def _people(cohort: Cohort, predicted: pl.DataFrame, design: Design) -> pl.DataFrame:
    """Someone who left before the horizon has no `outcome`, and weighs as a control for the part that they stayed."""
    people = cohort.examples.with_columns(*predicted["risk", "baseline"], outcome="label", weight=1.0)
    if (follow_up := follow_up_in(cohort, design)) is None:
        return people
    stayed = pl.when(pl.Series(follow_up.is_lost(design.horizon or 0))).then(pl.col("followup_days") / design.horizon)
    outcome = pl.when(stayed.is_null()).then("label")
    return people.with_columns(outcome=outcome, label=outcome.fill_null(0), weight=stayed.fill_null(1))


def _entries(people: pl.DataFrame, rationales: pl.Series) -> pl.DataFrame:
    """One row for each code shown. A code of a course has its share of the log odds, since its effect is everyone's."""
    risks, baselines = people["risk"].to_numpy(), people["baseline"].to_numpy()
    whole = log_odds_of(risks)
    added = whole - log_odds_of(baselines)
    slopes = np.divide(risks - baselines, added, out=risks * (1 - risks), where=np.abs(added) > 1e-9)
    shown = people.select("example", "patient_id", "index_date", "risk", label="outcome", whole=whole, slope=slopes)
    rows = shown.with_columns(rationales).filter(pl.col("rationale").list.len() > 0)
    rows = rows.explode("rationale").unnest("rationale")
    own = pl.col("whole") - log_odds_of((rows["risk"] - rows["effect"]).to_numpy())
    values = pl.col("values").list
    return rows.select(
        *("example", "patient_id", "label", *FACT, "description", "effect", "typical", "risk", "whole"),
        course="pattern",
        log_odds=pl.when(pl.col("pattern").is_null()).then(own).otherwise(pl.col("contribution") / pl.col("slope")),
        days=(pl.col("index_date").dt.date() - pl.col("dates").list.max()).dt.total_days(),
        value=values.last(),
        change=pl.when(values.len() > 1).then(values.last() - values.first()),
    )


@dataclass(frozen=True)
class Reasons:
    cohort: Cohort
    people: pl.DataFrame  # its examples, with their `risk`, `baseline` and a `weight`
    codes: pl.DataFrame  # the cohort's, each with its `fact` and `token`; the two ICD eras' codes share a fact
    entries: pl.DataFrame  # one for each code shown
    tokenizer: CodeTokenizer

    @classmethod
    def of(cls, cohort: Cohort, predicted: pl.DataFrame, tokenizer: CodeTokenizer, design: Design) -> "Reasons":
        """`predicted` is in the order of the cohort's examples."""
        codes, people = tokenizer.look_up(cohort), _people(cohort, predicted, design)
        entries = _entries(people, predicted["rationale"]).join(codes[*FACT, "fact"], on=FACT, maintain_order="left")
        return cls(cohort, people, codes, entries, tokenizer)

    def people_besides(self, others: pl.DataFrame) -> pl.DataFrame:
        return self.people.join(others, on="example", how="anti", maintain_order="left")

    @cached_property
    def members(self) -> pl.DataFrame:
        """Each `course`, with the number that it has as a `fact`, and each `member` fact; the commonest first."""
        found = self.entries.drop_nulls("course").group_by("course", member="fact").agg(patients=PATIENTS)
        numbers = (pl.col("course").rank("dense") + self.codes["fact"].max()).cast(pl.UInt32)
        return found.with_columns(fact=numbers).sort("fact", "patients", "member", descending=[False, True, False])

    @cached_property
    def rows(self) -> pl.DataFrame:
        """One for each row of each page, with what it adds to the log odds, and the log odds `without` it."""
        courses = (
            self.entries.drop("fact")
            .join(self.members["course", "fact"].unique(), on="course", maintain_order="left")
            .group_by("example", "fact", maintain_order=True)
            .agg(pl.first("patient_id", "label", "risk", "whole"), pl.sum("log_odds"), pl.min("days"))
            .with_columns(effect=pl.col("risk") - risk_of(pl.col("whole") - pl.col("log_odds")))
        )
        rows = pl.concat([self.entries.filter(pl.col("course").is_null()), courses], how="diagonal")
        return rows.with_columns(without=pl.col("whole") - pl.col("log_odds")).drop("course", "risk", "whole")

    @cached_property
    def _sample(self) -> Cohort:
        return self.cohort.sample(SAMPLE_EXAMPLES)

    @cached_property
    def _recorded(self) -> sparse.csr_array:
        return presence(self._sample)

    def _by_fact(self, recorded: sparse.csr_array) -> sparse.csc_array:
        facts = self.codes["fact"].to_numpy()
        shape = (len(facts), len(self.facts))
        read_as = sparse.csr_array((np.ones(len(facts)), (np.arange(len(facts)), facts)), shape=shape)
        return (recorded @ read_as).sign().tocsc()

    def present(self, people: pl.DataFrame) -> sparse.csc_array:
        """[people, facts]: 1 where the history has it. `people` are some of the cohort's examples."""
        chosen = self.cohort.where(pl.col("example").is_in(people["example"].implode()))
        return self._by_fact(presence(chosen))

    @cached_property
    def facts(self) -> pl.DataFrame:
        """A row's number is its `fact`, and the courses come last.

        A concept goes by its name, and any other by its commonest code, of the later ICD era if many have one.
        """
        codes = self.codes.with_columns(carriers=self._recorded.sum(0))
        is_later = (pl.col("code_system") == ICD10CM) & (pl.col("carriers") >= MIN_PEOPLE)
        ranked = codes.sort("fact", ~is_later, -pl.col("carriers"), "code")
        scale = len(self.people) / max(1, len(self._sample.examples))
        named = ranked.with_columns(pl.sum("carriers").over("fact") * scale).unique("fact", keep="first")
        named = named.join(self.entries.unique(FACT)[*FACT, "description"], on=FACT, how="left").drop("code_id")
        known = self.tokenizer.vocabulary.table[named["token"]]
        is_concept = pl.lit(known["code_system"] == CONCEPT)
        named = named.with_columns(
            pl.when(is_concept).then(known[name]).otherwise(name) for name in (*KEY, "description")
        )
        leading = self.members.unique("fact", keep="first").join(named, left_on="member", right_on="fact")
        courses = leading.drop("member", "patients").with_columns(carriers=0.0, unseen=False)
        return pl.concat([named, courses], how="diagonal").sort("fact")

    def title(self, fact: int) -> str:
        named = self.facts.row(fact, named=True)
        return str(named["description"] or self.cohort.terminology.describe(named["code_system"], named["code"]))

    @cached_property
    def companions(self) -> pl.DataFrame:
        """Each `fact` shown, with any `companion` that travels with it and is seldom shown itself; closest first."""
        present, count = self._by_fact(self._recorded), len(self._sample.examples)
        sampled = self.entries.join(self._sample.examples, on="example", how="semi")
        shown, carriers = np.bincount(sampled["fact"].to_numpy(), minlength=len(self.facts)), present.sum(0)
        # That two tests are ordered together says nothing of their values.
        is_coded = ~self.facts["token"].is_in(list(self.tokenizer.vocabulary.scales)).to_numpy()
        reasons = np.flatnonzero(is_coded & (shown >= MIN_PEOPLE))
        idle = np.flatnonzero(is_coded & (shown < MAX_SHOWN * carriers))
        pairs = (present[:, reasons].T @ present[:, idle]).tocoo()
        one, other, shares = reasons[pairs.row], idle[pairs.col], carriers / count
        spread = np.sqrt(np.maximum(shares * (1 - shares), 1e-12))
        correlation = (pairs.data / count - shares[one] * shares[other]) / (spread[one] * spread[other])
        found = pl.DataFrame({"fact": one, "companion": other, "together": pairs.data, "correlation": correlation})
        is_close = (correlation >= MIN_CORRELATION) & (pairs.data >= MIN_PEOPLE) & (one != other)
        found = found.filter(is_close).cast({"fact": pl.UInt32, "companion": pl.UInt32})
        return found.sort(-pl.col("correlation"), "fact", "companion")
