"""The regression that an analyst would fit to the codes that occur."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.baselines import best_regression
from ehr_rationale.schema import TRAIN, VAL
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.matrix import MAX_EXAMPLES, presence
from ehr_rationale.tokens.examples import CONTEXT
from ehr_rationale.tokens.facts import CodeTokenizer
from ehr_rationale.vocab.systems import KEY


@dataclass(frozen=True)
class Regression:
    weights: pl.DataFrame  # code_system, code, weight; the last rows, with no code, are age, sex and the intercept

    @classmethod
    def fit(cls, cohort: Cohort, tokenizer: CodeTokenizer) -> "Regression":
        """On every code, age and sex, with the kind and strength of its penalty chosen on validation."""
        train, val = (cohort.where(split=split).sample(MAX_EXAMPLES) for split in (TRAIN, VAL))
        features = [
            sparse.hstack([presence(c), tokenizer.spec.demographics.context(c.examples)], format="csr")
            for c in (train, val)
        ]
        labels = [c.examples["label"].to_numpy() for c in (train, val)]
        model = best_regression(features[0], labels[0], features[1], labels[1])
        names = pl.concat([cohort.codes.select(KEY), cohort.codes.select(KEY).clear(CONTEXT + 1)])
        return cls(names.with_columns(weight=np.r_[model.coef_[0], model.intercept_]))

    def risks(self, cohort: Cohort, tokenizer: CodeTokenizer) -> Array:
        by_code = cohort.codes.join(self.weights.unique(KEY), on=KEY, how="left", maintain_order="left")[
            "weight"
        ].fill_null(0)
        *context, intercept = self.weights["weight"].tail(CONTEXT + 1)
        log_odds = presence(cohort) @ by_code.to_numpy() + tokenizer.spec.demographics.context(
            cohort.examples
        ) @ np.array(context)
        return np.asarray(expit(log_odds + intercept))


def baseline_scores(cohort: Cohort, regression: Regression | None, tokenizer: CodeTokenizer) -> pl.DataFrame:
    """For each example, its number of `events` and, given a regression, that model's risk."""
    counts = [part.events.group_by("example").agg(events=pl.len()) for part in cohort.parts()]
    scores = cohort.examples.select("example")
    if counts:
        scores = scores.join(pl.concat(counts), on="example", how="left", maintain_order="left").fill_null(0)
    return scores if regression is None else scores.with_columns(regression=regression.risks(cohort, tokenizer))
