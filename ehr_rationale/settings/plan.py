"""A reading plan, as it is printed, edited and passed back."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from ehr_rationale.errors import InputError
from ehr_rationale.settings.base import Frozen


class Use(StrEnum):
    CLAIMS = "claims"
    PATIENTS = "patients"  # everyone in it is in the cohort
    REGISTER = "register"  # it adds facts about people who are in the cohort anyway
    ENROLMENT = "enrolment"
    HEADER = "header"  # of claims or visits: other tables' lines take their patient and days from it
    LOOKUP = "lookup"  # a layout joins it to other tables
    SKIP = "skip"


class PlannedCodes(Frozen):
    column: str
    kind: Literal["diagnosis", "procedure", "drug", "measurement", "reading"] = "diagnosis"
    system: str | None = None
    system_column: str | None = None
    position: Annotated[int, Field(ge=1, le=65_535)] | None = None
    is_alias: bool = False


class PlannedTable(Frozen):
    """What is left out is decided as if there were no plan."""

    file: str
    use: Use | None = None
    roles: dict[str, str | None] | None = None  # null says that the table has no such column
    codes: tuple[PlannedCodes, ...] | None = None
    drop_status: tuple[str, ...] | None = None
    headers: dict[str, str | None] | None = None  # the tables that the role `key` points into, and their keys
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    date_format: str | None = None
    decimal_mark: Literal[".", ","] | None = None
    adds_to_layout: bool = False  # the roles are laid over the layout's own, and do not replace them
    # The rest is for the reader.
    layout: str | None = None
    drawn_on: tuple[str, ...] = ()  # by the layout, for the columns whose names start with derived_
    unused: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()


def _without_derived(entry: Any) -> Any:
    if (
        not isinstance(entry, dict)
        or entry.get("layout") in (None, "plain")
        or not isinstance(entry.get("roles"), dict)
    ):
        return entry
    if entry["layout"] == "FHIR":  # all of whose columns are derived
        return entry | dict.fromkeys(["roles", "codes", "drop_status"])
    roles = {role: name for role, name in entry["roles"].items() if not str(name).startswith("derived_")}
    codes = None if "derived_" in str(entry.get("codes")) else entry.get("codes")
    return entry | {"roles": roles, "codes": codes, "adds_to_layout": True}


class Plan(Frozen):
    version: Literal[2] = 2
    tables: tuple[PlannedTable, ...]

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, plan: Any) -> Any:
        """The columns that layouts derive have changed since the first plans, so those are decided again."""
        if not isinstance(plan, dict) or "version" in plan or not isinstance(plan.get("tables"), list | tuple):
            return plan
        return plan | {"tables": [_without_derived(entry) for entry in plan["tables"]]}

    def as_json(self) -> dict[str, Any]:
        return {"version": self.version} | self.model_dump(mode="json", exclude_defaults=True)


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
