"""The figures of `evaluate`, from scored patients."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.evaluation.results import (
    Decile,
    Equity,
    Evaluation,
    Necessity,
    Performance,
    Rationales,
    Rival,
    Subgroup,
)
from ehr_rationale.evaluation.scored import (
    CASE_PATIENTS,
    CONTROL_PATIENTS,
    FOLD,
    FOLDS,
    PATIENTS,
    SMALLER_CLASS,
    Scored,
    bootstrap,
    patient_numbers,
    weighted_mean,
)
from ehr_rationale.metrics.calibration import Calibration, Flagging, at_thresholds, calibration
from ehr_rationale.metrics.discrimination import RESAMPLES, Areas
from ehr_rationale.metrics.incidence import aalen_johansen
from ehr_rationale.metrics.shares import Estimate, gap, share
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.rivals.names import CODE_COUNT
from ehr_rationale.study.cohort import GROUP_PREFIX, shown_name
from ehr_rationale.study.follow_up import LEFT, OUTCOME, FollowUp

AGE_BREAKS = (18, 45, 65, 80)
MAX_SUBGROUPS, MAX_SITES, SUBGROUP_RESAMPLES = 20, 200, 200
DECILES, PATIENTS_PER_DECILE = 10, 50
CPNS_CODES = 25


def _age_band(scores: pl.DataFrame, min_count: int) -> pl.Expr:
    """A band with few cases or controls joins the next, which says more than pooling it with a distant one would."""
    age, starts = pl.col("age"), [0]

    def is_enough(rows: pl.Expr) -> bool:
        return all(scores.filter(rows, label=label)["patient_id"].n_unique() >= min_count for label in (0, 1))

    for start in AGE_BREAKS:
        if is_enough(age.is_between(starts[-1], start, closed="left")) and is_enough(age >= start):
            starts.append(start)
    names = [*(f"{start} to {end - 1}" for start, end in pairwise(starts)), f"{starts[-1]} and over"]
    band = pl.sum_horizontal((age >= start for start in starts), ignore_nulls=False)
    return band.replace_strict(dict(enumerate(names, 1)), default=None, return_dtype=pl.String)


def with_groups(scores: pl.DataFrame, groups: Sequence[str], min_count: int) -> tuple[pl.DataFrame, list[str]]:
    """Age in bands, and the names of the columns that divide people into a few groups, or into sites."""
    banded = scores.with_columns(age=_age_band(scores, min_count))
    names = [name for name in ("age", "sex", *groups) if 1 < banded[name].drop_nulls().n_unique() <= MAX_SUBGROUPS]
    if "site" not in scores.columns or not 0 < scores["site"].drop_nulls().n_unique() <= MAX_SITES:
        return banded, names
    is_repeated = f"{GROUP_PREFIX}site" in names and scores[f"{GROUP_PREFIX}site"].equals(scores["site"])
    return banded, names if is_repeated else [*names, "site"]


def _default_thresholds(base_rate: float) -> list[float]:
    return sorted({float(f"{risk:.2g}") for risk in (base_rate / 2, base_rate, 2 * base_rate, 0.5) if 0 < risk < 0.99})


def _performance(scores: pl.DataFrame, rivals: list[str], thresholds: list[float], resamples: int) -> Performance:
    labels, risks, weights = (scores[name].to_numpy() for name in ("label", "risk", "weight"))
    draws = bootstrap(scores, ["risk", *rivals], resamples)
    return Performance(
        examples=len(scores),
        patients=scores["patient_id"].n_unique(),
        cases=int(labels.sum()),
        **draws.areas("risk")._asdict(),
        baselines={name: Rival(*draws.areas(name), *draws.difference("risk", name)) for name in rivals},
        calibration=calibration(labels, risks, weights),
        thresholds=at_thresholds(labels, risks, weights, thresholds),
    )


def _rounded(figures: Any) -> Any:
    if isinstance(figures, dict):
        return {name: _rounded(value) for name, value in figures.items()}
    if isinstance(figures, Rival):
        return Rival(*map(_rounded, figures))
    if isinstance(figures, list):
        return [_rounded(value) for value in figures]
    return round(figures, 3) if isinstance(figures, float) else figures


def _uncounted(found: Performance) -> dict[str, Any]:
    """Nothing from which the cases could be counted. An exact AUC is a fraction whose denominator would tell."""
    areas = {name: getattr(found, name) for name in (*Areas._fields, "baselines")}
    return dict(_rounded(areas), calibration=Calibration(_rounded(found.calibration.slope)))


def _outside(column: str, values: Sequence[str]) -> pl.Expr:
    return ~pl.col(column).is_in(values).fill_null(False)


def _share(scores: pl.DataFrame, flags: pl.Expr) -> Estimate:
    return share(scores.select(flags).to_series().to_numpy(), scores["weight"].to_numpy(), patient_numbers(scores))


def _equity(scores: pl.DataFrame, members: pl.Expr, threshold: float, is_pooled: bool, min_count: int) -> Equity:
    group, others, is_found = scores.filter(members), scores.filter(~members), pl.col("risk") >= threshold
    observed, expected = _share(group, pl.col("label")), weighted_mean(group, "risk")
    sensitivity, difference = _share(group.filter(label=1), is_found), None
    if others.select(SMALLER_CLASS).item() >= min_count:
        difference = gap(sensitivity, _share(others.filter(label=1), is_found))
    ratio = Estimate(*(rate / expected for rate in observed))
    return Equity(
        group["patient_id"].n_unique(), is_pooled, observed.value, expected, ratio, threshold, sensitivity, difference
    )


def _with_few_pooled(scores: pl.DataFrame, column: str, min_count: int) -> pl.DataFrame:
    """Groups too small to list join the smallest other, if subtraction would give away how few they are."""
    sizes = scores.drop_nulls(column).group_by(column).agg(people=PATIENTS).sort("people", column)
    few = sizes.filter(pl.col("people") < min_count)
    if not 0 < few["people"].sum() < min_count or len(few) == len(sizes):
        return scores
    pooled = sizes[column].cast(pl.String).head(len(few) + 1)
    return scores.with_columns(pl.col(column).cast(pl.String).replace(pooled, f"{pooled[-1]} and others"))


def _subgroups(
    scores: pl.DataFrame, column: str, rivals: list[str], thresholds: list[float], min_count: int
) -> Iterator[Subgroup]:
    """A group with too few patients is not listed, and one with too few cases or controls gets no figures.

    Its cases could still be had by subtracting the others from the whole. So the next smallest gives up the figures
    that would count its own, and what is left uncounted is large enough to hide in.
    """
    scores = _with_few_pooled(scores, column, min_count)
    parts = {value: part for (value,), part in scores.drop_nulls(column).partition_by(column, as_dict=True).items()}
    shown = [value for value, part in parts.items() if part.select(SMALLER_CLASS).item() >= min_count]
    counted = sorted(shown, key=lambda value: (len(parts[value]), value))
    rest = scores.filter(_outside(column, counted))
    if len(rest) and rest.select(SMALLER_CLASS).item() < min_count:
        counted = counted[1:]
    unflagged = [Flagging(threshold) for threshold in thresholds]
    for value, part in sorted(parts.items()):
        figures: dict[str, Any] = {"examples": len(part), "patients": part["patient_id"].n_unique()}
        figures |= {"baselines": {}, "calibration": Calibration(), "thresholds": unflagged}
        if value in shown:
            found = _performance(part, rivals, thresholds, SUBGROUP_RESAMPLES)
            figures |= vars(found) if value in counted else _uncounted(found)
            # One that gave up its counts is judged together with the few whom it hides.
            members = pl.col(column).eq_missing(value) if value in counted else _outside(column, counted)
            middle = thresholds[(len(thresholds) - 1) // 2]
            figures["equity"] = _equity(scores, members, middle, value not in counted, min_count)
        if figures["patients"] >= min_count:
            yield Subgroup(group=shown_name(column), value=value, hidden=value not in shown, **figures)


def _incidence(group: pl.DataFrame, horizon: float) -> float | None:
    """None if the last patient in view left early: the curve stops there, short of the horizon's rate."""
    follow_up = FollowUp.of(group)
    if not follow_up.reaches(horizon):
        return None
    return aalen_johansen(follow_up.days, follow_up.events == OUTCOME, follow_up.events == LEFT, horizon)


def risk_groups(scores: pl.DataFrame, by: str, min_count: int) -> list[pl.DataFrame]:
    """Tenths, lowest first. One with few cases or controls joins a neighbour, since its rate would count them."""

    def is_enough(group: pl.DataFrame) -> bool:
        return bool(group.select(SMALLER_CLASS).item() >= min_count and group["weight"].sum() > 0)

    ordered = scores.sort(by, maintain_order=True)
    bins = int(np.clip(scores["patient_id"].n_unique() // PATIENTS_PER_DECILE, 1, DECILES))
    groups: list[pl.DataFrame] = []
    for rows in np.array_split(np.arange(len(ordered)), bins):
        too_small = [groups.pop()] if groups and not is_enough(groups[-1]) else []
        groups.append(pl.concat([*too_small, ordered[rows]]))
    if len(groups) > 1 and not is_enough(groups[-1]):
        groups[-2:] = [pl.concat(groups[-2:])]
    return [group for group in groups if group["weight"].sum() > 0]


def _deciles(scored: Scored, min_count: int) -> Iterator[Decile]:
    design = scored.card.settings.design
    has_follow_up = design.time_to_event and "followup_days" in scored.scores.columns
    for group in risk_groups(scored.scores, "risk", min_count):
        incidence = _incidence(group, design.horizon or 0) if has_follow_up else None
        yield Decile(weighted_mean(group, "risk"), weighted_mean(group, "label"), incidence)


def _rationales(scores: pl.DataFrame, min_count: int) -> Rationales:
    """CPNS is Theorem 2.1's difference in the true label's probability; OCPNS takes appendix A.4's CPNS + 1."""
    size, weight = pl.col("rationale").list.len(), pl.col("weight")
    seen = scores.filter(size > 0, weight > 0).select("example", "patient_id", "label", "weight", "rationale")
    reasons = seen.explode("rationale").unnest("rationale")
    reasons = reasons.with_columns(cpns=pl.col("effect") * (2 * pl.col("label") - 1))
    logs = reasons.group_by("example", maintain_order=True).agg(pl.col("cpns").log1p().mean())["cpns"].to_numpy()
    by_code = reasons.group_by("code_system", "code", "description").agg(
        cpns=(weight * pl.col("cpns")).sum() / weight.sum(), patients=PATIENTS
    )
    # The sign of a rare code's CPNS would tell its few patients' labels.
    listed = by_code.filter(pl.col("patients") >= min_count).sort("patients", "code", descending=[True, False])
    return Rationales(
        mean_codes=scores.select(size.mean()).item(),
        mean_history_codes=scores.select(pl.mean("history_codes")).item(),
        empty_share=scores.select((size == 0).mean()).item(),
        log_ocpns=float(logs.sum()),
        log_ocpns_per_patient=float(np.mean(logs)) if len(logs) else None,
        cpns=[Necessity(*row) for row in listed.head(CPNS_CODES).rows()],
    )


def evaluation(scored: Scored, thresholds: Sequence[float] = (), min_count: int = MIN_PEOPLE) -> Evaluation:
    scores, rivals = scored.scores, scored.rivals
    thresholds = sorted(thresholds) or _default_thresholds(scored.card.outcome.base_rate)
    banded, columns = with_groups(scores.drop("rationale"), scored.cohort.groups, min_count)
    fitted = [name for name in rivals if name != CODE_COUNT or name == scored.best]
    subgroups = (one for column in columns for one in _subgroups(banded, column, fitted, thresholds, min_count))
    return Evaluation(
        **vars(_performance(scores, rivals, thresholds, RESAMPLES)),
        split=scored.split,
        case_patients=scores.select(CASE_PATIENTS).item(),
        control_patients=scores.select(CONTROL_PATIENTS).item(),
        censored=int((scores["weight"] == 0).sum()),
        best_rival=scored.best,
        validation_aucs=dict(scored.validation_aucs),
        prevalence=scored.prevalence,
        min_count=min_count,
        deciles=list(_deciles(scored, min_count)),
        subgroups=list(subgroups),
        folds=list(_subgroups(banded, FOLD, fitted, thresholds, min_count)) if scored.split == FOLDS else [],
        rationales=_rationales(scores, min_count),
    )
