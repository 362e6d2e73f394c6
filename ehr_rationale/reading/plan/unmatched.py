"""An option that matches nothing is a mistake, and not a reason to fall back in silence."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from ehr_rationale.errors import InputError
from ehr_rationale.reading.plan.choices import choices, entry_for, is_called
from ehr_rationale.reading.plan.code_columns import asked_for
from ehr_rationale.reading.plan.columns import COVARIATE, NONE, READING
from ehr_rationale.reading.plan.names import simplified
from ehr_rationale.reading.plan.omissions import lacking
from ehr_rationale.reading.plan.stated import Stated
from ehr_rationale.reading.sources.files import EXCEL, File
from ehr_rationale.settings.plan import Plan
from ehr_rationale.settings.reading import Reading

_SIMILAR = 0.7
_OF_LAYOUTS = {
    "procedures": ("Medicare", "Tuva", "FHIR"),
    "task": ("MEDS",),
    **dict.fromkeys(("cohort_definition_id", "outcome_cohort_id", "source_codes"), ("OMOP",)),
}


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _not_found(column: str, flag: str, tables: Sequence[Stated]) -> InputError:
    """Speaks of the table with the most similar name among its columns. Of equals, or with none, the first."""

    def nearest(stated: Stated) -> tuple[float, str]:
        scores = (
            (SequenceMatcher(None, simplified(column), simplified(name)).ratio(), name) for name in stated.table.header
        )
        return max((score for score in scores if score[0] >= _SIMILAR), default=(0, ""))

    meant = max(tables, key=lambda stated: nearest(stated)[0])
    name, hint = meant.table.name, nearest(meant)[1]
    remedy = f"Name it with {flag}, as the file spells it" + (f": the nearest is '{hint}'." if hint else ".")
    if len(tables) > 1 and not meant.table.column(column):
        remedy = f"No other file has it either. {remedy}"
    return InputError(lacking(name, meant.table.header, f"'{column}'", remedy))


def check_columns(asked: Reading, tables: Sequence[Stated], split_by: str | None) -> None:
    for option, role, column, file in choices(asked):
        if column != NONE and not any(
            stated.columns.has(role) and stated.table.column(column) is not None for stated in tables
        ):
            flag = _flag("split_by" if column == split_by else option)
            named = [stated for stated in tables if file is None or is_called(stated.table.name, file)]
            if not named:
                raise InputError(f"--column names the file {file}, which is not among those that are read.")
            raise _not_found(column, flag, sorted(named, key=lambda stated: not stated.columns.has(role)))
    read = [column.name for stated in tables for column in stated.columns.codes]
    for pattern in asked.code_columns:
        if not asked_for(read, [pattern]):
            raise _not_found(pattern, "--code-columns", sorted(tables, key=lambda stated: -len(stated.columns.codes)))


def idle_options(asked: Reading, plan: Plan, tables: Sequence[Stated], files: Sequence[File]) -> Iterator[str]:
    """A warning for each option that has nothing to act on."""
    roles = {role for stated in tables for role in stated.columns.roles}
    layouts = {entry.layout for entry in plan.tables}
    has_text = any(file.is_text for file in files)
    has_numbers = any(role in ("value", "text_value", "cost") or role.startswith(COVARIATE) for role in roles)
    has_numbers |= any(column.kind == READING for stated in tables for column in stated.columns.codes)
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
                if not {"death", "end"}.isdisjoint((entry.roles or {}).keys() - roles):
                    raise InputError(
                        f"The plan takes deaths or enrolment from {entry.file}, which is not among the files. Without "
                        "it, other people would be in the cohort. Give it, or take it out of the plan."
                    )
                yield f"The plan speaks of {entry.file}, which is not among the files."
