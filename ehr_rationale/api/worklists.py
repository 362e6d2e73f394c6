"""`worklist`: the patients at highest risk, or those who have lately become so."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ehr_rationale.api.scoring_options import warn_without_cohort
from ehr_rationale.errors import InputError
from ehr_rationale.observer import counted, log
from ehr_rationale.reports.service import worklist_reason
from ehr_rationale.reports.wording import percent, warn_of_faults
from ehr_rationale.runs.run import Run
from ehr_rationale.settings.base import Frozen, validated

if TYPE_CHECKING:
    from ehr_rationale.reading.sources.tables import Input, Inputs

REASONS = 3
HIGH_PERCENTILE = 90


class _Recent(Frozen):
    from_date: dt.date


def worklist(
    run: Path | str | None = None,
    *,
    cohort: "Inputs | None" = None,
    patients: "Inputs | None" = None,
    enrolment: "Inputs | None" = None,
    top: int = 20,
    split: str | None = None,
    since: "Input | None" = None,
    threshold: float | None = None,
    from_date: dt.date | str | None = None,
    **options: Any,
) -> pl.DataFrame:
    """The patients at highest risk on their latest index date, with the facts that raise it most.

    With `since`, an earlier result of `predict`, only those who have reached the `threshold` since then.
    With `from_date`, only those whose index date is that day or later, such as recent discharges.
    """
    if top < 1:
        raise InputError("--top is the number of patients to list, and at least 1.")
    if threshold is not None and not 0 < threshold < 1:
        raise InputError("A --threshold is a risk between 0 and 1, such as 0.2.")
    opened, earlier = Run.open(run), None
    if since is not None:
        from ehr_rationale.monitoring.earlier import read_earlier

        earlier, threshold = read_earlier(since), threshold or _high_risk(opened)
    shards = _predicted(opened, cohort, patients, enrolment, split, options)
    if from_date is not None:
        is_recent = pl.col("index_date") >= validated(_Recent, {"from_date": from_date}).from_date
        shards = (shard.filter(is_recent) for shard in shards)
    highest = _highest(shards, top, threshold or 0, earlier)
    if cohort is None:
        warn_of_faults(opened.card)
    return _with_reasons(highest).with_row_index("rank", 1)


def _high_risk(run: Run) -> float:
    if not run.card.outcome.percentiles:
        raise InputError("This run does not say what a high risk is. Give --threshold, or a run trained on claims.")
    threshold = run.card.outcome.percentiles[HIGH_PERCENTILE - 1]
    log.info("A high risk is %s or more, as in the highest tenth in validation. See --threshold.", percent(threshold))
    return threshold


def _predicted(
    run: Run,
    cohort: "Inputs | None",
    patients: "Inputs | None",
    enrolment: "Inputs | None",
    split: str | None,
    options: Mapping[str, Any],
) -> Iterator[pl.LazyFrame]:
    """Each frame holds whole patients."""
    if cohort is None:
        warn_without_cohort(run, {"patients": patients, "enrolment": enrolment}, options)
        scores = run.scores().with_columns(outside_study=pl.lit(None, pl.String))
        yield scores if split is None else scores.filter(split=split)
        return
    from ehr_rationale.api.inputs import Claims
    from ehr_rationale.api.predicting import predicted_shards

    others = {name: value for name, value in options.items() if name != "all_codes"}
    claims, all_codes = Claims(cohort, patients, enrolment), bool(options.get("all_codes"))
    yield from (shard.lazy() for shard in predicted_shards(run, claims, others, split, all_codes))


def _highest(shards: Iterator[pl.LazyFrame], top: int, threshold: float, earlier: pl.DataFrame | None) -> pl.DataFrame:
    is_inside, is_listed = pl.col("outside_study").is_null(), pl.col("risk") >= threshold
    counted_as = {"outside": ~is_inside}
    if earlier is not None:
        is_listed &= (pl.col("earlier_risk") < threshold).fill_null(True)
        counted_as["known"] = pl.col("earlier_risk").is_not_null()
    counted_as["listed"] = is_inside & is_listed
    counts, tops = Counter[str](), []
    for shard in shards:
        latest = shard.filter(pl.col("patient_id").is_last_distinct())
        latest = latest if earlier is None else latest.join(earlier.lazy(), on="patient_id", how="left")
        counts.update(
            latest.select(**{name: rows.sum() for name, rows in counted_as.items()}).collect().row(0, named=True)
        )
        tops.append(_first(latest.filter(is_inside, is_listed), top).collect())
    if counts["outside"]:
        log.warning("The worklist leaves out %s outside the study.", counted(counts["outside"], "patient"))
    if earlier is not None and not counts["known"]:
        log.warning("None of these patients is in the --since file, so all count as new. Check that its ids match.")
    if threshold and counts["listed"] > top:
        log.info("These are the first %s of %s patients. See --top.", f"{top:,}", f"{counts['listed']:,}")
    return _first(pl.concat(tops).lazy(), top).collect()


def _first(scores: pl.LazyFrame, top: int) -> pl.LazyFrame:
    return scores.sort("risk", "patient_id", descending=[True, False]).head(top)


def _with_reasons(highest: pl.DataFrame) -> pl.DataFrame:
    raising = [[reason for reason in reasons if reason["effect"] > 0] for reasons in highest["rationale"].to_list()]

    def worded(rationales: list[list[dict[str, Any]]]) -> pl.Series:
        lines = [[worklist_reason(reason) for reason in reasons[:REASONS]] for reasons in rationales]
        return pl.Series(lines, dtype=pl.List(pl.String))

    lines = worded(raising)
    reasons = {f"reason_{n + 1}": lines.list.get(n, null_on_oob=True) for n in range(REASONS)}
    listed = highest.select("patient_id", "index_date", "risk", **reasons, thin_history="thin_history")
    if "earlier_risk" not in highest.columns:
        return listed
    from ehr_rationale.monitoring.earlier import new_facts

    news = worded(list(map(new_facts, raising, highest["earlier_rationale"].to_list())))
    return listed.with_columns(highest["earlier_risk"], new_facts=news)
