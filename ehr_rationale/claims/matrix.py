"""A cohort as a sparse matrix of patients by codes, and the regression that an analyst would fit to it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit

from ehr_rationale.claims.cohort import Cohort
from ehr_rationale.claims.tokenizer import CodeTokenizer
from ehr_rationale.examples import CONTEXT, Array
from ehr_rationale.metrics.baselines import best_regression
from ehr_rationale.schema import TRAIN, VAL
from ehr_rationale.vocab.vocabulary import KEY

MAX_EXAMPLES = 100_000


def presence(cohort: Cohort, gap: int = 0) -> sparse.csr_array:
    """[examples, codes]: 1 where the code is in the history, more than `gap` days before the index date."""
    blocks = []
    for part in cohort.parts():
        events = part.events.with_columns(row=part.examples["example"].search_sorted(part.events["example"]))
        if gap:
            events = events.filter(
                (part.examples["index_date"].gather(events["row"]) - events["date"]).dt.total_days() > gap
            )
        cells = events.select("row", "code_id").unique().to_numpy().astype(np.int32)
        blocks.append(sparse.csr_array((np.ones(len(cells)), cells.T), shape=(len(part.examples), len(cohort.codes))))
    return sparse.csr_array(sparse.vstack(blocks)) if blocks else sparse.csr_array((0, len(cohort.codes)))


@dataclass(frozen=True)
class Regression:
    weights: pl.DataFrame  # code_system, code, weight; the last rows, with no code, are age, sex and the intercept

    @classmethod
    def fit(cls, cohort: Cohort, tokenizer: CodeTokenizer) -> "Regression":
        """On every code, age and sex, with the kind and strength of its penalty chosen on validation."""
        train, val = (cohort.where(split=split).sample(MAX_EXAMPLES) for split in (TRAIN, VAL))
        features = [sparse.hstack([presence(c), tokenizer.context(c.examples)], format="csr") for c in (train, val)]
        labels = [c.examples["label"].to_numpy() for c in (train, val)]
        model = best_regression(features[0], labels[0], features[1], labels[1])
        names = pl.concat([cohort.codes.select(KEY), cohort.codes.select(KEY).clear(CONTEXT + 1)])
        return cls(names.with_columns(weight=np.r_[model.coef_[0], model.intercept_]))

    def risks(self, cohort: Cohort, tokenizer: CodeTokenizer) -> Array:
        by_code = cohort.codes.join(self.weights, on=KEY, how="left", maintain_order="left")["weight"].fill_null(0)
        *context, intercept = self.weights["weight"].tail(CONTEXT + 1)
        log_odds = presence(cohort) @ by_code.to_numpy() + tokenizer.context(cohort.examples) @ np.array(context)
        return np.asarray(expit(log_odds + intercept))
