"""What the user has said about a table, in options or in a plan. It beats both layouts and guesses."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ehr_rationale.errors import InputError
from ehr_rationale.reading.plan.code_columns import asked_for, code_columns, with_system_column
from ehr_rationale.reading.plan.columns import (
    COVARIATE,
    GROUP,
    KEY,
    NONE,
    ROLES,
    STATUS,
    CodeColumn,
    Columns,
    is_row_role,
)
from ehr_rationale.reading.plan.sample import Sample
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.tables import Table
from ehr_rationale.settings.plan import Plan, PlannedTable
from ehr_rationale.settings.reading import Reading

_OPTIONS = {role: f"{role}_column" for role in ("date", "index_date", "label", "system", "status", "site", "incumbent")}
_OPTIONS["patient_id"] = "id_column"
# A cohort has these already, so as groups they need no reading.
_OWN_COLUMNS = ("patient_id", "index_date", "label", "split", "age", "sex")


class Choice(NamedTuple):
    option: str
    role: str
    column: str
    file: str | None = None


def flag_for(role: str, column: str) -> str:
    """The option that gives a column a role, as it is typed."""
    if role in _OPTIONS:
        return f"--{_OPTIONS[role].replace('_', '-')} {column if column == NONE else repr(column)}"
    return f"--column {role}={column}" if re.fullmatch(r"\w+", column) else f"--column '{role}={column}'"


def _checked(role: str, where: str) -> str:
    if role not in ROLES and not role.startswith((GROUP, COVARIATE, STATUS, KEY)):
        raise InputError(f"{where} names the role '{role}'. The roles are {', '.join(ROLES)}.")
    return role


def choices(reading: Reading) -> Iterator[Choice]:
    for role, option in _OPTIONS.items():
        if (column := getattr(reading, option)) is not None:
            yield Choice(option, role, column)
    yield from (Choice("groups", GROUP + name, name) for name in reading.groups if name not in _OWN_COLUMNS)
    yield from (Choice("covariates", COVARIATE + name, name) for name in reading.covariates)
    for text in reading.column:
        if not (parts := re.fullmatch(r"(?:([^=]+):)?\s*(\w+)\s*=\s*(.*)", text)):
            raise InputError(f"--column takes ROLE=NAME or FILE:ROLE=NAME, as in sex=gndr. '{text}' is neither.")
        yield Choice("column", _checked(parts[2], "--column"), parts[3], parts[1])


def is_called(name: str, wanted: str) -> bool:
    """By its path, or by the end of it, with * for anything."""
    path = Path(name).absolute()
    return path == Path(wanted).absolute() or fnmatchcase(path.as_posix(), f"*/{wanted}") or name.endswith(f"/{wanted}")


def chosen_roles(table: Table, reading: Reading) -> dict[str, str | None]:
    """None for a role that the table is said not to have."""
    roles: dict[str, str | None] = {}
    for _, role, column, file in choices(reading):
        if file is None or is_called(table.name, file):
            found = None if column == NONE else table.column(column)
            roles |= {role: found} if column == NONE or found is not None else {}
    return roles


def entry_for(plan: Plan | None, name: str, header: list[str], is_inherited: bool) -> PlannedTable | None:
    """The plan's entry for a file: by name, or else by having the very same columns.

    A run's own plan speaks only for files with the same columns, since a name says nothing about a later export.
    """
    entries = plan.tables if plan else ()
    named = [] if is_inherited else [entry for entry in entries if is_called(name, entry.file)]
    named.sort(key=lambda entry: entry.file != name)
    alike = [entry for entry in entries if entry.use != Use.SKIP and header and _columns_of(entry) == set(header)]
    alike.sort(key=lambda entry: Path(entry.file).name != Path(name).name)  # the same file, moved or unpacked
    return next(iter([*named, *alike]), None)


def _columns_of(entry: PlannedTable) -> set[str | None]:
    codes = [name for column in entry.codes or () for name in (column.column, column.system_column)]
    return {*(entry.roles or {}).values(), *codes, *entry.drawn_on, *entry.unused} - {None}


def _planned(stated: Stated, entry: PlannedTable) -> Columns:
    table, columns = stated.table, stated.columns

    def spelled(name: str) -> str:
        if (found := name if name in table.header else table.column(name)) is None:
            raise InputError(f"The plan names the column '{name}', which {table.name} does not have. Correct the plan.")
        return found

    if entry.roles is not None:
        roles = {_checked(role, "The plan"): spelled(name) for role, name in entry.roles.items() if name is not None}
        kept = {role: name for role, name in columns.roles.items() if entry.adds_to_layout and role not in entry.roles}
        columns = replace(columns, roles=kept | roles)
    if entry.codes is not None:
        codes = [
            CodeColumn(
                spelled(c.column),
                c.kind,
                c.system,
                c.system_column and spelled(c.system_column),
                c.position,
                c.is_alias,
            )
            for c in entry.codes
        ]
        columns = replace(columns, codes=codes)
    return columns if entry.drop_status is None else replace(columns, dropped=entry.drop_status)


def as_chosen(stated: Stated, reading: Reading, entry: PlannedTable | None) -> Stated:
    table, use = stated.table, (entry and entry.use) or stated.use
    columns = _planned(stated, entry) if entry else stated.columns
    chosen = chosen_roles(table, reading)
    roles = {role: column for role, column in (columns.roles | chosen).items() if column is not None}
    if chosen.get("prediction_time") and "index_date" not in chosen:
        roles.pop("index_date", None)
    if use not in (Use.CLAIMS, Use.HEADER):
        roles = {role: column for role, column in roles.items() if not is_row_role(role)}
        return replace(stated, use=use, columns=Columns(roles))
    if chosen.get("status", "") is None or (chosen.get("status") and reading.drop_status):
        roles = {role: column for role, column in roles.items() if not role.startswith(STATUS)}
    stated = replace(stated, is_dated_by_admission=stated.is_dated_by_admission and "date" not in chosen)
    if "date" in chosen and "fallback_date" not in chosen:
        roles.pop("fallback_date", None)
    codes = [column for column in columns.codes if column.name not in (chosen.get(role) for role in ROLES)]
    asked = asked_for([name for name in table.header if name not in roles.values()], reading.code_columns)
    if asked and asked != [column.name for column in codes]:
        codes = code_columns(table, Sample(table), roles.values(), reading.code_columns)
    if roles.get("system") != stated.columns.roles.get("system"):
        old = stated.columns.roles.get("system")
        codes = [column._replace(version_column=None) if column.version_column == old else column for column in codes]
    dropped = reading.drop_status if "status" in roles and reading.drop_status else columns.dropped
    codes = codes if use == Use.CLAIMS else []
    return replace(stated, use=use, columns=Columns(roles, with_system_column(codes, roles.get("system")), dropped))
