"""A table of enrolment, as spans of days."""

import re
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.entries import Source

SPAN_COLUMNS = ("start", "end", "months", "year")


def spans_of(source: Source) -> pl.DataFrame:
    """Medicare gives months in a year, not which. A part year counts only where death explains it."""
    if source.has("start", "end"):
        return source.people.select("patient_id", "start", "end").drop_nulls("start")
    named = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", Path(source.name).name)
    if not source.has("year") and not named:
        raise InputError(f"{source.name} gives months of enrolment but no year. Put the year in the file's name.")
    year = pl.col("year").cast(pl.Int32) if source.has("year") or not named else pl.lit(int(named.group()))
    death = pl.col("death") if source.has("death") else pl.lit(None, pl.Date)
    whole = (pl.col("months") >= 12) | ((death.dt.year() == year) & (pl.col("months") >= death.dt.month()))
    return source.people.filter(whole).select("patient_id", start=pl.date(year, 1, 1), end=pl.date(year, 12, 31))
