"""Synthea's CSV export. Its tables share their first columns, and each is known by one that it alone has."""

from typing import NamedTuple

import polars as pl

from ehr_rationale.reading.layouts.fhir_resources import ALLERGY
from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable, opened
from ehr_rationale.reading.layouts.visits import in_visit, with_visits
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, PROCEDURE, CodeColumn, derived
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.tables import ROW
from ehr_rationale.reading.utilisation import cost_events, visit_events
from ehr_rationale.vocab.systems import CVX, LOINC, RXNORM, SNOMED

NAME = "Synthea"
_SETTINGS = {
    **dict.fromkeys(["ambulatory", "outpatient", "wellness", "urgentcare", "virtual", "home"], "outpatient"),
    "inpatient": "inpatient",
    "emergency": "emergency",
}
_OTHER_TABLES = {
    **dict.fromkeys(["claims", "claims_transactions", "imaging_studies"], "its codes repeat those of other tables"),
    **dict.fromkeys(
        ["payers", "payer_transitions", "patient_expenses", "organizations", "providers"],
        "it holds nothing that a model reads",
    ),
}


class _Kind(NamedTuple):
    columns: tuple[str, ...]
    kind: str
    system: str


_KINDS = (
    _Kind(("value", "units"), MEASUREMENT, LOINC),
    _Kind(("dispenses",), DRUG, RXNORM),
    _Kind(("date", "base_cost"), DRUG, CVX),
    _Kind(("base_cost",), PROCEDURE, SNOMED),
    # An allergy to penicillin must not pass for a prescription of it.
    _Kind(("reaction1",), MEASUREMENT, ALLERGY),
    _Kind(("encounterclass",), DIAGNOSIS, SNOMED),
    _Kind(("reasoncode",), PROCEDURE, SNOMED),  # care plans
    _Kind(("udi",), PROCEDURE, SNOMED),  # devices
    _Kind(("quantity",), PROCEDURE, SNOMED),  # supplies
    _Kind((), DIAGNOSIS, SNOMED),
)


def _is_coded(table: SpecTable) -> bool:
    is_dated = bool(table.column("start", "date"))
    return (
        is_dated and table.has("patient", "code", "description") and bool(table.column("encounter", "encounterclass"))
    )


def _visits(table: SpecTable) -> pl.LazyFrame:
    return table.frame.select(
        ROW,
        patient_id=table.key("patient"),
        visit=table.key("id"),
        setting=table.text("encounterclass").str.to_lowercase().replace_strict(_SETTINGS, default=None),
        first=table.moment("start", "stop"),
        last=table.moment("stop", "start"),
        paid=table.text("total_claim_cost"),
    )


def _observed(table: SpecTable) -> Roles:
    """An answer in words, such as 'Never smoker', is part of the code."""
    is_answer = table.text("type").eq_missing("text") & table.text("value").is_not_null()
    answer = pl.when(is_answer).then(table.text("value"))
    return {
        "code": pl.concat_str(table.text("code"), answer, separator="=", ignore_nulls=True),
        "description": pl.concat_str(table.text("description"), answer, separator=": ", ignore_nulls=True),
        "value": pl.when(~is_answer).then(table.text("value")),
        "unit": pl.when(~is_answer).then(table.text("units")),
    }


def _events(table: SpecTable, visits: list[pl.LazyFrame]) -> Stated:
    kind = next(kind for kind in _KINDS if table.has(*kind.columns))
    date = "start" if table.has("start") else "date"
    roles: Roles = {"patient_id": "patient", "date": date, "description": "description"}
    roles |= _observed(table) if kind.system == LOINC else {"code": table.text("code")}
    if kind.system == ALLERGY:
        roles["description"] = "Allergy: " + table.text("description")
    if visits:
        roles |= in_visit(pl.lit(kind.kind == DIAGNOSIS))
        table = with_visits(table, visits, table.key("patient"), table.key("encounter", "id"))
    stated_system = table.column("system") if kind.system == SNOMED else None
    codes = [CodeColumn(derived("code"), kind.kind, kind.system, stated_system)]
    return table.stated(Use.CLAIMS, roles, codes, left_out="system|reasoncode|udi")


def read(delivery: Delivery) -> Found | None:
    tables = dict(opened(delivery, delivery.files))
    coded = {file: table for file, table in tables.items() if _is_coded(table)}
    if not coded:
        return None
    visits = {file: _visits(table) for file, table in coded.items() if table.has("id", "encounterclass")}
    found = Found([_events(table, list(visits.values())) for table in coded.values()], list(coded))
    for file, table in tables.items():
        if table.has("id", "birthdate"):
            found.taken.append(file)
            found.tables.append(
                table.stated(Use.REGISTER, {"patient_id": "id", "birth": "birthdate", "death": "deathdate"})
            )
        elif file.stem in _OTHER_TABLES and not file.is_named and file not in coded:
            found.unread[file] = _OTHER_TABLES[file.stem]
    if delivery.reading.utilisation:
        for file, frame in visits.items():
            found.tables += [
                visit_events(file.name, frame),
                cost_events(file.name, frame.with_columns(date=pl.coalesce("last", "first"))),
            ]
    return found
