"""One query for many engines. sqlglot translates all but the few things below, which each engine says its own way."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import sqlglot
from sqlglot import exp

from ehr_rationale.errors import InputError

SOURCE = "postgres"  # the dialect of query.sql
WIDTH = 120


class Dialect(NamedTuple):
    """Each field is a function that query.sql may call, with its arguments in braces."""

    millis: str  # from 1970 to a date or a timestamp, as its own clock shows it
    clock: str  # milliseconds from midnight to a time of day
    bytewise: str = "{0}"  # text that sorts as Python sorts it
    plain: str = "RTRIM(RTRIM(CAST(CAST({0} AS DECIMAL(38, 4)) AS VARCHAR), '0'), '.')"  # a number as text
    listed: str = "STRING_AGG({0}, {1} ORDER BY {2})"  # an aggregate of the text, its separator and its order


DIALECTS = {
    "duckdb": Dialect("EPOCH_MS(CAST({0} AS TIMESTAMP))", "EPOCH_MS(CAST({0} AS TIME))"),
    "postgres": Dialect(
        "CAST(FLOOR(DATE_PART('epoch', CAST({0} AS TIMESTAMP)) * 1000 + 0.001) AS BIGINT)",
        "CAST(FLOOR(DATE_PART('epoch', CAST({0} AS TIME)) * 1000 + 0.001) AS BIGINT)",
        bytewise='{0} COLLATE "C"',
    ),
    # Spark has no type for a time of day, and `LISTAGG` only from version 4.
    "spark": Dialect(
        "TIMESTAMPDIFF(MILLISECOND, TIMESTAMP_NTZ '1970-01-01', CAST({0} AS TIMESTAMP_NTZ))",
        "TIMESTAMPDIFF(MILLISECOND, TIMESTAMP_NTZ '1970-01-01', CAST('1970-01-01 ' || {0} AS TIMESTAMP_NTZ))",
        plain="FORMAT_NUMBER({0}, '0.####')",
        listed="CONCAT_WS({1}, ARRAY_SORT(COLLECT_LIST(STRUCT({2} AS place, {0} AS item))).item)",
    ),
    # SQLite before 3.44 cannot be told an aggregate's order, so query.sql sorts the rows first.
    "sqlite": Dialect(
        "CAST(ROUND((JULIANDAY({0}) - 2440587.5) * 86400000) AS INTEGER)",
        "CAST(ROUND((JULIANDAY('1970-01-01 ' || {0}) - 2440587.5) * 86400000) AS INTEGER)",
        plain="RTRIM(RTRIM(PRINTF('%.4f', {0}), '0'), '.')",
        listed="GROUP_CONCAT({0}, {1})",
    ),
    "snowflake": Dialect(
        "DATE_PART(EPOCH_MILLISECOND, CAST({0} AS TIMESTAMP_NTZ))",
        "TIMEDIFF(MILLISECOND, CAST('00:00:00' AS TIME), CAST({0} AS TIME))",
        listed="LISTAGG({0}, {1}) WITHIN GROUP (ORDER BY {2})",
    ),
    "bigquery": Dialect(
        "UNIX_MILLIS(CAST({0} AS TIMESTAMP))",
        "TIME_DIFF(CAST({0} AS TIME), TIME '00:00:00', MILLISECOND)",
        plain="CAST(ROUND({0}, 4) AS STRING)",
    ),
    "tsql": Dialect(
        "DATEDIFF_BIG(MILLISECOND, '1970-01-01', CAST({0} AS DATETIME2))",
        "DATEDIFF_BIG(MILLISECOND, '00:00:00', CAST({0} AS TIME))",
        bytewise="{0} COLLATE Latin1_General_BIN2",
        plain="FORMAT({0}, '0.####', 'en-US')",
        listed="STRING_AGG(CAST({0} AS NVARCHAR(MAX)), {1}) WITHIN GROUP (ORDER BY {2})",
    ),
}
UNTESTED = ("snowflake", "bigquery", "tsql")
_SPELLINGS = {"postgresql": "postgres", "sqlserver": "tsql", "mssql": "tsql", "databricks": "spark"}
_TYPES = {str: "TEXT", int: "INT", float: "DOUBLE"}


def dialect_named(name: str | None) -> str:
    spelled = (name or "").lower().replace(" ", "")
    if (dialect := _SPELLINGS.get(spelled, spelled)) not in DIALECTS:
        raise InputError(f"Say which database will run the query, with --dialect: {', '.join(DIALECTS)}.")
    return dialect


def literal(value: object) -> exp.Expr:
    if isinstance(value, str):
        return exp.Literal.string(value.replace("\0", ""))
    if isinstance(value, bool | np.bool_):
        value = int(value)
    # NumPy prints a single-precision weight in the few digits that it has.
    return exp.null() if value is None else exp.Literal.number(str(value))


def _in_dialect(node: exp.Expr, dialect: str) -> exp.Expr:
    if isinstance(node, exp.Anonymous) and node.name.lower() in Dialect._fields:
        arguments = (_written(argument, dialect, pretty=False) for argument in node.expressions)
        return exp.var(getattr(DIALECTS[dialect], node.name.lower()).format(*arguments))
    if not node.is_string:
        return node
    # Spark and sqlcmd put a variable's value in place of ${NAME} and $(NAME), even between quotes.
    pieces = node.name.replace("${", "$\0{").replace("$(", "$\0(").split("\0")
    texts: list[exp.Expr] = [exp.National(this=p) if dialect == "tsql" else exp.Literal.string(p) for p in pieces]
    return reduce(lambda left, right: exp.DPipe(this=left, expression=right), texts)


def _written(tree: exp.Expr, dialect: str, pretty: bool = True) -> str:
    tree = tree.transform(_in_dialect, dialect)
    return tree.sql(dialect, pretty=pretty, max_text_width=WIDTH, unsupported_level=sqlglot.ErrorLevel.RAISE)


def _keep_estimates(select: exp.Select) -> None:
    """PostgreSQL guesses that a join or a filter on worked-out columns leaves one row, and then joins in nested loops
    that take hours. It expects a left join to lose no rows, and `<>` hardly any."""
    for join in select.args.get("joins", ()):
        if not join.side and not join.kind:
            key = next(column for column in join.find_all(exp.Column) if column.table == join.alias_or_name)
            join.set("side", "LEFT")
            select.where(key.is_(exp.null()).not_(), copy=False)
    if where := select.args.get("where"):
        where.set("this", exp.case().when(where.this, "1").else_("0").neq(0))


def translated(select: str, dialect: str) -> str:
    tree = sqlglot.parse_one(select, SOURCE)
    for part in list(tree.find_all(exp.Select)) if dialect == "postgres" else ():
        _keep_estimates(part)
    return _written(tree, dialect)


def table(columns: Mapping[str, type], rows: Sequence[Sequence[object]], dialect: str) -> str:
    """A SELECT that gives these rows, one to a line."""
    cell = lru_cache(None, typed=True)(lambda value: _written(literal(value), dialect, pretty=False))
    lines = [f"({', '.join(map(cell, row))})" for row in rows or [[kind() for kind in columns.values()]]]
    types = {name: exp.DataType.build(_TYPES[kind]).sql(dialect) for name, kind in columns.items()}
    values, names = ",\n  ".join(lines), list(columns)
    if dialect == "tsql":
        types = {name: kind.replace("VARCHAR(MAX)", "NVARCHAR(4000)") for name, kind in types.items()}
    if dialect == "bigquery":
        source = f"UNNEST(ARRAY<STRUCT<{', '.join(map(' '.join, types.items()))}>>[\n  {values}\n])"
    elif dialect == "sqlite":
        source, names = f"(VALUES\n  {values}\n)", [f"column{place + 1}" for place in range(len(columns))]
    else:
        source = f"(VALUES\n  {values}\n) AS t ({', '.join(columns)})"
    casts = (f"CAST({given} AS {kind}) AS {name}" for given, (name, kind) in zip(names, types.items(), strict=True))
    return "SELECT\n  " + ",\n  ".join(casts) + f"\nFROM {source}" + ("" if rows else "\nWHERE 1 = 0")
