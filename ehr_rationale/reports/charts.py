"""The report's curves, as inline SVG. They are drawn on a coarse grid, so that no step is one patient."""

import io
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ehr_rationale.arrays import Array
from ehr_rationale.evaluation.scored import MIN_COUNT
from ehr_rationale.metrics.calibration import at_thresholds, calibration_curve, population_weights
from ehr_rationale.model.card import Card

POINTS, CALIBRATION_BINS, PATIENTS_PER_BIN = 60, 10, 50
_LINES = {
    "risk": {"label": "Model", "color": "#1f5fa8", "linewidth": 2},
    "regression": {"label": "Regression", "color": "#c2571a", "linewidth": 1.2},
}
_GUIDE: dict[str, Any] = {"color": "#888888", "linestyle": "--", "linewidth": 1}


def _axes(x_label: str, y_label: str) -> Any:
    axes = Figure(figsize=(4.3, 3.5), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _svg(axes: Any) -> str:
    axes.legend(frameon=False)
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ehr-rat"}):
        axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _sweep(labels: Array, risks: Array, weights: Array, thresholds: Array) -> pl.DataFrame:
    return pl.DataFrame(
        at_thresholds(labels, risks, weights, np.clip(thresholds, 0, 1 - 1e-9).tolist()), infer_schema_length=None
    )


def charts(scores: pl.DataFrame, card: Card) -> dict[str, str]:
    labels = scores["label"].to_numpy()
    prevalence = card.settings.training.prevalence
    weights = population_weights(labels, prevalence)
    roc, precision = _axes("False positive rate", "Sensitivity"), _axes("Sensitivity", "Positive predictive value")
    calibration, decision = (
        _axes("Predicted risk", "Observed rate"),
        _axes("Risk threshold", "Net benefit per 100 patients"),
    )
    risks, rate = scores["risk"].to_numpy(), float(np.average(labels, weights=weights))
    thresholds = np.linspace(rate / 10, min(0.9, max(3 * rate, np.quantile(risks, 0.99))), POINTS)
    for name, style in _LINES.items():
        values = scores[name].to_numpy()
        steps = np.linspace(0, 1, int(np.clip(labels.sum() // MIN_COUNT, 2, POINTS)), endpoint=False)
        curve = _sweep(labels, values, weights, np.r_[0, np.quantile(values[labels == 1], steps)])
        roc.plot([*(1 - curve["specificity"]), 0], [*curve["sensitivity"], 0], **style)
        precision.plot(curve["sensitivity"], curve["ppv"], **style)
        # The regression is not corrected for prevalence, so its risks would not be comparable.
        if name == "risk" or prevalence is None:
            bins = pl.DataFrame(
                calibration_curve(
                    labels, values, weights, int(np.clip(len(labels) // PATIENTS_PER_BIN, 1, CALIBRATION_BINS))
                )
            )
            calibration.plot(bins["risk"], bins["observed"], marker="o", markersize=4, **style)
            benefit = _sweep(labels, values, weights, thresholds)
            decision.plot(thresholds, benefit["net_benefit"], **style)
    top = max(calibration.get_xlim()[1], calibration.get_ylim()[1])
    roc.plot([0, 1], [0, 1], label="Chance", **_GUIDE)
    precision.axhline(rate, label="Base rate", **_GUIDE)
    precision.set(xlim=(0, 1), ylim=(0, 1))
    calibration.plot([0, top], [0, top], label="Perfect", **_GUIDE)
    decision.plot(thresholds, benefit["net_benefit_all"], label="Flag everyone", **_GUIDE)
    decision.axhline(0, label="Flag no one", color="#444444", linewidth=1)
    decision.set_ylim(-rate / 5, rate * 1.05)
    decision.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return {
        "ROC curve": _svg(roc),
        "Precision and recall": _svg(precision),
        "Calibration": _svg(calibration),
        "Decision curve": _svg(decision),
    }
