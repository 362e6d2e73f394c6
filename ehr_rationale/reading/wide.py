"""A table with one column for each test, as one with a row for each reading."""

import re
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from ehr_rationale.reading.cells.values import MISSING
from ehr_rationale.reading.plan.columns import MEASUREMENT, READING, CodeColumn
from ehr_rationale.reading.plan.stated import Stated
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import ROW, Table

_PRESSURE, _OF_PRESSURE = r"^(\d{2,3}) ?/ ?(\d{2,3})(?: ?mm ?Hg)?$", r"(?i)bp|pressure|85354-9|55284-4"
_UNIT_IN_NAME = re.compile(r"(.+?)\s*[(\[](.+)[)\]]")
_CODE, _VALUE, _UNIT, _IS_EXTRA = "derived_test", "derived_value", "derived_unit", "derived_is_extra"


class _Test(NamedTuple):
    code: str
    value: pl.Expr
    unit: pl.Expr | None


def unit_column(table: Table, test: str) -> str | None:
    return table.column(f"{test}_unit") or table.column(f"{test}_units")


def _test(table: Table, name: str, are_numbers: bool) -> _Test:
    named = _UNIT_IN_NAME.fullmatch(name.strip())
    code, unit = (named[1], pl.lit(named[2])) if named else (name.strip(), None)
    if column := unit_column(table, name):
        unit = pl.col(column).cast(pl.String)
    if are_numbers:
        return _Test(code, pl.col(name).cast(pl.Float64).fill_nan(None), unit)
    text = pl.col(name).cast(pl.String).str.strip_chars()
    return _Test(code, pl.when(~text.str.to_lowercase().is_in(MISSING)).then(text), unit)


def _with_pressures_apart(stated: Stated, scratch: Scratch) -> Stated:
    """A blood pressure is written as 120/80, and makes two readings."""
    table, columns = stated.table, stated.columns
    if (
        not columns.has("value")
        or not columns.codes
        or table.frame.collect_schema()[columns.roles["value"]] != pl.String
    ):
        return stated
    rows, code, value = table.held(columns.used(), scratch), columns.codes[-1].name, columns.roles["value"]
    name, written = pl.col(code).cast(pl.String), pl.col(value).str.strip_chars()
    is_pressure = (name.str.contains(_OF_PRESSURE) & written.str.contains(_PRESSURE)).fill_null(False)
    if rows.select(is_pressure.any()).collect(engine="streaming").item():
        is_extra = pl.col(_IS_EXTRA) if columns.has("is_extra") else pl.lit(False)
        parts = [
            rows.filter(is_pressure).with_columns(
                name + f", {part}", written.str.extract(_PRESSURE, group), (is_extra | (group > 1)).alias(_IS_EXTRA)
            )
            for group, part in enumerate(("systolic", "diastolic"), 1)
        ]
        rows = pl.concat([rows.filter(~is_pressure).with_columns(name, is_extra.alias(_IS_EXTRA)), *parts])
        columns = replace(columns, roles=columns.roles | {"is_extra": _IS_EXTRA})
    return replace(stated, table=replace(table, frame=rows, is_parsed=True), columns=columns)


def _melted(stated: Stated, scratch: Scratch) -> Stated:
    """One of each row's readings, or its codes, stands for the row. The others are marked `is_extra`."""
    table, columns = stated.table, stated.columns
    names = [column.name for column in columns.codes if column.kind == READING]
    codes = [column for column in columns.codes if column.kind != READING]
    if not names:
        return stated
    rows = table.held({*columns.used(), *filter(None, (unit_column(table, name) for name in names))}, scratch)
    are_numbers = all(kind.is_numeric() for kind in rows.select(names).collect_schema().dtypes())
    tests = {f"__{number}": _test(table, name, are_numbers) for number, name in enumerate(names)}
    first = pl.coalesce(pl.when(pl.col(place).is_not_null()).then(pl.lit(place)) for place in tests)
    has_codes = pl.any_horizontal(False, *(pl.col(column.name).is_not_null() for column in codes))
    rows = rows.with_columns(test.value.alias(place) for place, test in tests.items())
    rows = rows.with_columns(__first=pl.when(~has_codes).then(first))

    carried = list(dict.fromkeys([ROW, *columns.roles.values()]))
    units = {place: test.unit.alias(f"__unit{place}") for place, test in tests.items() if test.unit is not None}
    index = [*carried, "__first", *(f"__unit{place}" for place in units)]
    long = rows.with_columns(units.values()).unpivot(list(tests), index=index, variable_name="__at", value_name=_VALUE)
    at = pl.col("__at")
    unit = pl.coalesce(pl.lit(None, pl.String), *(pl.when(at == place).then(f"__unit{place}") for place in units))
    readings = long.drop_nulls(_VALUE).select(
        *carried,
        _VALUE,
        at.replace_strict({place: test.code for place, test in tests.items()}).alias(_CODE),
        unit.alias(_UNIT),
        at.ne_missing(pl.col("__first")).alias(_IS_EXTRA),
    )
    own = rows.filter(pl.col("__first").is_null()).select(ROW, *replace(columns, codes=codes).used())
    frame = pl.concat([own.with_columns(pl.lit(False).alias(_IS_EXTRA)), readings], how="diagonal")
    system = next(column.system for column in columns.codes if column.kind == READING)
    roles = columns.roles | {"value": _VALUE, "unit": _UNIT, "is_extra": _IS_EXTRA}
    return replace(
        stated,
        table=replace(table, frame=frame, is_parsed=False, is_large=True, separator=None),
        columns=replace(columns, roles=roles, codes=[*codes, CodeColumn(_CODE, MEASUREMENT, system)]),
    )


def lengthened(stated: Stated, scratch: Scratch) -> Stated:
    return _with_pressures_apart(_melted(stated, scratch), scratch)
