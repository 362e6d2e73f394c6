"""How well the label can be told from the shape of a history, and from its last weeks.

`history` has, for each example's `row` and `code_id`, its number of `events` and its `first` and `last` dates.
"""

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import lsqr

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.discrimination import auc
from ehr_rationale.schema import TRAIN
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.follow_up import LEFT

GAPS = (0, 30, 90, 180)
_PERIODS = 8
_RIDGE_DAMPING, _RIDGE_STEPS = 8.0, 30


def _comparisons(examples: pl.DataFrame) -> list[Array]:
    """Sets of examples whose labels may be compared: each period's cases, with the controls still seen after it."""
    if not {"followup_days", "event"} <= set(examples.columns) or examples["followup_days"].has_nulls():
        return [np.arange(len(examples))]
    is_case, days = examples["label"].to_numpy() == 1, examples["followup_days"].to_numpy()
    is_lost = (examples["event"] == LEFT).fill_null(False).to_numpy()
    cases = np.flatnonzero(is_case)[np.argsort(days[is_case])]
    periods = np.array_split(cases, min(_PERIODS, len(cases)))
    return [np.r_[period, np.flatnonzero(~is_case & (~is_lost | (days >= days[period[-1]])))] for period in periods]


def _auc(labels: Array, scores: Array, comparisons: list[Array]) -> float:
    found = [auc(labels[rows], scores[rows]) for rows in comparisons]
    return float(np.mean([area for area in found if area is not None] or [0.5]))


def _shapes(cohort: Cohort, history: pl.DataFrame) -> dict[str, list[Array]]:
    """Ways to describe a history without reading a code."""
    summaries = history.group_by("row").agg(pl.sum("events"), pl.max("last"), codes=pl.len())
    people = cohort.examples.select("index_date").with_row_index("row")
    people = people.join(summaries, on="row", how="left", maintain_order="left")
    shapes = {"history length": [people[name].fill_null(0).to_numpy() for name in ("events", "codes")]}
    last, index = people["last"].cast(pl.Int32), people["index_date"].dt.date().cast(pl.Int32)
    for name, days in {"last date": last, "days since last claim": index - last, "index date": index}.items():
        if days.count():
            shapes[name] = [days.fill_null(days.median()).to_numpy()]
    # Everyone has the same labs, so their share of a history only counts its diagnoses again.
    coded = history.filter(pl.col("value").is_null()) if "value" in history.columns else history
    systems = cohort.codes["code_system"].rank("dense").gather(coded["code_id"]).to_numpy()
    rows = coded["row"].to_numpy()
    counts = [np.bincount(rows[systems == system], minlength=len(people)) for system in np.unique(systems)]
    if len(counts) > 1:
        total = np.maximum(np.sum(counts, axis=0), 1)
        shapes["code system"] = [count / total for count in counts]
    return shapes


def shape_aucs(cohort: Cohort, history: pl.DataFrame) -> dict[str, float]:
    labels, comparisons = cohort.examples["label"].to_numpy(), _comparisons(cohort.examples)
    return {
        name: 0.5 + max(abs(_auc(labels, scores, comparisons) - 0.5) for scores in ways)
        for name, ways in _shapes(cohort, history).items()
    }


def gap_aucs(cohort: Cohort, history: pl.DataFrame, min_per_class: int) -> dict[int, float]:
    """Honest risk factors fade slowly as the gap widens. A work-up for the outcome vanishes at once."""
    examples = cohort.examples
    labels, is_train = examples["label"].to_numpy(), (examples["split"] == TRAIN).to_numpy()
    days = (examples["index_date"].dt.date().gather(history["row"]) - history["first"]).dt.total_days()
    fewest = min(np.bincount(labels[rows], minlength=2).min() for rows in (is_train, ~is_train))
    # A history of hours, or one with nominal dates, would vanish whole.
    if fewest < min_per_class or 4 * (days > GAPS[1]).sum() <= len(history):
        return {}
    aucs, comparisons = {}, _comparisons(examples.filter(~is_train))
    for gap in GAPS:
        cells = history.filter(days > gap).select("row", "code_id").to_numpy().T
        codes = sparse.csr_array((np.ones(cells.shape[1]), cells), shape=(len(examples), len(cohort.codes)))
        centred = labels[is_train] - labels[is_train].mean()
        weights = lsqr(codes[is_train], centred, damp=_RIDGE_DAMPING, iter_lim=_RIDGE_STEPS)[0]
        aucs[gap] = _auc(labels[~is_train], codes[~is_train] @ weights, comparisons)
    return aucs
