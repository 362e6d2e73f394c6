"""The role of each column that is read."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ehr_rationale.reading.plan.names import simplified

__all__ = ["CodeColumn", "Columns", "simplified"]

KINDS = DIAGNOSIS, PROCEDURE, DRUG, MEASUREMENT = "diagnosis", "procedure", "drug", "measurement"
READING = "reading"  # a column of a wide table, whose name is the code and whose cells are its values
NONE = "none"
GROUP, COVARIATE = "group:", "covariate:"  # users' own columns, kept apart from the roles
STATUS, KEY = "status:", "key:"  # a table may have several of these

PERSON_ROLES = (
    "index_date", "index_time", "prediction_time", "label", "split", "age", "sex", "birth", "birth_year", "anchor_age",
    "anchor_year", "death", "is_dead", "seen_until", "followup_days", "event", "horizon_days", "site", "incumbent",
    "merged_into",
)  # fmt: skip
ENROLMENT_ROLES = ("start", "end", "months", "year")
# These describe one row of a claims table, and not its patient.
ROW_ROLES = (
    "date", "fallback_date", "start_date", "end_date", "reported", "time", "start_time", "end_time", "reported_time",
    "system", "status", "value", "text_value", "comparator", "unit", "setting", "position", "description", "cost",
    "claim_id", "key", "is_extra",
)  # fmt: skip
ROLES = ("patient_id", "dependant", *PERSON_ROLES, *ENROLMENT_ROLES, *ROW_ROLES)
# A time of day in a column of its own.
CLOCKS = {
    "date": "time", "start_date": "start_time", "end_date": "end_time", "reported": "reported_time",
    "index_date": "index_time",
}  # fmt: skip


def is_row_role(role: str) -> bool:
    return role.partition(":")[0] in ROW_ROLES


def derived(role: str) -> str:
    """The name of a column that is worked out from a table's own."""
    return "derived_" + role.replace(":", "_")


class CodeColumn(NamedTuple):
    name: str
    kind: str = DIAGNOSIS
    system: str | None = None  # as the column's own name says
    version_column: str | None = None  # where each row states its system
    position: int | None = None  # in a wide file; 1 is the principal diagnosis
    is_alias: bool = False  # it counts for code lists, and gives no event


@dataclass(frozen=True)
class Columns:
    roles: dict[str, str]  # one of ROLES, or a user's own column, to the file's name for it
    codes: list[CodeColumn] = field(default_factory=list)
    dropped: tuple[str, ...] = ()  # the values of `status` that are left out, in place of those that are known
    headers: dict[str, str | None] = field(default_factory=dict)  # the tables that `key` points into, and their keys

    def has(self, *roles: str) -> bool:
        return all(role in self.roles for role in roles)

    @property
    def has_index(self) -> bool:
        return self.has("index_date") or self.has("prediction_time")

    @property
    def has_events(self) -> bool:
        return any(not column.is_alias for column in self.codes)

    @property
    def has_covariates(self) -> bool:
        return any(role.startswith(COVARIATE) for role in self.roles)

    @property
    def is_enrolment(self) -> bool:
        return self.has("start", "end") or self.has("months")

    def used(self) -> list[str]:
        codes = [name for column in self.codes for name in (column.name, column.version_column) if name is not None]
        return list(dict.fromkeys([*self.roles.values(), *codes]))
