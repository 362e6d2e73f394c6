"""The report's curves, as inline SVG. They are drawn on a coarse grid, so that no step is one patient."""

import io
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ehr_rationale.arrays import Array
from ehr_rationale.evaluation.performance import risk_groups
from ehr_rationale.evaluation.scored import SMALLER_CLASS, Scored, weighted_mean
from ehr_rationale.metrics.calibration import at_thresholds
from ehr_rationale.reports.value_curves import ValueCurve
from ehr_rationale.reports.wording import printable
from ehr_rationale.rivals.names import IS_RISK, NAMES, SCREEN

POINTS = 60
BLUE, ORANGE, RED = "#1f5fa8", "#c2571a", "#b3261e"
_GUIDE: dict[str, Any] = {"color": "#888888", "linestyle": "--", "linewidth": 1}
Styles = dict[str, dict[str, Any]]  # by column of the scores


def _axes(x_label: str, y_label: str, size: tuple[float, float] = (4.6, 3.1)) -> Any:
    axes = Figure(figsize=size, layout="constrained").subplots()
    # Units are users' text, in which a dollar sign is no formula.
    axes.set_xlabel(printable(x_label), parse_math=False)
    axes.set_ylabel(y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{100 * share:z.3g}%")
    return axes


def _svg(axes: Any) -> str:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ehr-rat"}):
        axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _sweep(scores: pl.DataFrame, name: str, thresholds: Array) -> pl.DataFrame:
    labels, risks, weights = (scores[column].to_numpy() for column in ("label", name, "weight"))
    found = at_thresholds(labels, risks, weights, np.clip(thresholds, 0, 1 - 1e-9).tolist())
    return pl.DataFrame(found, infer_schema_length=None)


def _discrimination(scores: pl.DataFrame, styles: Styles, min_count: int) -> tuple[Any, Any]:
    roc, precision = _axes("False positive rate", "Sensitivity"), _axes("Sensitivity", "Positive predictive value")
    count = int(np.clip(scores.select(SMALLER_CLASS).item() // min_count, 2, POINTS))
    for name, style in styles.items():
        steps = np.quantile(scores.filter(label=1)[name], np.linspace(0, 1, count, endpoint=False))
        curve = _sweep(scores, name, np.r_[0, steps])
        roc.plot([*(1 - curve["specificity"]), 0], [*curve["sensitivity"], 0], **style)
        precision.plot(curve["sensitivity"], curve["ppv"], **style)
    roc.plot([0, 1], [0, 1], label="Chance", **_GUIDE)
    precision.axhline(weighted_mean(scores, "label"), label="Outcome rate", **_GUIDE)
    precision.set(xlim=(0, 1), ylim=(0, 1))
    return roc, precision


def _calibration(scores: pl.DataFrame, styles: Styles, min_count: int) -> Any:
    axes = _axes("Predicted risk", "Observed rate")
    for name, style in styles.items():
        groups = risk_groups(scores, name, min_count)
        risks, observed = ([weighted_mean(group, column) for group in groups] for column in (name, "label"))
        axes.plot(risks, observed, marker="o", markersize=4, **style)
    top = min(1, max(axes.get_xlim()[1], axes.get_ylim()[1]))
    axes.plot([0, top], [0, top], label="Perfect", **_GUIDE)
    return axes


def _decision(scores: pl.DataFrame, styles: Styles) -> Any:
    axes, rate = _axes("Risk threshold", "Net benefit per 100 patients"), weighted_mean(scores, "label")
    thresholds = np.linspace(rate / 10, min(0.9, max(3 * rate, np.quantile(scores["risk"], 0.99))), POINTS)
    for name, style in styles.items():
        curve = _sweep(scores, name, thresholds)
        axes.plot(thresholds, curve["net_benefit"], **style)
    axes.plot(thresholds, curve["net_benefit_all"], label="Flag everyone", **_GUIDE)
    axes.axhline(0, label="Flag no one", color="#444444", linewidth=1)
    axes.set_ylim(-rate / 5, rate * 1.05)
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:z.3g}")
    return axes


def performance_charts(scored: Scored, min_count: int) -> dict[str, str]:
    """The model, beside the rival that did best on validation among those that give risks and are no part of it."""
    styles: Styles = {"risk": {"label": "Model", "color": BLUE, "linewidth": 2}}
    rivals = [name for name in scored.rivals if name in IS_RISK and name != SCREEN]
    if rival := max(rivals, key=lambda name: scored.validation_aucs.get(name) or 0, default=None):
        styles[rival] = {"label": NAMES[rival], "color": ORANGE, "linewidth": 1.2}
    roc, precision = _discrimination(scored.scores, styles, min_count)
    charts = {
        "ROC curve": roc,
        "Calibration": _calibration(scored.scores, styles, min_count),
        "Precision and recall": precision,
        "Decision curve": _decision(scored.scores, styles),
    }
    for axes in charts.values():
        axes.legend(frameon=False, fontsize=9)
    return {name: _svg(axes) for name, axes in charts.items()}


def value_chart(curve: ValueCurve) -> str:
    axes, groups = _axes(curve.axis, "", size=(3.1, 2.3)), curve.groups
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.plot(groups["value"], groups["risk"], color=BLUE, linewidth=2)
    axes.plot(curve.outcomes["value"], curve.outcomes["observed"], "o", color="#1d2430", markersize=4)
    axes.plot(groups["value"], groups["points"], color=RED, linewidth=1.2)
    axes.axhline(0, color="#444444", linewidth=0.6)
    if curve.typical is not None:
        axes.axvline(curve.typical, **_GUIDE)
    return _svg(axes)
