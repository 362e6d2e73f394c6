"""What each row of a table measured: a value, perhaps only a bound, its unit, or else an answer in words."""

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading.cells import measurements
from ehr_rationale.reading.cells.measurements import DOUBTFUL_FILLERS, SURE_FILLERS
from ehr_rationale.reading.fields import Fields

PARTS = ("value", "comparator", "unit", "answer")
# 999 is a filler where it is this many times the highest of this many other readings.
_FILLER_RATIO, _FILLER_READINGS = 5, 5


def _written(fields: Fields, role: str) -> dict[str, pl.Expr]:
    """The parts that some cell of a column has."""
    if fields.holds_numbers(role):
        return {"value": fields.number(role)}
    (spelled, rows), found = fields.distinct(role), fields.results(role)
    if role == "value" and (unread := found["is_unread"]).any():
        # The commonest, since a rare one may be a patient's address.
        example = max(zip(rows.filter(unread), spelled.filter(unread).cast(pl.String), strict=True))[1][:20]
        log.warning(
            "%s: some values (%s in all) are not numbers or answers, such as '%s'; they count as having no value.",
            fields.where(role), f"{rows.filter(unread).sum():,}", example,
        )  # fmt: skip
    return {part: fields.looked_up(role, spelled, found[part]) for part in PARTS if found[part].count()}


def with_results(fields: Fields, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Adds those of `__value`, `__comparator`, `__unit` and `__answer` that the table has."""
    has, given = fields.columns.has, []
    if has("comparator"):
        given.append({"comparator": fields.cleaned("comparator", measurements.comparators)})
    if has("unit"):
        given.append({"unit": fields.column("unit").cast(pl.String).replace(["", "NI", "UN"], None)})
    given += [_written(fields, role) for role in ("value", "text_value") if has(role)]
    given += [{"value": pl.lit(None, pl.Float64)}] if has("value") else []
    found = {part: [source[part] for source in given if part in source] for part in PARTS}
    rows = rows.with_columns(pl.coalesce(found[part]).alias(f"__{part}") for part in PARTS if found[part])
    if not found["value"]:
        return rows
    rows = _without_fillers(fields, rows)
    return (
        rows.with_columns(__answer=pl.when(pl.col("__value").is_null()).then("__answer")) if found["answer"] else rows
    )


def _without_fillers(fields: Fields, rows: pl.LazyFrame) -> pl.LazyFrame:
    value = pl.col("__value")
    is_exact = pl.col("__comparator").is_null() if "__comparator" in rows.collect_schema() else pl.lit(True)
    is_nines = value.is_in([*SURE_FILLERS, *DOUBTFUL_FILLERS]) & is_exact
    if not fields.collect(rows.select(is_nines.any())).item():
        return rows
    test = pl.concat_str(pl.lit(""), *(column.name for column in fields.columns.codes), ignore_nulls=True)
    others = pl.when(~is_nines).then(value.abs())
    tests = fields.collect(rows.group_by(test=test).agg(highest=others.max(), readings=others.count()))
    known = tests.filter(pl.col("readings") >= _FILLER_READINGS)
    highest = test.replace_strict(known["test"], known["highest"], default=None, return_dtype=pl.Float64)
    is_filler = (is_nines & (value.is_in(SURE_FILLERS) | (value > _FILLER_RATIO * highest))).fill_null(False)
    if len(fillers := fields.collect(rows.filter(is_filler).group_by(value).len()).sort("len", "__value")):
        log.warning(
            "%s has fillers such as %s (%s in all). They count as having no value.",
            fields.name, f"{fillers['__value'][-1]:.15g}", f"{fillers['len'].sum():,}",
        )  # fmt: skip
    return rows.with_columns(__value=pl.when(~is_filler).then(value))
