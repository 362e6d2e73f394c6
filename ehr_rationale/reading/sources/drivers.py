"""What differs between DuckDB, SQLite and PostgreSQL: how to connect read-only, list columns and stream rows."""

import sqlite3
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.sources.addresses import Server

BATCH_ROWS = 100_000
Batches = Generator[pl.DataFrame, None, None]
# Runs a query on a connection of its own. Polars may ask for each batch from another thread.
Driver = Callable[[str], Batches]

# Each lists the schema, table, name and type of every column.
DUCKDB_COLUMNS = """
    SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns()
    WHERE database_name = current_database() AND NOT internal ORDER BY 1, 2, column_index
"""
# A column of SQLite's may hold any type, so all are read as the text that an export would hold.
SQLITE_COLUMNS = r"""
    SELECT 'main', t.name, c.name, 'text' FROM sqlite_master AS t, pragma_table_xinfo(t.name) AS c
    WHERE t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY 2, c.cid
"""
# A partition is read through its parent, and an extension's tables hold no patients.
POSTGRES_COLUMNS = """
    SELECT n.nspname::text, t.relname::text, c.attname::text, format_type(c.atttypid, c.atttypmod)
    FROM pg_class AS t JOIN pg_namespace AS n ON n.oid = t.relnamespace JOIN pg_attribute AS c ON c.attrelid = t.oid
    WHERE t.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT t.relispartition AND c.attnum > 0 AND NOT c.attisdropped
      AND n.nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(n.oid, 'USAGE')
      AND t.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')
    ORDER BY n.nspname, t.relname, c.attnum
"""


@contextmanager
def _needing_extra(name: object) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"Reading {name} needs the 'sql' extra: pip install '.[sql]'.") from error


def _failure(name: object, error: Exception, remedy: str) -> InputError:
    cause = str(error).strip().partition("\n")[0].rpartition("[libpq] ")[2].removeprefix("Failed to connect: ")
    return InputError(f"Cannot read {name}: {cause.rstrip('.')}. {remedy}")


def from_duckdb(path: Path, query: str) -> Batches:
    with _needing_extra(path):
        import duckdb
        from pyarrow import ArrowException

    try:
        try:
            connection = duckdb.connect(path.absolute(), read_only=True)
        except duckdb.ConnectionException:  # the calling program has it open, and then both share its settings
            connection = duckdb.connect(path.absolute())
        with connection:
            connection.execute("BEGIN TRANSACTION READ ONLY; SET enable_progress_bar = false")
            yield from map(pl.DataFrame, connection.sql(query).to_arrow_reader(BATCH_ROWS))
    except (duckdb.Error, ArrowException, OSError) as error:
        raise _failure(path, error, "Check that the file is whole, and that no program is writing to it.") from error


def from_sqlite(path: Path, query: str) -> Batches:
    try:
        uri = f"{path.absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
            cursor = connection.execute(query)
            schema = {str(place): pl.String for place in range(len(cursor.description))}
            while rows := cursor.fetchmany(max(1, BATCH_ROWS // len(schema))):
                yield pl.DataFrame(rows, schema, orient="row")
    except sqlite3.Error as error:
        # The message for text that is not UTF-8 goes on to quote it.
        cause = sqlite3.Error(str(error).partition(" with text ")[0])
        raise _failure(path, cause, "Check that the file is whole, and that no program is writing to it.") from None


def from_postgres(server: Server, query: str) -> Batches:
    with _needing_extra(server.name):
        from adbc_driver_postgresql import StatementOptions, dbapi
        from pyarrow import ArrowException

    remedy = "Check the host, the port, the database, the user and the password."
    try:
        with dbapi.connect(server.uri()) as connection, connection.cursor() as cursor:
            remedy = "Check that the server is up and that you may read the table, and try again."
            cursor.execute("SET TRANSACTION READ ONLY")
            cursor.adbc_statement.set_options(**{StatementOptions.BATCH_SIZE_HINT_BYTES.value: str(4 << 20)})
            cursor.execute(query)
            yield from map(pl.DataFrame, cursor.fetch_record_batch())
    except (dbapi.Error, ArrowException, OSError) as error:
        raise _failure(server.name, error, remedy) from None
