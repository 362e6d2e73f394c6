"""Claim statuses: which mean that a row does not stand, and which rows a reversal takes with it."""

import re

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading.fields import Fields
from ehr_rationale.reading.sources.tables import ROW

UNPAID = r"(?i)denied|deny|reversed|reversal|rejected|void(ed)?|cancell?ed|entered.in.error|refuted|ruled?.out"
_REVERSAL = r"(?i)revers|void"


def status_of(spelled: pl.Expr) -> pl.Expr:
    return spelled.cast(pl.String).str.strip_chars().str.to_lowercase().str.replace(r"\.0+$", "")


def is_among(fields: Fields, statuses: list[str] | tuple[str, ...]) -> pl.Expr:
    return status_of(fields.column("status")).is_in([status.lower() for status in statuses]).fill_null(False)


def reversed_rows(fields: Fields, rows: pl.LazyFrame) -> pl.Series:
    """The numbers of the rows that reversals cancel. Each cancels one line, so a claim that is billed again stands.

    Without a claim id, a like row could as well be the new bill, so it is kept and reported.
    """
    columns = fields.columns
    is_flag = re.search(_REVERSAL, columns.roles["status"])
    statuses = [status for status in columns.dropped if is_flag or re.search(_REVERSAL, status)]
    if not statuses:
        return pl.Series(dtype=pl.UInt32)
    has_id, codes = columns.has("claim_id"), [pl.col(column.name) for column in columns.codes]
    claim = {"patient": fields.column("patient_id"), "claim": fields.column("claim_id") if has_id else pl.col("__date")}
    line = {"codes": pl.concat_str(codes, separator="|", ignore_nulls=True)}
    line |= {"amount": fields.number("cost").abs()} if columns.has("cost") else {}
    keys, about = [*claim, *line], [column.alias(name) for name, column in (claim | line).items()]
    reversals = fields.collect(rows.filter(is_among(fields, statuses)).group_by(about).agg(reversals=pl.len()))
    standing = rows.filter(~is_among(fields, columns.dropped)).select(ROW, *about)
    lines = fields.collect(standing.join(reversals.lazy(), on=list(claim), how="semi")).sort(ROW)
    matched = lines.join(reversals, on=keys, nulls_equal=True, maintain_order="left")
    if not has_id:
        if len(matched):
            log.warning(
                "%s: rows that are kept though a reversal has their patient, day and codes: %s. To leave out the "
                "lines that were reversed, give --column claim_id=NAME.", fields.name, f"{len(matched):,}",
            )  # fmt: skip
        return pl.Series(dtype=pl.UInt32)
    unmatched = reversals.join(lines, on=keys, how="anti", nulls_equal=True).join(lines, on=list(claim), how="semi")
    if len(unmatched):
        log.warning(
            "%s: reversals that match no line of their claim in codes and amount: %s. Those claims' other lines are "
            "kept.", fields.name, f"{unmatched['reversals'].sum():,}",
        )  # fmt: skip
    return matched.filter(pl.int_range(pl.len()).over(keys) < pl.col("reversals"))[ROW]
