"""`worklist`: the patients at highest risk, or those who have lately become so."""

import datetime as dt
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.api.inputs import Claims, PathLike
from ehr_rationale.api.predicting import read_to_score
from ehr_rationale.api.scoring_options import scoring_settings, warn_without_cohort
from ehr_rationale.errors import InputError
from ehr_rationale.exports import SUFFIXES, check_output, write_frames, write_workbook
from ehr_rationale.files import write_text
from ehr_rationale.model.predictions import predictions
from ehr_rationale.monitoring.earlier import read_earlier
from ehr_rationale.observer import counted, log
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Input, Inputs, listed
from ehr_rationale.reports.wording import percent, warn_of_faults
from ehr_rationale.reports.worklist import Worklist
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import PREDICTIONS
from ehr_rationale.settings.base import Frozen, validated
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.description import period

HIGH_PERCENTILE = 90
_PAGE, _WORKBOOK = ".html", ".xlsx"
_INDEX = pl.col("index_date").cast(pl.Datetime("us"))


class _Recent(Frozen):
    from_date: dt.date


def worklist(
    run: PathLike | None = None,
    *,
    cohort: Inputs | None = None,
    patients: Inputs | None = None,
    enrolment: Inputs | None = None,
    top: int = 20,
    split: str | None = None,
    since: Input | None = None,
    threshold: float | None = None,
    from_date: dt.date | str | None = None,
    out: PathLike | None = None,
    all_codes: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """The living patients at highest risk on their latest index date, with the facts that raise it most.

    Anyone whose horizon has run out is left off, unless `from_date` gives the first index date to list.
    With `since`, an earlier result of `predict`, it lists only those who have reached the `threshold` since then.
    `out` may be a .html, .xlsx, .csv or .parquet file.
    """
    if top < 1:
        raise InputError("--top is the number of patients to list, and at least 1.")
    if threshold is not None and not 0 < threshold < 1:
        raise InputError("A --threshold is a risk between 0 and 1, such as 0.2.")
    if out is not None:
        inputs = [*listed(cohort), *listed(patients), *listed(enrolment), since]
        check_output(Path(out), inputs, (_PAGE, _WORKBOOK, *SUFFIXES), options)
    first_day = None if from_date is None else validated(_Recent, {"from_date": from_date}).from_date
    opened = Run.open(run)
    earlier = None if since is None else read_earlier(since, opened.card)
    lowest = threshold or (0 if since is None else _high_risk(opened))
    if cohort is None:
        warn_without_cohort(opened, {"patients": patients, "enrolment": enrolment}, options)
        warn_of_faults(opened.card)
        everyone = opened.cohort if split is None else opened.cohort.where(split=split)
    else:
        everyone = read_to_score(opened, Claims(cohort, patients, enrolment), options, Scratch(), split, all_codes)
    due = _still_due(everyone, opened, first_day, options)
    shards: Iterable[pl.LazyFrame]
    if cohort is None:
        is_due = opened.cohort.examples["example"].is_in(due.examples["example"].implode())
        shards = [opened.predictions().filter(pl.lit(is_due))]
    else:
        shards = (shard.lazy() for shard in predictions(opened.model, due, all_codes))
    rows = _highest(shards, due, top, lowest, earlier)
    found = Worklist(opened.card, rows, is_since=since is not None)
    if out is not None:
        _write(found, opened, due, Path(out))
    return found.frame()


def _high_risk(run: Run) -> float:
    if not run.card.outcome.percentiles:
        raise InputError("This run does not say what a high risk is. Give --threshold, or a run trained on claims.")
    threshold = run.card.outcome.percentiles[HIGH_PERCENTILE - 1]
    log.info("A high risk is %s or more, as in the highest tenth in validation. See --threshold.", percent(threshold))
    return threshold


def _today(cohort: Cohort, design: Design, follows_events: bool) -> pl.Expr:
    """The data's own present, so that the same files give the same list on any day."""
    if cohort.data_end is None or design.has_hours:
        return _INDEX.max()
    after_the_data = pl.lit(cohort.data_end + dt.timedelta(days=1), pl.Datetime("us"))
    return after_the_data if follows_events else pl.min_horizontal(_INDEX.max(), after_the_data)


def _still_due(cohort: Cohort, run: Run, first_day: dt.date | None, options: Mapping[str, Any]) -> Cohort:
    """Each patient's latest index date, if something can still be done about it."""
    people, design = cohort.examples, run.card.settings.design
    follows_events = bool(design.index_codes) and not scoring_settings(options, run.card.settings).design.index_date
    people = people.filter(pl.col("patient_id").is_last_distinct())
    if first_day is not None:
        people = people.filter(pl.col("index_date") >= first_day)
    reasons = {"outside the study": "outside_study", "known to have died": "death"}
    is_left_out = {why: pl.col(name).is_not_null() for why, name in reasons.items() if name in people.columns}
    if first_day is None and design.horizon and cohort.has_index_dates:
        has_ended = _INDEX + dt.timedelta(days=design.horizon) <= _today(cohort, design, follows_events)
        is_left_out[f"whose {period(design.horizon)} had passed by the end of the data (see --from-date)"] = has_ended
        if follows_events:
            is_left_out["who had the outcome"] = pl.col("label") == 1
    why = pl.coalesce(*(pl.when(applies).then(pl.lit(why)) for why, applies in is_left_out.items()), pl.lit(None))
    whys = people.with_columns(why=why)["why"]
    for reason, count in sorted(whys.drop_nulls().value_counts().rows()):
        log.warning("The worklist leaves out %s %s.", counted(count, "patient"), reason)
    return replace(cohort, examples=people.filter(whys.is_null()))


def _highest(
    shards: Iterable[pl.LazyFrame], due: Cohort, top: int, lowest: float, earlier: pl.DataFrame | None
) -> pl.DataFrame:
    """`predict`'s rows, with each patient's `example`, `age` and `sex`, and what the earlier file says of them."""
    people, is_listed = due.examples.select("example", "patient_id", "age", "sex"), pl.col("risk") >= lowest
    if earlier is not None:
        people = people.join(earlier, on="patient_id", how="left")
        is_listed &= (pl.col("earlier_risk") < lowest).fill_null(True)
        if len(people) and not people["earlier_risk"].count():
            log.warning("None of these patients is in the --since file, so all count as new. Check that its ids match.")
    tops, count = [], 0
    for shard in shards:
        rows = shard.join(people.lazy(), on="patient_id").filter(is_listed)
        count += rows.select(pl.len()).collect().item()
        tops.append(_first(rows, top))
    if lowest and count > top:
        log.info("These are the first %s of %s patients. See --top.", f"{top:,}", f"{count:,}")
    return _first(pl.concat(tops).lazy(), top) if tops else pl.DataFrame(schema=PREDICTIONS | people.schema)


def _first(rows: pl.LazyFrame, top: int) -> pl.DataFrame:
    return rows.sort("risk", "patient_id", descending=[True, False]).head(top).collect()


def _write(found: Worklist, run: Run, due: Cohort, out: Path) -> None:
    if out.suffix.lower() == _PAGE:
        from ehr_rationale.api.explaining import pages_of

        rows = found.rows.sort("example")
        pages = pages_of(run, due.where(pl.col("example").is_in(rows["example"].implode())), rows) if len(rows) else []
        write_text(out, found.to_html({page.patient_id: page for page in pages}))
    elif out.suffix.lower() == _WORKBOOK:
        write_workbook(found.sheet(), out, found.notes())
    else:
        write_frames([found.frame()], out)
    log.info("Wrote %s.", out)
