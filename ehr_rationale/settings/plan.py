"""A reading plan, as it is printed, edited and passed back."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ehr_rationale.errors import InputError
from ehr_rationale.settings.base import Frozen


class Use(StrEnum):
    CLAIMS = "claims"
    PATIENTS = "patients"  # everyone in it is in the cohort
    REGISTER = "register"  # it adds facts about people who are in the cohort anyway
    ENROLMENT = "enrolment"
    LOOKUP = "lookup"  # a layout joins it to other tables
    SKIP = "skip"


class PlannedCodes(Frozen):
    column: str
    kind: Literal["diagnosis", "procedure", "drug", "measurement"] = "diagnosis"
    system: str | None = None
    system_column: str | None = None
    position: Annotated[int, Field(ge=1, le=65_535)] | None = None


class PlannedTable(Frozen):
    """What is left out is decided as if there were no plan."""

    file: str
    use: Use | None = None
    roles: dict[str, str | None] | None = None  # null says that the table has no such column
    codes: tuple[PlannedCodes, ...] | None = None
    drop_status: tuple[str, ...] | None = None
    # The rest is for the reader.
    layout: str | None = None
    drawn_on: tuple[str, ...] = ()  # by the layout, for the columns whose names start with derived_
    unused: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()


class Plan(Frozen):
    tables: tuple[PlannedTable, ...]

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


def loaded(plan: Any) -> Any:
    """A plan may be given as its file."""
    if not isinstance(plan, str | Path):
        return plan
    try:
        return json.loads(Path(plan).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot read the plan {plan}: {error}. It is JSON, as `ehr-rat plan --out` writes."
        ) from error
