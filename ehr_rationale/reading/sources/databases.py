"""A database as a folder: `omop.duckdb/cdm/person` is the table `person` in the schema `cdm`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from ehr_rationale.errors import InputError
from ehr_rationale.reading.sources import drivers
from ehr_rationale.reading.sources.addresses import Server

SUFFIXES = (".duckdb", ".ddb", ".sqlite", ".sqlite3", ".db", ".db3")
MAX_NAMES_SHOWN = 12
# Both databases have an infinite date, which is 'never' as 9999-12-31 is.
_FINITE = "CASE WHEN {0} > '9999-12-31' THEN '9999-12-31' WHEN {0} < '0001-01-01' THEN '0001-01-01' ELSE {0} END"
# A type's name, how a column of it is fetched, and as what. Any other is fetched as text, as an export would hold it.
_TYPES: list[tuple[str, str, pl.DataType]] = [
    (r"u?(tiny|small)int|u?integer|bigint", "{0}", pl.Int64()),
    (r"double( precision)?|(numeric|decimal)\(\d+,[1-9]\d*\)", "CAST({0} AS DOUBLE PRECISION)", pl.Float64()),
    (r"real|float", "CAST(CAST({0} AS TEXT) AS DOUBLE PRECISION)", pl.Float64()),  # so that 0.1 stays 0.1
    (r"boolean", "{0}", pl.Boolean()),
    (r"date", _FINITE, pl.Date()),
    (r"timestamp[^\[]*", _FINITE.format("CAST({0} AS TIMESTAMP)"), pl.Datetime("us")),
    (r".*", "CAST({0} AS TEXT)", pl.String()),
]


def _quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def _fetched(column: str, kind: str) -> tuple[str, pl.DataType]:
    return next((sql.format(_quoted(column)), to) for name, sql, to in _TYPES if re.fullmatch(name, kind, re.I | re.S))


def _some(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMES_SHOWN]) + (", ..." if len(names) > MAX_NAMES_SHOWN else "")


@dataclass(frozen=True, eq=False)
class Relation:
    """A table or a view."""

    database: "Database"
    schema: str
    table: str
    columns: dict[str, str]  # each with its type

    @property
    def name(self) -> str:
        schema = [] if self.schema in ("main", "public") else [self.schema]
        return "/".join([self.database.name, *schema, self.table])

    def neighbours(self) -> list["Relation"]:
        return [other for other in self.database.relations if other.schema == self.schema]

    def scan(self, row: str) -> pl.LazyFrame:
        """With the rows' numbers in `row`. A query fetches only the columns and the first rows that it needs."""
        fetched = {column: _fetched(column, kind) for column, kind in self.columns.items()}
        schema = pl.Schema({row: pl.get_index_type()} | {column: kind for column, (_, kind) in fetched.items()})

        def batches(
            wanted: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            wanted = wanted or schema.names()
            columns = [column for column in wanted if column != row] or list(fetched)[:1]
            selected = ", ".join(f"{fetched[column][0]} AS c{place}" for place, column in enumerate(columns))
            query = f"SELECT {selected} FROM {_quoted(self.schema, self.table)}"
            first = 1
            with closing(self.database.driver(query if limit is None else f"{query} LIMIT {limit}")) as stream:
                for batch in stream:
                    batch.columns = columns
                    batch = batch.with_row_index(row, first)[wanted]
                    batch = batch.cast({column: schema[column] for column in wanted})
                    first += len(batch)
                    yield batch if predicate is None else batch.filter(predicate)

        return register_io_source(batches, schema=schema)


@dataclass(frozen=True, eq=False)
class Database:
    name: str
    driver: drivers.Driver
    catalogue: str  # the query that lists its columns

    @classmethod
    def on(cls, server: Server) -> "Database":
        return cls(server.name, partial(drivers.from_postgres, server), drivers.POSTGRES_COLUMNS)

    @classmethod
    def at(cls, path: Path) -> "Database | None":
        """None for a file of another kind. Both kinds go by `.db`, so the first bytes say which it is."""
        with path.open("rb") as file:
            start = file.read(16)
        if start == b"SQLite format 3\0":
            return cls(str(path), partial(drivers.from_sqlite, path), drivers.SQLITE_COLUMNS)
        if start[8:12] == b"DUCK" and b"\0" in start:
            return cls(str(path), partial(drivers.from_duckdb, path), drivers.DUCKDB_COLUMNS)
        if path.suffix.lower() in SUFFIXES:
            raise InputError(f"{path} is no DuckDB or SQLite database, or is empty or encrypted. Check the file.")
        return None

    @cached_property
    def relations(self) -> list[Relation]:
        tables: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for batch in self.driver(self.catalogue):
            for schema, table, column, kind in batch.iter_rows():
                tables[schema, table][column] = kind
        return [Relation(self, schema, table, columns) for (schema, table), columns in tables.items()]

    def _places(self, found: list[Relation]) -> str:
        return _some([relation.name.removeprefix(f"{self.name}/") for relation in found])

    def tables(self, within: tuple[str, ...]) -> tuple[list[Relation], bool]:
        """All tables, a schema's, or the one that is named. With them, whether it is the last."""
        if not self.relations:
            raise InputError(f"{self.name} has no table that you may read.")
        wanted = "/".join(within)
        for spelled in (str, str.lower):  # as in SQL, case matters only where it must
            in_schema = [r for r in self.relations if not wanted or spelled(r.schema) == spelled(wanted)]
            named = [r for r in self.relations if spelled(wanted) in map(spelled, _spellings(r))]
            if found := in_schema or named:
                self._refuse_twins(found)
                return found, not in_schema
        raise InputError(f"{self.name} has no schema or table '{wanted}'. It has {self._places(self.relations)}.")

    def _refuse_twins(self, found: list[Relation]) -> None:
        """Schemas with the same tables are most often two releases of the same records."""
        table, count = Counter(relation.table for relation in found).most_common(1)[0]
        if count > 1:
            schemas = [relation.schema for relation in found if relation.table == table]
            raise InputError(
                f"{self.name} has a table '{table}' in several schemas: {_some(schemas)}. "
                f"Name the one to read, as in {self.name}/{schemas[0]}."
            )


def _spellings(relation: Relation) -> tuple[str, ...]:
    return relation.table, f"{relation.schema}/{relation.table}", f"{relation.schema}.{relation.table}"
