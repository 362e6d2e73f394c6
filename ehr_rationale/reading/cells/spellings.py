"""The distinct cells of a table's code columns, and the codes that each stands for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells import measurements, values
from ehr_rationale.reading.cells.codes import ICD10_START, Spelling, identify_cells
from ehr_rationale.reading.fields import Fields
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, PROCEDURE, CodeColumn
from ehr_rationale.vocab.systems import COVARIATE, HCPCS, HIERARCHICAL, KEY, NDC, system_name
from ehr_rationale.vocab.terminology import TERMS

MAX_DESCRIPTION_LENGTH = 300
_ZEROS_MATTER = (*HIERARCHICAL, HCPCS, NDC)


def is_covariate(version: pl.Expr) -> pl.Expr:
    """A covariate comes back from a rationale as a row with no date."""
    return version.cast(pl.String).str.strip_chars().str.to_uppercase().eq_missing(COVARIATE)


def _text(column: str | None) -> pl.Expr:
    return (pl.lit(None) if column is None else pl.col(column)).cast(pl.String)


def _stacked(
    rows: pl.LazyFrame, columns: list[CodeColumn], carried: Mapping[str, pl.Expr], positions: bool
) -> pl.LazyFrame:
    """The columns' cells as one `spelling`."""
    if len(columns) == 1:
        cells = rows.select(**carried, spelling=_text(columns[0].name))
        position = pl.lit(columns[0].position, pl.UInt16)
    else:
        places = {f"__{number}": column.position for number, column in enumerate(columns)}
        texts = {name: _text(column.name) for name, column in zip(places, columns, strict=True)}
        cells = rows.select(**carried, **texts).unpivot(list(places), index=list(carried), value_name="spelling")
        position = pl.col("variable").replace_strict(places, return_dtype=pl.UInt16)
    return cells.select(*carried, "spelling", *([position.alias("position")] if positions else []))


class Spellings:
    """`rows` has the table's columns and `__date`, and may have `__unit` and `__answer`."""

    def __init__(self, fields: Fields, rows: pl.LazyFrame) -> None:
        self._fields, self._rows, self._codes = fields, rows, fields.columns.codes
        self._results = [name for name in ("__unit", "__answer") if name in rows.collect_schema()]
        self.keys = ["column", "spelling", "version", "is_late", *self._results]
        # Columns of one kind and stated system share a `column` number.
        families = [(column.kind, column.system, column.is_alias) for column in self._codes]
        self.families = [families.index(family) for family in families]
        self._identified: pl.DataFrame | None = None

    def long(self, rows: pl.LazyFrame, carried: Mapping[str, pl.Expr], positions: bool = False) -> pl.LazyFrame:
        """One row for each cell. Columns that are read alike are stacked in one step, however many they are."""
        carried = {**carried, "is_late": pl.col("__date") >= ICD10_START}
        carried |= {name: pl.col(name) for name in self._results}
        stacks: dict[tuple[int, str | None], list[CodeColumn]] = defaultdict(list)
        for column, family in zip(self._codes, self.families, strict=True):
            stacks[family, column.version_column].append(column)
        return pl.concat(
            _stacked(rows, columns, {**carried, "version": _text(version)}, positions).with_columns(
                column=pl.lit(family, pl.UInt16)
            )
            for (family, version), columns in stacks.items()
        )

    @cached_property
    def found(self) -> pl.DataFrame:
        """The keys, with `rows`, the system as `stated`, and the `text`, which is null for a blank."""
        where = f"A code column of {self._fields.name}"
        if any(self._fields.schema[column.name].is_nested() for column in self._codes):
            raise InputError(f"{where} holds lists. Give one value in each cell, with one row or column for each code.")
        found = self._fields.collect(self.long(self._rows, {}).group_by(self.keys).agg(rows=pl.len())).sort(self.keys)
        found = found.with_columns(
            text=values.code_text(found["spelling"], where), stated=values.whole(found["version"], where)
        )
        spelling = pl.col("spelling")
        text = pl.when(spelling.is_in(self._measured_blanks(found))).then(spelling.str.strip_chars()).otherwise("text")
        is_blank = text.str.contains(r"^[-.\s]*$") | text.is_in([column.name for column in self._codes])
        found = found.with_columns(text=pl.when(~is_blank).then(text))
        self._refuse_numbers(found.drop_nulls("text"))
        return found

    def _measured_blanks(self, found: pl.DataFrame) -> list[str]:
        """`NA` is missing among diagnoses, but sodium where its rows have values."""
        is_word = pl.col("spelling").str.contains(r"(?i)^\s*nat?\s*$")
        words = found.filter(is_word & pl.col("text").is_null())["spelling"].to_list()
        if not words or not self._fields.columns.has("value"):
            return []
        cells = self.long(self._rows, {"has_value": pl.col("__value").is_not_null()}).filter(
            pl.col("spelling").is_in(words)
        )
        shares = self._fields.collect(cells.group_by("spelling").agg(pl.col("has_value").mean()))
        return shares.filter(pl.col("has_value") > 0.5)["spelling"].to_list()

    def _refuse_numbers(self, filled: pl.DataFrame) -> None:
        suspects = []
        stated = {family: filled.filter(column=family)["stated"].unique().to_list() for family in set(self.families)}
        for column, family in zip(self._codes, self.families, strict=True):
            if self._fields.schema[column.name].is_numeric() and column.kind in (DIAGNOSIS, PROCEDURE, DRUG):
                names = [name or column.system or self._fields.reading.code_system for name in stated[family]]
                if any(name is None or system_name(name) in _ZEROS_MATTER for name in names):
                    suspects.append(column.name)
        if not suspects:
            return
        has_numbers = pl.selectors.by_name(suspects).cast(pl.Float64).is_not_nan().any()
        for verdict in self._fields.collect(self._fields.frame.select(has_numbers)):
            if verdict.item():
                raise InputError(
                    f"Column '{verdict.name}' of {self._fields.name} stores codes as numbers, which loses leading "
                    "and trailing zeros: 04111 becomes 4111, another valid code. Export the column again as text."
                )

    @cached_property
    def is_dated(self) -> bool:
        return self.found["is_late"].is_not_null().any()

    def identify(self, expected: str | None) -> pl.DataFrame:
        """A row for each code of each spelling: `code_system`, `code`, `unit` and `is_alias`. A filler has nulls."""
        found = self.found.drop_nulls("text")
        covariates = found.filter(is_covariate(pl.col("stated"))).with_columns(
            code_system=pl.lit(COVARIATE), code="text", is_alias=False
        )
        found = found.filter(~is_covariate(pl.col("stated")))
        # Rows without a date are lost anyway where the others have one, and must not force a question.
        found = found.drop_nulls("is_late") if self.is_dated else found
        spellings = [
            Spelling(self._codes[family].kind, text, stated or self._codes[family].system, is_late, rows)
            for family, text, stated, is_late, rows in found["column", "text", "stated", "is_late", "rows"].rows()
        ]
        cells = identify_cells(spellings, self._fields.name, self._fields.reading.code_system, expected)
        filler: Sequence[tuple[str | None, str | None, bool]] = [(None, None, False)]
        listed = [(number, *code) for number, codes in enumerate(cells) for code in codes or filler]
        schema = {"cell": pl.UInt32(), **dict.fromkeys(KEY, pl.String()), "is_alias": pl.Boolean()}
        codes = pl.DataFrame(listed, schema=schema, orient="row")
        identified = pl.concat([found[codes["cell"]].hstack(codes.drop("cell")), covariates])
        code, unit = pl.col("code"), pl.lit("")
        if "__unit" in self.keys:
            unit = pl.lit(measurements.units(identified["__unit"], f"The units of {self._fields.name}"))
        if "__answer" in self.keys:
            is_answered = pl.col("__answer").is_not_null() & ~pl.col("code_system").is_in([*_ZEROS_MATTER, COVARIATE])
            code = pl.when(is_answered).then(code + "=" + pl.col("__answer")).otherwise(code)
            unit = pl.when(is_answered).then(pl.lit("")).otherwise(unit)
        aliases = [family for family, column in zip(self.families, self._codes, strict=True) if column.is_alias]
        is_alias = pl.col("is_alias") | pl.col("column").is_in(aliases)
        self._identified = identified.with_columns(code=code, test="code", unit=unit, is_alias=is_alias).select(
            *self.keys, *KEY, "test", "unit", "is_alias", "rows"
        )
        return self._identified

    @property
    def identified(self) -> pl.DataFrame:
        """As they were last identified, so that the warnings come once."""
        return self.identify(None) if self._identified is None else self._identified

    def blanks(self) -> pl.DataFrame:
        """The `column` and `spelling` of cells that hold no code."""
        cell = ["column", "spelling"]
        fillers = self.identified.filter(pl.col("code").is_null().all().over(cell))
        return pl.concat([self.found.filter(pl.col("text").is_null()).select(cell), fillers.select(cell)]).unique()

    def join_keys(self) -> list[str]:
        """Most files need only the spelling to place a code, and one key joins much faster than four."""
        meanings = self.identified.group_by(self.keys).agg(
            meaning=pl.concat_str(*KEY, "unit", "is_alias", separator="\0").sort()
        )
        is_enough = meanings.n_unique(["spelling", "meaning"]) == meanings["spelling"].n_unique()
        return ["spelling"] if is_enough else self.keys

    def terms(self) -> pl.DataFrame:
        """A description column's word for each code: the one that most of its rows have, so that it is no note."""
        description = self._fields.column("description").cast(pl.String).str.strip_chars()
        cells = self.long(self._rows, {"description": description}).filter(
            pl.col("description").str.len_chars().is_between(1, MAX_DESCRIPTION_LENGTH)
        )
        counts = self._fields.collect(cells.group_by(*self.keys, "description").len())
        alone = self.identified.drop_nulls("code").filter(~pl.col("is_alias")).filter(pl.len().over(self.keys) == 1)
        alone = alone.with_columns(code="test")
        counts = (
            counts.join(alone, on=self.keys, nulls_equal=True).group_by(*KEY, "description").agg(pl.col("len").sum())
        )
        usual = counts.filter(2 * pl.col("len") > pl.col("len").sum().over(KEY))
        return usual.select(*KEY, "description", parent_system=None, parent=None).cast(TERMS)
