"""What the model is measured against: for each example, every rival's score and a weight for censoring."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import auc
from ehr_rationale.observer import counted, log
from ehr_rationale.risk.censoring import FollowUp, statuses
from ehr_rationale.rivals.names import CODE_COUNT, INCUMBENT, NAMES
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import Examples, TokenSpace

if TYPE_CHECKING:
    from ehr_rationale.model.fitting import Fit


def follow_up_in(cohort: Cohort, design: Design) -> FollowUp | None:
    """None where everyone's outcome is known, as in another cohort that has labels alone."""
    if not design.time_to_event or "followup_days" not in cohort.examples.columns:
        return None
    return FollowUp.of(cohort.examples)


def censoring_weights(cohort: Cohort, examples: Examples, space: TokenSpace, design: Design) -> Array:
    """Estimated afresh, since the weights that training used leave the test patients out."""
    follow_up, horizon = follow_up_in(cohort, design), design.horizon or 0
    if follow_up is None:
        return np.ones(len(examples))
    return statuses(examples, space, follow_up, horizon)[horizon].weights


def _code_counts(cohort: Cohort) -> pl.Series:
    counts = [
        part.examples.join(part.events.group_by("example").len(), on="example", how="left", maintain_order="left")
        for part in cohort.parts()
    ]
    return pl.concat([pl.Series(dtype=pl.UInt32), *(count["len"] for count in counts)]).fill_null(0)


def _incumbent(people: pl.DataFrame) -> pl.Series | None:
    if INCUMBENT not in people.columns or not people[INCUMBENT].count():
        return None
    if missing := people[INCUMBENT].null_count():
        splits = people["split"].drop_nulls().unique().to_list() if "split" in people.columns else []
        whose = counted(missing, f"{splits[0]} patient" if len(splits) == 1 else "patient")
        log.warning("The incumbent score is missing for %s, and its median stands in.", whose)
    return people[INCUMBENT].fill_null(people[INCUMBENT].median())


def baseline_scores(cohort: Cohort, risks: Mapping[str, Array], weights: Array) -> pl.DataFrame:
    """In the order of the cohort's examples. `risks` are the fitted rivals'."""
    columns = {"weight": weights, **risks, INCUMBENT: _incumbent(cohort.examples), CODE_COUNT: _code_counts(cohort)}
    present = {name: pl.Series(values) for name, values in columns.items() if values is not None}
    return cohort.examples.select("example").with_columns(**present)


def standings(done: "Fit", split: str) -> pl.DataFrame:
    """The baselines of one of the splits that a model was fitted with."""
    material, examples = done.material, done.material.part(split)
    risks = done.rivals.risks(examples, material.tokenizer.space, done.model.scorecard) if len(examples) else {}
    cohort = replace(material.cohort, examples=material.cohort.examples[material.rows(split)])
    return baseline_scores(cohort, risks, examples.weights.astype(float))


def rival_aucs(baselines: pl.DataFrame, labels: Array) -> dict[str, float | None]:
    weights = baselines["weight"].to_numpy()
    return {name: auc(labels, baselines[name].to_numpy(), weights) for name in NAMES if name in baselines.columns}
