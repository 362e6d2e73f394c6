"""Lines take their patient, days, setting and status from a header table, such as one of claims or of visits."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.entries import Source
from ehr_rationale.reading.fields import Fields
from ehr_rationale.reading.plan.columns import DIAGNOSIS, derived
from ehr_rationale.reading.plan.names import is_last_day, phrase
from ehr_rationale.reading.plan.stated import Stated
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.timing import TIMING

HEADERS_AT_ONCE = 1_000_000
_LONGEST_STAY = 366
_OF_A_STAY = "hadm|hospitali[sz]ation|admission"
_FROM_HEADER = "__header_"


def _key(column: str, schemas: Sequence[pl.DataType]) -> pl.Expr:
    """Spelled alike in both tables, whether it was stored as text, a whole number or a float."""
    if all(kind.is_integer() for kind in schemas):
        return pl.col(column).cast(pl.Int64)
    return pl.col(column).cast(pl.String).str.strip_chars().str.strip_suffix(".0").replace("", None)


def _described(header: Source, **keys: pl.Expr) -> pl.LazyFrame:
    rows = header.rows.with_columns(__patient_id=header.fields.column("patient_id"))
    if tests := header.statuses.tests:
        rows = rows.with_columns(__is_untrue=pl.any_horizontal(test for test, _ in tests))
    offered = [name for name in ("patient_id", *TIMING, "setting", "is_untrue") if f"__{name}" in rows.collect_schema()]
    offered = [name for name in offered if name != "date" or header.has("date")]
    return rows.select(*(pl.col(f"__{name}").alias(_FROM_HEADER + name) for name in offered), **keys)


def _by_day(stays: pl.LazyFrame) -> pl.LazyFrame:
    """Where no key is shared, a row belongs to the stay that its day lies in; of two, to the one that ends later."""
    first, last = pl.col(f"{_FROM_HEADER}start_date"), pl.col(f"{_FROM_HEADER}date")
    days = pl.date_ranges(first, pl.min_horizontal(last, first + pl.duration(days=_LONGEST_STAY)))
    if f"{_FROM_HEADER}is_untrue" in stays.collect_schema():
        stays = stays.filter(~pl.col(f"{_FROM_HEADER}is_untrue"))
    stays = stays.drop(f"{_FROM_HEADER}is_untrue", strict=False).filter(first <= last)
    spread = stays.with_columns(__key=days).explode("__key").sort(last, first)
    return spread.unique(["__patient", "__key"], keep="last")


def _one_each(headers: pl.DataFrame, keys: list[str], lines: Stated) -> pl.DataFrame:
    """Rows that agree are one, and a row that stands beats one that was denied."""
    if headers.select(keys).n_unique() == len(headers):
        return headers
    if (is_untrue := f"{_FROM_HEADER}is_untrue") in headers.columns:
        headers = headers.filter(~pl.col(is_untrue) | pl.col(is_untrue).all().over(keys))
    headers = headers.unique()
    if len(twice := headers.filter(pl.struct(keys).is_duplicated())):
        name, column = next(iter(lines.columns.headers.items()))
        raise InputError(
            f"{name} has several rows with the {column} {twice['__key'].min()!s}, which differ in patient, dates or "
            f"setting, so joining {lines.table.name} to it would multiply rows. Keep one row for each, name a unique "
            "key with --column key=NAME, or give --column key=none."
        )
    return headers


def _joined(rows: pl.LazyFrame, headers: pl.LazyFrame, lines: Stated, size: int, scratch: Scratch) -> pl.LazyFrame:
    """In parts, by the key, so that only one part's headers are in memory."""
    keys = [name for name in ("__patient", "__key") if name in headers.collect_schema()]
    count = 1 + size // HEADERS_AT_ONCE
    pairs = [(rows, headers)]
    if count > 1:
        shard = (pl.col(keys[0]).hash() % count).alias("shard")
        rows = rows.rename({"shard": "__shard"}, strict=False)
        pairs = list(zip(*(scratch.partition(f.with_columns(shard), count) for f in (rows, headers)), strict=True))
    parts = []
    for part, own in pairs:
        lookup = _one_each(own.drop_nulls(keys).collect(engine="streaming"), keys, lines)
        joined = part.rename({"__shard": "shard"}, strict=False).join(lookup.lazy(), on=keys, how="left")
        parts.append(scratch.hold(joined.drop(keys), count > 1 or lines.table.is_large or lines.table.is_parsed))
    return pl.concat(parts)


def _roles(lines: Stated, offered: dict[str, pl.Expr]) -> dict[str, pl.Expr]:
    """What the lines lack, and for diagnoses the last day of their stay, on which they are known."""
    columns, roles = lines.columns, {}
    is_billed = not columns.has("date") or any(column.kind == DIAGNOSIS for column in columns.codes)
    is_billed &= not columns.has("date", "value")
    if not columns.has("patient_id"):
        roles["patient_id"] = offered["patient_id"]
    if "is_untrue" in offered:
        roles["status:header"] = pl.when(offered["is_untrue"]).then(pl.lit("void header"))
    if "setting" not in offered and re.match(_OF_A_STAY, phrase(columns.roles.get("key", ""))):
        offered = offered | {"setting": pl.when(offered["patient_id"].is_not_null()).then(pl.lit("inpatient"))}
    setting = offered.get("setting", pl.lit(None, pl.String)).cast(pl.String)
    if "setting" in offered and columns.has("key") and not columns.has("setting"):
        # With a setting, a test in a stay would pass for a discharge, and the next day's for a readmission.
        roles["setting"] = setting if is_billed else setting.replace("inpatient", None)
    if not columns.has("date"):
        return roles | {name: offered[name] for name in TIMING if name in offered}
    if "date" in offered and not columns.has("fallback_date"):
        roles["fallback_date"] = offered["date"]
    if is_billed and "start_date" in offered and not (columns.has("end_date") or is_last_day(columns.roles["date"])):
        is_stay = setting.ne_missing("outpatient") & offered["start_date"].is_not_null()
        named = zip(("end_date", "end_time", "start_date", "start_time"), TIMING, strict=True)
        roles |= {role: pl.when(is_stay).then(offered[name]) for role, name in named if name in offered}
    return roles


def with_headers(lines: Stated, headers: Sequence[Source], own: Fields, scratch: Scratch) -> Stated:
    """`own` reads the lines as they are."""
    sides: dict[str, list[tuple[Fields, str]]] = {}
    if own.columns.has("key"):
        sides["__key"] = [(header.fields, str(lines.columns.headers[header.name])) for header in headers]
        sides["__key"].append((own, own.columns.roles["key"]))
    if own.columns.has("patient_id"):  # visits may be numbered from 1 for each patient
        sides["__patient"] = [(f, f.columns.roles["patient_id"]) for f in (*(h.fields for h in headers), own)]
    keys: list[dict[str, pl.Expr]] = [{} for _ in range(len(headers) + 1)]
    for name, columns in sides.items():
        for side, (_, column) in zip(keys, columns, strict=True):
            side[name] = _key(column, [fields.schema[other] for fields, other in columns])
    described = pl.concat(
        (_described(header, **side) for header, side in zip(headers, keys, strict=False)), how="diagonal_relaxed"
    )
    rows = own.frame.with_columns(**keys[-1])
    if not own.columns.has("key"):
        described, rows = _by_day(described), rows.with_columns(__key=own.day("date"))
    frame = _joined(rows, described, lines, sum(header.row_count for header in headers), scratch)
    offered = {name.removeprefix(_FROM_HEADER): pl.col(name) for name in described.collect_schema()}
    if own.columns.has("key"):
        is_orphan = offered["patient_id"].is_null() & own.column("key").is_not_null()
        if orphans := own.collect(frame.select(is_orphan.sum())).item():
            log.warning("%s: rows with no match in %s: %s.", own.where("key"), headers[0].name, f"{orphans:,}")
    roles = _roles(lines, offered)
    frame = frame.with_columns(given.alias(derived(role)) for role, given in roles.items())
    return replace(
        lines,
        table=replace(lines.table, frame=frame, is_parsed=True),
        columns=replace(lines.columns, roles=lines.columns.roles | {role: derived(role) for role in roles}),
    )
