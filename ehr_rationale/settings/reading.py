"""How files are read."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ehr_rationale.settings.base import Frozen, Names


class Reading(Frozen):
    """How to read files whose layout is not recognised, or is ambiguous."""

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
    sheet: str | None = None
    groups: Names = ()
    procedures: bool = False
    covariates: Names = ()
    site_column: str | None = None
    incumbent_column: str | None = None
    vocabulary: Names = ()
    utilisation: bool = False
    cohort_definition_id: int | None = None
    outcome_cohort_id: int | None = None
    source_codes: bool = False
    task: str | None = None
    decimal_mark: Literal[".", ","] | None = None

    @model_validator(mode="after")
    def _status_is_whole(self) -> Self:
        if bool(self.status_column) != bool(self.drop_status):
            raise ValueError("--status-column and --drop-status go together")
        return self
