"""Every reason that a cohort was shown, by the fact that the model reads it as."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from ehr_rationale.evaluation.baselines import follow_up_in
from ehr_rationale.evaluation.scored import MIN_COUNT
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import FACT
from ehr_rationale.metrics.calibration import log_odds_of
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.matrix import presence
from ehr_rationale.vocab.systems import ICD10CM

SAMPLE_EXAMPLES = 30_000
# A companion is this correlated with a reason in the histories, and is shown for under this share of its patients.
MIN_CORRELATION, MAX_SHOWN = 0.2, 0.2


def _seen_labels(cohort: Cohort, design: Design) -> pl.Series:
    """Null for someone who left before the horizon, who is neither a case nor a control."""
    labels, follow_up = cohort.examples["label"], follow_up_in(cohort, design)
    if follow_up is None:
        return labels
    return labels.set(pl.Series(follow_up.is_lost(design.horizon or 0)), None)


@dataclass(frozen=True)
class Reasons:
    cohort: Cohort
    codes: pl.DataFrame  # the cohort's, each with its `fact` and `token`; the two ICD eras' codes share a fact
    rows: pl.DataFrame  # one for each reason shown, with what it adds to the log odds, and the log odds `without` it
    tokenizer: CodeTokenizer

    @classmethod
    def of(cls, cohort: Cohort, predicted: pl.DataFrame, tokenizer: CodeTokenizer, design: Design) -> "Reasons":
        """`predicted` is in the order of the cohort's examples."""
        codes = tokenizer.look_up(cohort)
        people = cohort.examples.select("example", "patient_id", "index_date", label=_seen_labels(cohort, design))
        shown = people.hstack(predicted.select("risk", "rationale")).filter(pl.col("rationale").list.len() > 0)
        rows = shown.explode("rationale").unnest("rationale")
        risks, effects = rows["risk"].to_numpy(), rows["effect"].to_numpy()
        without, values = log_odds_of(risks - effects), pl.col("values").list
        rows = rows.select(
            *("example", "patient_id", "label", *FACT, "description", "effect", "typical"),
            log_odds=log_odds_of(risks) - without,
            without=without,
            days=(pl.col("index_date") - pl.col("dates").list.max()).dt.total_days(),
            value=values.last(),
            change=pl.when(values.len() > 1).then(values.last() - values.first()),
        )
        rows = rows.join(codes.select(*FACT, "fact"), on=FACT, maintain_order="left")
        return cls(cohort, codes, rows, tokenizer)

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
        return self._by_fact(presence(self.cohort.where(pl.col("example").is_in(people["example"].implode()))))

    @cached_property
    def facts(self) -> pl.DataFrame:
        """A row's number is its `fact`. Each goes by its commonest code, of the later ICD era if many have one."""
        codes = self.codes.with_columns(carriers=self._recorded.sum(0))
        is_later = (pl.col("code_system") == ICD10CM) & (pl.col("carriers") >= MIN_COUNT)
        named = codes.sort("fact", ~is_later, -pl.col("carriers"), "code").unique("fact", keep="first")
        titles = self.rows.unique(FACT).select(*FACT, "description")
        return named.join(titles, on=FACT, how="left").sort("fact").drop("code_id", "carriers")

    def title(self, fact: int) -> str:
        named = self.facts.row(fact, named=True)
        return str(named["description"] or self.cohort.terminology.describe(named["code_system"], named["code"]))

    @cached_property
    def companions(self) -> pl.DataFrame:
        """Each `fact` shown, with any `companion` that travels with it and is seldom shown itself; closest first."""
        present, count = self._by_fact(self._recorded), len(self._sample.examples)
        sampled = self.rows.join(self._sample.examples, on="example", how="semi")
        shown, carriers = np.bincount(sampled["fact"].to_numpy(), minlength=len(self.facts)), present.sum(0)
        # That two tests are ordered together says nothing of their values.
        is_coded = ~self.facts["token"].is_in(list(self.tokenizer.vocabulary.scales)).to_numpy()
        reasons = np.flatnonzero(is_coded & (shown >= MIN_COUNT))
        idle = np.flatnonzero(is_coded & (shown < MAX_SHOWN * carriers))
        pairs = (present[:, reasons].T @ present[:, idle]).tocoo()
        one, other, shares = reasons[pairs.row], idle[pairs.col], carriers / count
        spread = np.sqrt(np.maximum(shares * (1 - shares), 1e-12))
        correlation = (pairs.data / count - shares[one] * shares[other]) / (spread[one] * spread[other])
        found = pl.DataFrame({"fact": one, "companion": other, "together": pairs.data, "correlation": correlation})
        is_close = (correlation >= MIN_CORRELATION) & (pairs.data >= MIN_COUNT) & (one != other)
        found = found.filter(is_close).cast({"fact": pl.UInt32, "companion": pl.UInt32})
        return found.sort(-pl.col("correlation"), "fact", "companion")
