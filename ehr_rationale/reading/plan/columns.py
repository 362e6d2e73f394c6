"""The role of each column that is read."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ehr_rationale.reading.plan.names import simplified

__all__ = ["CodeColumn", "Columns", "simplified"]

KINDS = DIAGNOSIS, PROCEDURE, DRUG, MEASUREMENT = "diagnosis", "procedure", "drug", "measurement"
NONE = "none"
GROUP, COVARIATE = "group:", "covariate:"  # users' own columns, kept apart from the roles

PERSON_ROLES = (
    "index_date", "index_time", "prediction_time", "label", "split", "age", "sex", "birth", "birth_year", "anchor_age",
    "anchor_year", "death", "followup_days", "event", "horizon_days", "site", "incumbent",
)  # fmt: skip
ENROLMENT_ROLES = ("start", "end", "months", "year")
# These describe one row of a claims table, and not its patient.
ROW_ROLES = (
    "date", "fallback_date", "system", "status", "value", "unit", "time", "setting", "position", "start_date",
    "start_time", "description", "cost", "claim_id",
)  # fmt: skip
ROLES = ("patient_id", *PERSON_ROLES, *ENROLMENT_ROLES, *ROW_ROLES)


class CodeColumn(NamedTuple):
    name: str
    kind: str = DIAGNOSIS
    system: str | None = None  # as the column's own name says
    version_column: str | None = None  # where each row states its system
    position: int | None = None  # in a wide file; 1 is the principal diagnosis


@dataclass(frozen=True)
class Columns:
    roles: dict[str, str]  # one of ROLES, or a user's own column, to the file's name for it
    codes: list[CodeColumn] = field(default_factory=list)
    dropped: tuple[str, ...] = ()  # the values of `status` whose rows are left out

    def has(self, *roles: str) -> bool:
        return all(role in self.roles for role in roles)

    @property
    def has_index(self) -> bool:
        return self.has("index_date") or self.has("prediction_time")

    @property
    def is_enrolment(self) -> bool:
        return self.has("start", "end") or self.has("months")

    def used(self) -> list[str]:
        codes = [name for column in self.codes for name in (column.name, column.version_column) if name is not None]
        return list(dict.fromkeys([*self.roles.values(), *codes]))
