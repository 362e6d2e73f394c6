"""A reading plan in words: a few lines before every read, or in full for `plan`."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.plan.columns import READING, Columns
from ehr_rationale.reading.plan.names import simplified
from ehr_rationale.settings.plan import Plan, PlannedCodes, PlannedTable, Use

MAX_LINES, MAX_NAMES = 8, 3
MAX_LISTED, WIDTH = 40, 100
_PUBLIC_NAMES = {
    "system": "code_system",
    "birth": "birth_date",
    "death": "death_date",
    "start": "start_date",
    "end": "end_date",
}


def _few(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= MAX_NAMES else f"{', '.join(names[:2])} and {len(names) - 2:,} more"


def _renamed(entry: PlannedTable) -> Iterator[str]:
    """Only roles that a column's name does not say by itself."""
    for role, column in (entry.roles or {}).items():
        own = role.rpartition(":")[2]
        if column is not None and simplified(column) not in (simplified(own), simplified(_PUBLIC_NAMES.get(own, own))):
            yield f"{role} from {column}"
    if tests := [column.column for column in entry.codes or () if column.kind == READING]:
        yield f"measurements from {_few(tests)}"
    if entry.headers:
        yield f"joined to {_few([Path(name).name for name in entry.headers])}"
    codes = [column.column for column in entry.codes or () if column.kind != READING]
    if codes and [simplified(name) for name in codes] != ["code"]:
        yield f"codes from {_few(codes)}"


def _use(entry: PlannedTable) -> str:
    """A table of people that has spans serves as enrolment too."""
    roles = {role: column for role, column in (entry.roles or {}).items() if column is not None}
    if entry.use in (Use.REGISTER, Use.PATIENTS) and Columns(roles).is_enrolment:
        return f"{entry.use} and enrolment"
    return "not read" if entry.use == Use.SKIP else str(entry.use)


def outline(plan: Plan) -> list[str]:
    """Files that are read alike share a line, and one in the cohort table's own terms has none."""
    files = defaultdict(list)
    for entry in plan.tables:
        is_plain = entry.layout in (None, "plain")
        details = [*(_renamed(entry) if is_plain and entry.use != Use.SKIP else ()), *entry.notes]
        if entry.use != Use.LOOKUP and (details or not is_plain or entry.use in (Use.REGISTER, Use.HEADER)):
            use = _use(entry) if is_plain or entry.use == Use.SKIP else f"{entry.layout} {_use(entry)}"
            files[f"{use} ({'; '.join(details)})" if details else use].append(Path(entry.file).name)
    lines = [f"{_few(names)}: {reading}" for reading, names in files.items()]
    return lines if len(lines) <= MAX_LINES else [*lines[: MAX_LINES - 1], "`ehr-rat plan` shows the other files."]


def announce(plan: Plan) -> None:
    """Before a full read. What is left to settle is refused."""
    for question in (question for entry in plan.tables for question in entry.questions):
        raise InputError(question)
    for line in outline(plan):
        log.info("%s", line)
    for warning in (warning for entry in plan.tables for warning in entry.warnings):
        log.warning("%s", warning)


def _code_column(column: PlannedCodes) -> str:
    system = column.system or (column.system_column and f"system from {column.system_column}")
    details = [column.kind, system, "for code lists only" if column.is_alias else None]
    return f"{column.column} ({', '.join(filter(None, details))})"


def _wrapped(heading: str, names: Sequence[str]) -> list[str]:
    more = f", and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    text = ", ".join(names[:MAX_LISTED]) + more
    return textwrap.wrap(text, WIDTH, initial_indent=f"  {heading:<14} ", subsequent_indent=" " * 17)


def in_full(plan: Mapping[str, Any]) -> Iterator[str]:
    """Every file and column of a plan that is ready for JSON."""
    for entry in Plan.model_validate(plan).tables:
        yield f"{entry.file}: {_use(entry)}" + ("" if entry.layout in (None, "plain") else f" ({entry.layout})")
        for role, column in (entry.roles or {}).items():
            yield from _wrapped(role, [column or "(unnamed)"])
        yield from _wrapped("codes", [_code_column(column) for column in entry.codes or ()])
        yield from _wrapped("drop_status", entry.drop_status or ())
        joined = [f"{name} by {key or 'patient and day'}" for name, key in (entry.headers or {}).items()]
        yield from _wrapped("joined to", joined)
        formats = {"separator": entry.separator, "dates": entry.date_format, "decimal mark": entry.decimal_mark}
        yield from _wrapped("format", [f"{name} {given!r}" for name, given in formats.items() if given])
        yield from _wrapped("derived from", entry.drawn_on)
        yield from _wrapped("unused", entry.unused)
        for heading, lines in {"Note": entry.notes, "Warning": entry.warnings, "To settle": entry.questions}.items():
            yield from (f"  {heading}: {line}" for line in lines)
