"""The century of a birth whose year has two digits, going by the claims."""

import datetime as dt
from collections.abc import Sequence

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading.cells.dates import PLACEHOLDERS, PREGNANCY_DAYS
from ehr_rationale.reading.entries import Source

_BIRTH = pl.col("birth")
_UNDATED_END = dt.date(2026, 12, 31)


def _days_seen(source: Source) -> pl.DataFrame:
    """Each patient's `first` and `last` claim."""
    day = pl.col("__date")
    claims = source.claims().filter(day > max(PLACEHOLDERS))
    seen = claims.group_by(spelled_id=source.fields.column("patient_id")).agg(first=day.min(), last=day.max())
    ids = source.people.select("spelled_id", "patient_id").unique()
    return source.fields.collect(seen).join(ids, on="spelled_id").drop("spelled_id")


def with_centuries(source: Source, claims: Sequence[Source]) -> pl.DataFrame:
    """A table's people. `25` is 1925 for one who had a claim or died before 2025, or if the data end before it."""
    people = source.people
    if not source.has("birth"):
        return people
    is_short = source.fields.dates.lacks_century(source.fields.named_statements["birth"])
    is_short &= people["birth"].dt.year() >= 2000
    if not is_short.any():
        return people
    seen = pl.concat(map(_days_seen, claims))
    last = seen["last"].max() or (people["index_date"].dt.date().max() if source.has("index_date") else None)
    first = seen.group_by("patient_id").agg(pl.col("first").min())
    firsts = people.join(first, on="patient_id", how="left", maintain_order="left")["first"]
    known_by = pl.lit(firsts).fill_null(pl.lit(last or _UNDATED_END, pl.Date)) + pl.duration(days=PREGNANCY_DAYS)
    known_by = pl.min_horizontal(known_by, pl.col("death").dt.date()) if source.has("death") else known_by
    is_earlier = (pl.lit(is_short) & (known_by < _BIRTH)).fill_null(False)
    if count := people.filter(is_earlier)["patient_id"].n_unique():
        log.info("%s has two-digit years. Births put in the 1900s: %s.", source.fields.where("birth"), f"{count:,}")
    return people.with_columns(birth=pl.when(is_earlier).then(_BIRTH.dt.offset_by("-100y")).otherwise(_BIRTH))
