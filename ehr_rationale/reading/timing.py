"""When a row was known, which decides whether it is history, and when it happened, which dates an outcome."""

import datetime as dt
from collections.abc import Sequence
from itertools import product

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.cells.dates import LAST_DAY, PLACEHOLDERS
from ehr_rationale.reading.fields import ROW_DATES, Fields
from ehr_rationale.reading.plan.names import is_last_day

TIMING = ("date", "time", "start_date", "start_time")
_DATE, _TIME, _START, _START_TIME = (pl.col(f"__{name}") for name in TIMING)
_FEW_ROWS = 20


def _moment(fields: Fields, role: str, day: str, time: str) -> dict[str, pl.Expr]:
    """Databases fill in midnight where a stay's or a report's time is unknown, so it counts as no time there."""
    clock = fields.time(role)
    if clock is None:
        clock = pl.lit(None, pl.Time)
    elif role == "reported" or (role != "date" and fields.columns.has("end_date")):
        clock = clock.replace(dt.time(), None)
    return {day: fields.day(role), time: clock}


def _is_open(fields: Fields, rows: pl.LazyFrame, is_unended: pl.Expr) -> pl.Expr:
    """Of the rows whose setting is unknown, those with no end are stays only if most have one."""
    setting = pl.col("__setting") if fields.columns.has("setting") else pl.lit(None, pl.String)
    is_stay, is_unknown = setting.eq_missing("inpatient"), setting.is_null() & _START.is_not_null()
    counts = rows.select(
        stays=(is_unended & is_stay).sum(), others=(is_unended & is_unknown).sum(), of=is_unknown.sum()
    )
    unended, others, unknown = fields.collect(counts).row(0)
    if others <= max(unknown / 2, 0 if fields.columns.has("setting") else _FEW_ROWS):
        is_stay, unended = is_stay | is_unknown, unended + others
    if not unended:
        return pl.lit(False)
    log.warning(
        "%s has rows of stays with no end (%s in all). Those are still open, so their codes enter no history.",
        fields.name, f"{unended:,}",
    )  # fmt: skip
    return is_unended & is_stay


def _in_stays(fields: Fields, rows: pl.LazyFrame) -> pl.LazyFrame:
    """A row with a day of its own is known at `end_date`. Without that role, `date` is the last day."""
    # A placeholder would put an outcome before every index date.
    rows = rows.with_columns(**_moment(fields, "start_date", "__start_date", "__start_time"))
    rows = rows.with_columns(__start_date=pl.when(max(PLACEHOLDERS) < _START).then(_START))
    if not fields.columns.has("end_date"):
        other, has_no_end = pl.col("__other"), _DATE.is_null() & _START.is_not_null()
        # A stay's first day of service does not say that it has ended.
        is_first = fields.columns.has("setting") and not is_last_day(fields.columns.roles.get("fallback_date", ""))
        is_undated = ~(other > _START).fill_null(False) if is_first else other.is_null()
        is_open = _is_open(fields, rows, has_no_end & is_undated)
        return rows.with_columns(__date=pl.when(is_open).then(LAST_DAY).otherwise(pl.coalesce(_DATE, other, _START)))
    end, end_time = pl.col("__end"), pl.col("__end_time")
    rows = rows.with_columns(__date=pl.coalesce(_DATE, "__other"), **_moment(fields, "end_date", "__end", "__end_time"))
    is_open = _is_open(fields, rows, end.is_null() & _START.is_not_null())
    rows = rows.with_columns(__end=pl.when(is_open).then(LAST_DAY).otherwise(end))
    is_within = end.is_not_null() & ~(end < _DATE).fill_null(False)
    began_first = ~(_DATE < _START).fill_null(_START.is_null())
    return rows.with_columns(
        __date=pl.when(is_within).then(end).otherwise(pl.coalesce(_DATE, _START)),
        __time=pl.when(is_within).then(end_time).otherwise(_TIME),
        __start_date=pl.when(is_within).then(pl.min_horizontal(_START, _DATE)),
        __start_time=pl.when(is_within & began_first).then(_START_TIME).when(is_within).then(_TIME),
    )


def _as_reported(fields: Fields, rows: pl.LazyFrame) -> pl.LazyFrame:
    day, time = pl.col("__reported"), pl.col("__reported_time")
    rows = rows.with_columns(**_moment(fields, "reported", "__reported", "__reported_time"))
    is_later = ((day > _DATE) | ((day == _DATE) & ~(time <= _TIME).fill_null(False))).fill_null(day.is_not_null())
    was_earlier = is_later & _START.is_null() & ((day > _DATE) | _TIME.is_not_null())
    return rows.with_columns(
        __date=pl.when(is_later).then(day).otherwise(_DATE),
        __time=pl.when(is_later).then(time).otherwise(_TIME),
        __start_date=pl.when(was_earlier).then(_DATE).otherwise(_START),
        __start_time=pl.when(was_earlier).then(_TIME).otherwise(_START_TIME),
    )


def with_timing(fields: Fields, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Adds `__date`, and those of `__time`, `__start_date` and `__start_time` that the table can have."""
    has = fields.columns.has
    rows = rows.with_columns(**_moment(fields, "date", "__date", "__time"), __other=fields.day("fallback_date"))
    if has("start_date") or has("end_date"):
        rows = _in_stays(fields, rows)
    else:
        rows = rows.with_columns(__date=pl.coalesce(_DATE, "__other")) if has("fallback_date") else rows
        rows = rows.with_columns(__start_date=pl.lit(None, pl.Date), __start_time=pl.lit(None, pl.Time))
    rows = _as_reported(fields, rows) if has("reported") else rows

    def is_timed(*roles: str) -> bool:
        return any(fields.time(role) is not None for role in roles)

    is_moved = has("end_date") or has("reported")
    can_have = {
        "__time": is_timed("date", "end_date", "reported"),
        "__start_date": has("start_date") or is_moved,
        "__start_time": is_timed("start_date") or (is_moved and is_timed("date")),
    }
    return rows.drop(name for name, is_there in can_have.items() if not is_there)


def _hours_from_utc(tables: Sequence[Fields], roles: Sequence[str]) -> dict[float, str]:
    """The time zones that columns with times of day state, each with a column that states it."""
    found = {}
    for fields, role in product(tables, roles):
        if fields.time(role) is None:
            continue
        kind = fields.kind(role)
        if isinstance(kind, pl.Datetime) and kind.time_zone:
            winter = pl.Series([dt.datetime(2020, 1, 15)]).dt.replace_time_zone(kind.time_zone)
            found[winter.dt.base_utc_offset().dt.total_minutes().item() / 60] = fields.where(role)
        elif kind == pl.String:
            zones = fields.spelled(role).str.extract(r":\d\d[\d.]*\s*(Z|UTC|[+-]\d\d)[:\d]*\s*$").drop_nulls().unique()
            found |= {0 if zone.isalpha() else float(zone): fields.where(role) for zone in zones}
    return found


def check_zones(tables: Sequence[Fields]) -> None:
    """Times are compared as they are written. Summer time aside, that needs one zone."""
    asked = _hours_from_utc(tables, ["index_date", "prediction_time"])
    for hours, where in (_hours_from_utc(tables, ROW_DATES) if asked else {}).items():
        if all(abs(hours - other) > 1 for other in asked):
            raise InputError(
                f"{where} has times at {hours:+g} hours from UTC, and the index times are at {min(asked):+g}. Later "
                "events could pass for earlier ones. Give both in one time zone."
            )
