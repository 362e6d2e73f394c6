"""How files are read."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ehr_rationale.settings.base import Frozen, Names
from ehr_rationale.settings.plan import Plan, loaded


def _paths(value: Any) -> Any:
    paths = [value] if isinstance(value, str | Path) else value
    return (
        tuple(str(path) if isinstance(path, Path) else path for path in paths)
        if isinstance(paths, list | tuple)
        else value
    )


class Reading(Frozen):
    """How to read files whose layout is not recognised, or is ambiguous."""

    plan: Annotated[Plan | None, BeforeValidator(loaded)] = None
    column: Names = ()
    id_column: str | None = None
    code_columns: Names = ()
    date_column: str | None = None
    label_column: str | None = None
    index_date_column: str | None = None
    system_column: str | None = None
    status_column: str | None = None
    drop_status: Names = ()
    code_system: str | None = None
    date_format: str | None = None
    case_label: str | None = None
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    encoding: str = "utf-8"
    no_quotes: bool = False
    sheet: str | None = None
    groups: Names = ()
    procedures: bool = False
    covariates: Names = ()
    site_column: str | None = None
    incumbent_column: str | None = None
    vocabulary: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    utilisation: bool = False
    cohort_definition_id: int | None = None
    outcome_cohort_id: int | None = None
    source_codes: bool = False
    task: str | None = None
    decimal_mark: Literal[".", ","] | None = None
