"""Which table is the header of which lines, and by what key."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ehr_rationale.reading.plan.columns import DIAGNOSIS, Columns
from ehr_rationale.reading.plan.names import CARE_ID, is_admission, is_last_day, phrase
from ehr_rationale.reading.plan.sample import Sample
from ehr_rationale.reading.plan.stated import Stated
from ehr_rationale.reading.sources.tables import Table


class Candidate(NamedTuple):
    table: Table
    columns: Columns  # as they would be if it were a header
    sample: Sample


class Link(NamedTuple):
    key: str | None  # of the lines. None where they belong to a stay by their day alone
    headers: dict[str, str | None]  # each header table, with its own key


def _keys(lines: Stated) -> list[str]:
    """Lines with no patient may hang on any column, ids first."""
    if lines.columns.has("key"):
        return [lines.columns.roles["key"]]
    names, used = lines.table.names, lines.columns.used()
    others = [] if lines.columns.has("patient_id") else [*names.matching(".*id"), *lines.table.header]
    return [*names.matching(CARE_ID), *(name for name in others if name not in used and phrase(name))]


def _counterpart(key: str, header: Candidate) -> str | None:
    """The column of that name, or the `id` of a table that is named for it, as in encounters.id."""
    table = header.table
    is_named_so = re.sub(r" ?id$", "", phrase(key)) in phrase(Path(table.name).name)
    found = [header.columns.roles.get("key"), table.column(key), *table.names.matching(re.escape(phrase(key)))]
    found.append(table.column("id") if is_named_so and phrase(key) != "id" else None)
    return next((name for name in found if name and name != header.columns.roles["patient_id"]), None)


def _has_stays(header: Columns) -> bool:
    return header.has("date", "start_date") and (header.has("end_date") or is_last_day(header.roles["date"]))


def _is_of_use(lines: Columns, header: Candidate, key: str) -> bool:
    """Whether the lines gain from it. Other lines of the same claims are no header."""
    columns, keys = header.columns, (key, header.columns.roles["patient_id"])
    if not lines.has("patient_id"):
        is_unique = not header.sample.repeats(key) and not header.sample.holds_dates(key) and key not in columns.used()
        return is_unique or bool(re.search("id$|claim|encounter|visit", phrase(key)))
    if not lines.has("date"):
        return columns.has("date") and not header.sample.varies_within(columns.roles["date"], *keys)
    if header.sample.repeats(*keys) and (columns.codes or not _has_stays(columns)):
        return False
    has_more = any(role.partition(":")[0] in ("setting", "status") for role in columns.roles)
    return (_has_stays(columns) and not _has_stays(lines)) or (has_more and not columns.codes)


def _with_parts(chosen: Candidate, others: Sequence[Candidate], key: str | None) -> dict[str, str | None]:
    """Tables with the same columns are parts of one."""
    return {other.table.name: key for other in others if other.table.header == chosen.table.header}


def link(lines: Stated, candidates: Sequence[Candidate]) -> Link | None:
    own = lines.columns
    others = [c for c in candidates if c.columns.has("patient_id") and c.table.header != lines.table.header]
    found = [
        (key, column, header)
        for key in _keys(lines)
        for header in others
        if (column := _counterpart(key, header)) and (own.has("key") or _is_of_use(own, header, column))
    ]

    def rank(option: tuple[str, str, Candidate]) -> tuple[bool, ...]:
        _, column, header = option
        columns = header.columns
        return header.sample.repeats(column), not _has_stays(columns), bool(columns.codes), not columns.has("date")

    if found:
        key, column, header = min(found, key=rank)
        return Link(key, _with_parts(header, others, column))
    is_dated_diagnosis = own.has("patient_id", "date") and any(column.kind == DIAGNOSIS for column in own.codes)
    if is_dated_diagnosis and not own.has("value") and not _has_stays(own):
        for header in others:
            columns = header.columns
            if _has_stays(columns) and is_admission(columns.roles["start_date"]) and not columns.codes:
                return Link(None, _with_parts(header, others, None))
    return None
