"""How an external cohort differs from the one a model was trained on."""

from typing import Any

import polars as pl

from ehr_rationale.evaluation.scored import Scored, weighted_mean
from ehr_rationale.monitoring.tally import Tally
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import TEST
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.systems import KEY

CODES_LISTED = 8


def _shares(cohort: Cohort, run: Run, name: str, min_count: int) -> pl.DataFrame:
    """Of people. NaN where they are a few."""
    tally, people = Tally.of(cohort, run.tokenizer), pl.col("example").n_unique()
    facts = tally.facts.select("example", "code_id").join(cohort.codes, on="code_id")
    share = pl.when(people >= min_count).then(people / len(tally.people)).otherwise(float("nan"))
    return facts.group_by(KEY).agg(share.alias(name))


def shift(run: Run, scored: Scored, min_count: int) -> dict[str, Any]:
    cohort, scores = scored.cohort, scored.scores
    figures: dict[str, Any] = {
        "base_rate_trained": run.card.outcome.base_rate,
        "base_rate_here": weighted_mean(scores, "label"),
        "codes_per_patient_here": scores["history_codes"].mean(),
        "unseen_share": int(scores["unseen_codes"].sum()) / max(1, int(scores["history_codes"].sum())),
    }
    if not run.is_whole:
        return figures
    is_seen = pl.col("split") != TEST  # a recalibrated run has no training split
    trained, here = (
        _shares(run.cohort.where(is_seen), run, "trained", min_count),
        _shares(cohort, run, "here", min_count),
    )
    both = trained.join(here, on=KEY, how="full", coalesce=True).fill_null(0).fill_nan(None)
    change = (pl.col("here").fill_null(0) - pl.col("trained").fill_null(0)).abs()
    moved = both.filter(change > 0).sort(-change, *KEY).head(CODES_LISTED).to_dicts()
    return figures | {
        "codes_per_patient_trained": run.scores().filter(is_seen).select(pl.mean("history_codes")).collect().item(),
        "codes": [row | {"description": cohort.terminology.describe(row["code_system"], row["code"])} for row in moved],
    }
