"""The days on which a patient's claims would have been seen."""

import re
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells.dates import LAST_DAY
from ehr_rationale.reading.entries import Source
from ehr_rationale.settings.design import Design


def _yearly_spans(source: Source) -> pl.DataFrame:
    """Medicare gives months in a year, not which. A part year counts only where death explains it."""
    named = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", Path(source.name).name)
    if not source.has("year") and not named:
        raise InputError(f"{source.name} gives months of enrolment but no year. Put the year in the file's name.")
    year = pl.col("year").cast(pl.Int32) if source.has("year") or not named else pl.lit(int(named.group()))
    death = pl.col("death") if source.has("death") else pl.lit(None, pl.Date)
    whole = (pl.col("months") >= 12) | ((death.dt.year() == year) & (pl.col("months") >= death.dt.month()))
    return source.people.filter(whole).select("patient_id", start=pl.date(year, 1, 1), end=pl.date(year, 12, 31))


def enrolment_spans(sources: list[Source]) -> pl.DataFrame | None:
    """`patient_id`, `start` and `end`, inclusive. A null end is still open."""
    spans = [
        source.people.select("patient_id", "start", "end") if source.has("start", "end") else _yearly_spans(source)
        for source in sources
    ]
    return pl.concat(spans).drop_nulls("start") if spans else None


def _merged_spans(spans: pl.LazyFrame, allowed_gap: int) -> pl.LazyFrame:
    """Spans of enrolment, joined wherever they overlap or break for at most `allowed_gap` days."""
    spans = spans.with_columns(pl.col("end").fill_null(LAST_DAY)).sort("patient", "start")
    missed = (pl.col("start") - pl.col("end").cum_max().shift().over("patient")).dt.total_days() - 1
    runs = spans.with_columns(run=(missed > allowed_gap).fill_null(True).cum_sum())
    return runs.group_by("patient", "run").agg(pl.col("start").min(), pl.col("end").max()).drop("run")


def covered_to(examples: pl.DataFrame, spans: pl.DataFrame | None, design: Design, until: pl.Expr) -> pl.Series:
    """The end of the span that holds each example's look-back and `until`, or null if none does."""
    if spans is None:
        return pl.repeat(LAST_DAY, len(examples), eager=True)
    wanted = examples.lazy().select("patient", "index_date").with_row_index("row")
    own = _merged_spans(spans.lazy().join(wanted, on="patient", how="semi"), design.enrolment_gap)
    since = pl.col("index_date") - pl.duration(days=design.lookback) if design.lookback else until
    covering = wanted.join(own, on="patient").filter(pl.col("start") <= since, pl.col("end") >= until)
    return wanted.join(covering, on="row", how="left", maintain_order="left").select("end").collect().to_series()
