"""How risk varies with a measurement, in groups of patients that are large enough to show."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.evaluation.scored import PATIENTS, SMALLER_CLASS, Scored
from ehr_rationale.facts.readings import totalled
from ehr_rationale.facts.tokenizer import CodeTokenizer, Encoded
from ehr_rationale.facts.vocabulary import FACT
from ehr_rationale.reports.tables import Figures
from ehr_rationale.tokens.examples import HIGHEST, LAST, LOWEST, MEAN

MOST_CURVES, MAX_EXAMPLES = 6, 50_000
PATIENTS_PER_GROUP, MIN_GROUPS = 40, 2
# Groups are narrow in the tails, which is where risk turns.
EDGES = (0.025, 0.07, 0.15, 0.3, 0.5, 0.7, 0.85, 0.93, 0.975)
CHANGE = "change"
_ASPECTS = {
    LAST: "Last reading",
    LOWEST: "Lowest reading",
    HIGHEST: "Highest reading",
    MEAN: "Mean reading",
    CHANGE: "Change from first to last",
}
# The last reading is the one that pages print, so another aspect must explain this much more to be drawn instead.
CLEAR_LEAD = 1.25


class ValueCurve(NamedTuple):
    title: str
    axis: str
    typical: float | None
    groups: pl.DataFrame  # value, observed, risk, points; by value
    outcomes: pl.DataFrame  # the same, in groups with enough cases and controls for their rate to count nobody


def _groups(rows: pl.DataFrame, aspect: str, is_enough: pl.Expr) -> pl.DataFrame:
    """A group with too few patients joins the next."""
    values, edges, lower = rows[aspect].to_numpy(), [], -np.inf

    def are_enough(chosen: np.ndarray) -> bool:
        return bool(rows.filter(chosen).select(is_enough).item())

    for edge in np.unique(np.quantile(values, EDGES, method="lower")):
        if are_enough((values > lower) & (values <= edge)) and are_enough(values > edge):
            edges.append(lower := edge)
    weight = pl.col("weight")
    means = {"observed": "label", "risk": "risk", "points": "points"}
    groups = rows.with_columns(group=np.searchsorted(edges, values)).group_by("group")
    return groups.agg(
        value=pl.col(aspect).median(),
        weight=weight.sum(),
        **{name: (weight * pl.col(column)).sum() / weight.sum() for name, column in means.items()},
    ).sort("value")


def _explained(groups: pl.DataFrame) -> float:
    """The variance of a reason's points between the groups."""
    points, weights = groups["points"].to_numpy(), groups["weight"].to_numpy()
    return float(np.average((points - np.average(points, weights=weights)) ** 2, weights=weights))


def _aspects(encoded: Encoded, codes: pl.DataFrame, tokens: Sequence[int]) -> pl.DataFrame:
    wanted = encoded.units.filter(pl.col("token").is_in(tokens), ~pl.col("unseen")).select("example", "fact", "token")
    events = totalled(encoded.events, codes).join(wanted.unique(), on=["example", "fact"], maintain_order="left")
    value = pl.col("value")
    aspects = {LAST: value.last(), LOWEST: value.min(), HIGHEST: value.max(), MEAN: value.mean()}
    return events.drop_nulls("value").group_by("example", "token").agg(**aspects, change=value.last() - value.first())


def _readings(scored: Scored, tokenizer: CodeTokenizer, tokens: Sequence[int]) -> pl.DataFrame:
    """For each patient and each of these measurements: its aspects, their outcome and risk, and the reason's points."""
    parts = tokenizer.encode(scored.cohort.sample(MAX_EXAMPLES))
    rows = pl.concat(_aspects(encoded, scored.cohort.codes, tokens) for encoded in parts)
    reasons = scored.scores.select("example", "rationale").explode("rationale").unnest("rationale")
    reasons = reasons.join(tokenizer.look_up(scored.cohort), on=FACT)
    points = reasons.group_by("example", "token").agg(points=pl.coalesce("contribution", "effect").sum())
    seen = scored.scores.filter(pl.col("weight") > 0).select("example", "patient_id", "label", "risk", "weight")
    rows = rows.join(seen, on="example").join(points, on=["example", "token"], how="left")
    return rows.with_columns(pl.col("points").fill_null(0))


def value_curves(
    scored: Scored, tokenizer: CodeTokenizer, drivers: list[Figures], min_count: int
) -> Iterator[ValueCurve]:
    """For the leading drivers that have values, each against whatever of its readings the model goes by most."""
    tokens = {row[:-1]: row[-1] for row in tokenizer.look_up(scored.cohort).select(*FACT, "token").rows()}
    measured = [(tokens.get(tuple(row[name] for name in FACT)), row) for row in drivers if row["typical"] is not None]
    leading = {token: row for token, row in measured[:MOST_CURVES] if token is not None}
    if not leading:
        return
    readings = _readings(scored, tokenizer, list(leading))
    for token, driver in leading.items():
        rows = readings.filter(token=token)
        if rows.is_empty():
            continue
        is_large = max(PATIENTS_PER_GROUP, min_count) <= PATIENTS
        by_aspect = {aspect: _groups(rows, aspect, is_large) for aspect in _ASPECTS}
        aspect = max(by_aspect, key=lambda name: _explained(by_aspect[name]) * (CLEAR_LEAD if name == LAST else 1))
        if len(by_aspect[aspect]) >= MIN_GROUPS:
            name = _ASPECTS[aspect] if (rows[LOWEST] < rows[HIGHEST]).any() else "Value"
            axis = f"{name}, {driver['unit']}" if driver["unit"] else name
            typical = None if aspect == CHANGE else driver["typical"]
            can_count = is_large & (min_count <= SMALLER_CLASS)
            outcomes = _groups(rows, aspect, can_count) if rows.select(can_count).item() else by_aspect[aspect].clear()
            yield ValueCurve(driver["description"] or driver["code"], axis, typical, by_aspect[aspect], outcomes)
