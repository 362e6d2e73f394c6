"""An option that matches nothing is a mistake, and not a reason to fall back in silence."""

from collections.abc import Iterator, Sequence

from ehr_rationale.errors import InputError
from ehr_rationale.reading.choices import choices, entry_for, is_called
from ehr_rationale.reading.code_columns import asked_for
from ehr_rationale.reading.columns import COVARIATE, NONE
from ehr_rationale.reading.files import EXCEL, PARQUET, SAS, File
from ehr_rationale.reading.omissions import lacking
from ehr_rationale.reading.stated import Stated
from ehr_rationale.settings.plan import Plan
from ehr_rationale.settings.reading import Reading

_OF_LAYOUTS = {
    "procedures": ("Medicare", "Tuva", "FHIR"),
    "task": ("MEDS",),
    **dict.fromkeys(("cohort_definition_id", "outcome_cohort_id", "source_codes"), ("OMOP",)),
}


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def check_columns(asked: Reading, tables: Sequence[Stated], split_by: str | None) -> None:
    first = tables[0].table
    for option, role, column, file in choices(asked):
        if column != NONE and not any(
            stated.columns.has(role) and stated.table.column(column) is not None for stated in tables
        ):
            flag = _flag("split_by" if column == split_by else option)
            raise InputError(
                lacking(file or first.name, first.header, f"'{column}'", f"Name it with {flag}, as the file spells it.")
            )
    read = [column.name for stated in tables for column in stated.columns.codes]
    for pattern in asked.code_columns:
        if not asked_for(read, [pattern]):
            remedy = "Name it with --code-columns, as the file spells it."
            raise InputError(lacking(first.name, first.header, f"'{pattern}'", remedy))


def idle_options(asked: Reading, plan: Plan, tables: Sequence[Stated], files: Sequence[File]) -> Iterator[str]:
    """A warning for each option that has nothing to act on."""
    roles = {role for stated in tables for role in stated.columns.roles}
    layouts = {entry.layout for entry in plan.tables}
    has_text = any(file.frame is None and file.suffix not in (*PARQUET, *EXCEL, *SAS) for file in files)
    has_numbers = any(role in ("value", "cost") or role.startswith(COVARIATE) for role in roles)
    needs = {option: (not layouts.isdisjoint(of), f"{' or '.join(of)} file") for option, of in _OF_LAYOUTS.items()}
    needs |= dict.fromkeys(("separator", "encoding", "no_quotes"), (has_text, "text file"))
    needs |= {
        "sheet": (any(file.suffix in EXCEL for file in files), "Excel file"),
        "case_label": ("label" in roles, "label column"),
        "decimal_mark": (has_numbers, "column of values"),
        "date_format": (bool(roles & {"date", "index_date", "birth", "death", "start"}), "column of dates"),
    }
    for option, (is_met, what) in needs.items():
        if not is_met and getattr(asked, option) != Reading.model_fields[option].default:
            yield f"{_flag(option)} has no effect: there is no {what}."
    if asked.plan:
        matched = [entry_for(asked.plan, stated.table.name, stated.table.header, False) for stated in tables]
        for entry in asked.plan.tables:
            if entry not in matched and not any(is_called(other.file, entry.file) for other in plan.tables):
                yield f"The plan speaks of {entry.file}, which is not among the files."
