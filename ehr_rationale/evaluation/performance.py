"""The figures of `evaluate`, from a frame of scored examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.metrics.calibration import at_thresholds, calibration, population_weights
from ehr_rationale.metrics.discrimination import RESAMPLES, Bootstrap
from ehr_rationale.model.card import Card
from ehr_rationale.reports.wording import figure

AGE_BREAKS, AGE_BANDS = (18, 45, 65, 80), ("0 to 17", "18 to 44", "45 to 64", "65 to 79", "80 and over")
MAX_SUBGROUPS, SUBGROUP_RESAMPLES = 20, 200
CPNS_CODES = 25
_BASELINES = {"regression": "regression", "events": "code_count"}


def with_groups(scores: pl.DataFrame, groups: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """Age in bands, and the names of the columns that divide people into a few groups."""
    band = pl.sum_horizontal((pl.col("age") >= age for age in AGE_BREAKS), ignore_nulls=False)
    banded = scores.with_columns(age=band.replace_strict(dict(enumerate(AGE_BANDS)), return_dtype=pl.String))
    return banded, [
        name for name in ("age", "sex", *groups) if 1 < banded[name].drop_nulls().n_unique() <= MAX_SUBGROUPS
    ]


def _default_thresholds(base_rate: float) -> list[float]:
    return sorted({float(f"{risk:.2g}") for risk in (base_rate / 2, base_rate, 2 * base_rate, 0.5) if 0 < risk < 0.99})


def _performance(scores: pl.DataFrame, thresholds: Sequence[float], resamples: int) -> dict[str, Any]:
    labels, risks, weights = (scores[name].to_numpy() for name in ("label", "risk", "weight"))
    columns: dict[str, Array] = {
        name: scores[name].to_numpy() for name in ("risk", *_BASELINES) if name in scores.columns
    }
    draws = Bootstrap(labels, columns, scores["patient_id"].rle_id().to_numpy(), weights, resamples)
    baselines = {
        shown: draws.figures(name)
        | dict(zip(("difference", "difference_interval"), draws.difference("risk", name), strict=True))
        for name, shown in _BASELINES.items()
        if name in columns
    }
    return {
        "examples": len(scores),
        "cases": int(labels.sum()),
        **draws.figures("risk"),
        "baselines": baselines,
        "calibration": calibration(labels, risks, weights),
        "thresholds": at_thresholds(labels, risks, weights, thresholds),
    }


def verdict(regression: dict[str, Any] | None) -> str | None:
    if not regression or regression["difference"] is None or not regression["difference_interval"]:
        return None
    gap, (low, high) = regression["difference"], regression["difference_interval"]
    amount = f"AUC difference {figure(gap, (low, high), '+.3f')}"
    if gap < 0:
        return f"The regression wins{'' if high < 0 else ', though within chance'}: {amount}."
    return f"The model {'beats' if low > 0 else 'is level with'} the regression: {amount}."


def _rationales(scores: pl.DataFrame) -> dict[str, Any]:
    """CPNS is Theorem 2.1's difference in the true label's probability; OCPNS takes appendix A.4's CPNS + 1."""
    sizes = scores["rationale"].list.len()
    reasons = scores.select("example", "label", "rationale").filter(sizes > 0).explode("rationale").unnest("rationale")
    reasons = reasons.with_columns(cpns=pl.col("effect") * (2 * pl.col("label") - 1))
    logs = reasons.group_by("example", maintain_order=True).agg(pl.col("cpns").log1p().mean())["cpns"].to_numpy()
    by_code = reasons.group_by("code_system", "code", "description").agg(pl.col("cpns").mean(), patients=pl.len())
    return {
        "mean_codes": sizes.mean(),
        "mean_history_codes": scores["history_codes"].mean(),
        "empty_share": (sizes == 0).mean(),
        "log_ocpns": float(logs.sum()),
        "log_ocpns_per_patient": float(np.mean(logs)) if len(logs) else None,
        "cpns": by_code.sort("patients", "code", descending=[True, False]).head(CPNS_CODES).to_dicts(),
    }


def evaluation(
    scores: pl.DataFrame, groups: Sequence[str], card: Card, thresholds: Sequence[float] = (), reweigh: bool = True
) -> dict[str, Any]:
    if scores.is_empty():
        return {"auc": None, "examples": 0}
    prevalence = card.settings.training.prevalence if reweigh else None
    scores = scores.with_columns(weight=population_weights(scores["label"].to_numpy(), prevalence))
    thresholds = sorted(thresholds) or _default_thresholds(card.outcome.base_rate)
    figures = _performance(scores, thresholds, RESAMPLES)
    banded, names = with_groups(scores, groups)
    subgroups = [
        {"group": name, "value": value, **_performance(members.drop("events"), thresholds, SUBGROUP_RESAMPLES)}
        for name in names
        for (value,), members in sorted(banded.drop_nulls(name).partition_by(name, as_dict=True).items())
    ]
    return figures | {
        "verdict": verdict(figures["baselines"].get("regression")),
        "prevalence": prevalence,
        "subgroups": subgroups,
        "rationales": _rationales(scores),
    }
