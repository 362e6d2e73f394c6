"""The clinical tables of Tuva's input layer. Each row has a source code, and may have a normalized one."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable, derived
from ehr_rationale.reading.layouts.tuva_claims import IDS
from ehr_rationale.reading.layouts.visits import dated_in_visit, with_visits
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, PROCEDURE, CodeColumn
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.tables import ROW

_VOID = ("entered-in-error", "cancelled", "not-done", "refuted")
_SETTINGS = {
    "inpatient": r"^(acute )?inpatient( psych| substance use| long term acute care| rehabilitation)?$",
    "emergency": r"^emergency",
    "outpatient": r"^(outpatient|office visit|urgent care|telehealth|ambulatory surgery|dialysis)",
}


class Kind(NamedTuple):
    kind: str
    dates: tuple[str, ...]  # the first names the table, and the first that is filled dates the row


_KINDS = (
    Kind(DIAGNOSIS, ("recorded_date", "onset_date")),
    Kind(PROCEDURE, ("procedure_date",)),
    Kind(MEASUREMENT, ("collection_datetime", "result_datetime")),
    Kind(MEASUREMENT, ("collection_date", "result_date")),
    Kind(MEASUREMENT, ("observation_date",)),
    Kind(DRUG, ("dispensing_date", "prescribing_date")),
    Kind(DRUG, ("occurrence_date",)),
)


def kind_of(table: SpecTable) -> Kind | None:
    if not table.has("source_code", "source_code_type") and not table.has("source_component_code"):
        return None
    return next((kind for kind in _KINDS if table.has(kind.dates[0])), None)


def is_encounters(table: SpecTable) -> bool:
    return table.has("encounter_id", "encounter_type", "encounter_start_date", "encounter_end_date")


def visits(table: SpecTable) -> pl.LazyFrame:
    dates, kind = ("encounter_start_date", "encounter_end_date"), table.text("encounter_type").str.to_lowercase()
    first, last = table.day(*dates), table.day(*reversed(dates))
    return table.frame.select(
        ROW,
        patient_id=table.key(*IDS),
        visit=table.key("encounter_id"),
        setting=pl.coalesce(pl.when(kind.str.contains(words)).then(pl.lit(name)) for name, words in _SETTINGS.items()),
        first=first,
        last=pl.when(table.text("encounter_end_date").is_null()).then(first).otherwise(last),
        paid=table.text("paid_amount"),
    )


def _coding(table: SpecTable) -> Roles:
    """The `code`, `system` and `description` of the most standard coding that each row has."""
    text = table.text
    codings = [
        (text("normalized_code"), text("normalized_code_type"), text("normalized_description")),
        *((text(f"{name}_code"), pl.lit(name), text(f"{name}_description")) for name in ("rxnorm", "ndc", "atc")),
        *(
            (text(f"{name}_code"), text(f"{name}_type"), text(f"{name}_description"))
            for name in ("normalized_component", "source_component", "normalized_order", "source_order")
        ),
        (text("source_code"), text("source_code_type"), text("source_description")),
    ]
    chosen = pl.coalesce(
        pl.when(code.is_not_null()).then(pl.struct(code=code, system=system, description=description))
        for code, system, description in codings
    )
    return {role: chosen.struct.field(role) for role in ("code", "system", "description")}


def events(table: SpecTable, kind: Kind, encounters: Sequence[pl.LazyFrame]) -> Stated:
    own = pl.coalesce(table.day(name, *kind.dates) for name in kind.dates)
    roles: Roles = {"patient_id": table.column(*IDS), "date": own, "status": "status", **_coding(table)}
    if kind.kind == DIAGNOSIS:
        roles["position"] = "condition_rank"
    if kind.kind == MEASUREMENT and table.has("result"):
        # `result` is as the source gave it, so the source's unit comes first.
        unit = pl.coalesce(table.text("source_units"), table.text("normalized_units"))
        roles |= {"value": "result", "unit": unit, "time": kind.dates[0]}
    if encounters:
        is_problem = table.text("condition_type").str.contains("(?i)problem").fill_null(False)
        roles |= dated_in_visit(own, ~is_problem & (kind.kind == DIAGNOSIS))
        table = with_visits(table, encounters, table.key(*IDS), table.key("encounter_id"))
    codes = [CodeColumn(derived("code"), kind.kind, None, derived("system"))]
    return table.stated(Use.CLAIMS, roles, codes, dropped=_VOID * table.has("status"), left_out=".*_(id|number)")


def primary_diagnoses(table: SpecTable) -> Stated:
    """An encounter has one of its own."""
    roles: Roles = {"patient_id": table.column(*IDS), "description": "primary_diagnosis_description"}
    roles |= dated_in_visit(pl.coalesce("__last", "__first"), pl.lit(True))
    code, system = table.column("primary_diagnosis_code"), table.column("primary_diagnosis_code_type")
    placed = with_visits(table, [visits(table)], table.key(*IDS), table.key("encounter_id"))
    return placed.stated(Use.CLAIMS, roles, [CodeColumn(str(code), DIAGNOSIS, None, system, 1)], left_out=".*drg.*")
