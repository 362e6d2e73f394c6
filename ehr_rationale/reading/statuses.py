"""The rows of a table that are not true, and those that a reversal takes with it."""

import re
from functools import cached_property

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading import losses
from ehr_rationale.reading.cells import values
from ehr_rationale.reading.cells.dates import FIRST_DAY
from ehr_rationale.reading.cells.truth import Sign, is_untrue, sign_in
from ehr_rationale.reading.fields import Fields
from ehr_rationale.reading.sources.tables import ROW

_REVERSED, _REVERSAL = r"(?i)revers|void|^[rv8]$", r"(?i)reversal|^8$"
_NEGATIVE = r"^\s*[$€£]?[-\u2212(][$€£0.,]*[1-9]"


def _size(fields: Fields, role: str) -> pl.Expr:
    """Without its sign. Accountants write -30 as (30)."""
    bracketed = fields.column(role).cast(pl.String).str.extract(r"^\W*\([$€£]?([\d.,]+)\)\s*$")
    in_brackets = bracketed.str.replace_all(",", "", literal=True).cast(pl.Float64, strict=False)
    return pl.coalesce(fields.number(role).abs(), in_brackets)


class Statuses:
    """`rows` has the table's columns and `__date`."""

    def __init__(self, fields: Fields, rows: pl.LazyFrame) -> None:
        self._fields, self._rows, roles = fields, rows, fields.columns.roles
        signs = {role: sign_in(name) for role, name in roles.items() if role.partition(":")[0] == "status"}
        self._numbers = {role: sign for role, sign in signs.items() if sign in (Sign.QUANTITY, Sign.AMOUNT)}
        self._worded = [role for role in signs if role not in self._numbers]

    def texts(self, role: str) -> pl.Series:
        return values.whole(self._fields.distinct(role)["spelled"], self._fields.where(role)).str.to_lowercase()

    def _found(self, role: str) -> pl.DataFrame:
        """Each `spelled` status, with its `rows`, its `text` in lower case, and whether it `is_untrue`."""
        fields, columns = self._fields, self._fields.columns
        found = fields.distinct(role).with_columns(text=self.texts(role))
        cells = found["text"].drop_nulls().to_list()
        is_result = columns.has("value") or columns.has("text_value")
        untrue = [cell for cell in cells if is_untrue(columns.roles[role], cell, cells[:100], is_result)]
        if role == "status" and columns.dropped:
            named = [status.lower() for status in columns.dropped]
            if kept := sorted(set(untrue) - set(named)):
                log.warning("%s also has '%s', which --drop-status keeps.", fields.where(role), ",".join(kept))
            untrue = named
        return found.drop_nulls("text").with_columns(is_untrue=pl.col("text").is_in(untrue))

    @cached_property
    def untrue(self) -> dict[str, pl.DataFrame]:
        found = {role: self._found(role).filter("is_untrue") for role in self._worded}
        return {role: statuses for role, statuses in found.items() if len(statuses)}

    @cached_property
    def _negative(self) -> dict[str, pl.Expr]:
        fields, tests = self._fields, {}
        for role in self._numbers:
            column = fields.column(role)
            is_negative = column < 0 if fields.holds_numbers(role) else column.cast(pl.String).str.contains(_NEGATIVE)
            if fields.collect(fields.frame.select(is_negative.any())).item():
                tests[role] = is_negative.fill_null(False)
        return tests

    def _has(self, role: str, statuses: pl.DataFrame) -> pl.Expr:
        return self._fields.column(role).is_in(statuses["spelled"].implode()).fill_null(False)

    @cached_property
    def tests(self) -> list[tuple[pl.Expr, str]]:
        tests = [self._has(role, statuses) for role, statuses in self.untrue.items()]
        tests += [test for role, test in self._negative.items() if self._numbers[role] == Sign.QUANTITY]
        cancelled = self._cancelled(pl.any_horizontal(False, *tests))
        reversals = [(pl.col(ROW).is_in(cancelled.implode()), losses.REVERSED)] if len(cancelled) else []
        return [*((test, losses.STATUS) for test in tests), *reversals]

    def report(self) -> None:
        """What is left out without the user's asking."""
        for role, statuses in self.untrue.items():
            if role != "status:header" and (role != "status" or not self._fields.columns.dropped):
                words = statuses.sort("rows", "text", descending=[True, False])["text"].str.head(30)
                log.warning(
                    "%s: rows left out as not true ('%s'): %s. To keep them, give --column status=none.",
                    self._fields.where(role), "', '".join(words.unique(maintain_order=True).head(5)),
                    f"{statuses['rows'].sum():,}",
                )  # fmt: skip

    def _reversing(self, words: str) -> list[pl.Expr]:
        roles, tests = self._fields.columns.roles, []
        for role, statuses in self.untrue.items():
            is_named_so = bool(re.search(words, roles[role]))
            if len(reversals := statuses.filter(pl.col("text").str.contains(words) | is_named_so)):
                tests.append(self._has(role, reversals))
        return tests

    def _cancelled(self, is_untrue: pl.Expr) -> pl.Series:
        """A reversal and the one line that it cancels, so that a claim that is billed again stands.

        A row that is `reversed` may be the old line itself, so it cancels another only by a claim's id.
        """
        fields, worded, has_id = self._fields, self._reversing(_REVERSED), self._fields.columns.has("claim_id")
        if not worded and not self._negative:
            return pl.Series(dtype=pl.UInt32)
        sizes = [*self._negative, *(["cost"] if fields.columns.has("cost") else [])][:1]
        claim = {role: fields.column(role) for role in ("patient_id", "claim_id") if fields.columns.has(role)}
        codes = pl.concat_str(pl.lit(""), *(c.name for c in fields.columns.codes), separator="|", ignore_nulls=True)
        line = claim | {"codes": codes} | {f"size of {role}": _size(fields, role) for role in sizes}
        is_offset = pl.any_horizontal(False, *self._negative.values(), *self._reversing(_REVERSAL))
        is_reversal = pl.any_horizontal(is_offset, *worded)
        about = [
            pl.col(ROW),
            pl.col("__date").fill_null(FIRST_DAY).alias("day"),
            *(part.alias(name) for name, part in line.items()),
        ]
        reversals = fields.collect(self._rows.filter(is_reversal).select(*about, is_sure=is_offset | has_id))
        standing = self._rows.filter(~is_untrue, ~is_reversal).select(about)
        lines = fields.collect(standing.join(reversals.lazy(), on=list(claim), how="semi")).sort("day", ROW)
        keys = list(line)
        pairs = reversals.with_columns(key=pl.struct(keys).hash()).sort("day", ROW).join_asof(
            lines.select(key=pl.struct(keys).hash(), billed="day"), left_on="day", right_on="billed", by="key",
            strategy="nearest" if has_id else "backward", check_sortedness=False,
        )  # fmt: skip
        if len(pairs.filter(~pl.col("is_sure"), pl.col("day") == pl.col("billed"))):
            log.warning(
                "%s: rows are kept though a reversal has their patient, day and codes. To leave out the lines that "
                "were reversed, give --column claim_id=NAME.", fields.name,
            )  # fmt: skip
        if has_id and worded and len(pairs.filter(pl.col("billed").is_null()).join(lines, on=list(claim), how="semi")):
            log.warning("%s has reversals that match no line of their claim. Its other lines are kept.", fields.name)
        nth = pl.int_range(pl.len()).over("key", "billed").alias("nth")
        lines = lines.select(ROW, key=pl.struct(keys).hash(), billed="day").with_columns(nth)
        cancelled = pairs.filter("is_sure").with_columns(nth).join(lines, on=["key", "billed", "nth"], suffix="_line")
        return pl.concat([cancelled[ROW], cancelled[f"{ROW}_line"]])
