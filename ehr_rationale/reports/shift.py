"""How an external cohort differs from the one a model was trained on."""

from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.evaluation.scored import Scored
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import TEST
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.matrix import MAX_EXAMPLES, presence
from ehr_rationale.vocab.systems import KEY
from ehr_rationale.vocab.titles import describe

CODES_LISTED = 8


def _shares(cohort: Cohort, name: str) -> pl.DataFrame:
    sample = cohort.sample(MAX_EXAMPLES)
    carriers = presence(sample).sum(0)
    return cohort.codes.select(KEY).with_columns(
        pl.Series(name, carriers / len(sample.examples)), pl.Series(f"{name}_count", carriers)
    )


def shift(run: Run, scored: Scored, min_count: int) -> dict[str, Any]:
    cohort, scores = scored.cohort, scored.scores
    figures: dict[str, Any] = {
        "base_rate_trained": run.card.outcome.base_rate,
        "base_rate_here": float(scores["label"].dot(scores["weight"]) or 0) / float(scores["weight"].sum() or 1),
        "codes_per_patient_here": scores["history_codes"].mean(),
        "unseen_share": int(scores["unseen_codes"].sum()) / max(1, int(scores["history_codes"].sum())),
    }
    if not run.is_whole:
        return figures
    is_seen = pl.col("split") != TEST  # a recalibrated run has no training split
    both = _shares(run.cohort.where(is_seen), "trained").join(
        _shares(cohort, "here"), on=KEY, how="full", coalesce=True
    )
    both = both.fill_null(0).filter(pl.max_horizontal("trained_count", "here_count") >= min_count)
    moved = (
        both.sort(-(pl.col("here") - pl.col("trained")).abs(), *KEY).head(CODES_LISTED).select(*KEY, "trained", "here")
    )
    return figures | {
        "codes_per_patient_trained": float(
            np.mean(run.scores().filter(is_seen).select("history_codes").collect().to_numpy())
        ),
        "codes": [row | {"description": describe(row["code_system"], row["code"])} for row in moved.to_dicts()],
    }
