"""The claims of Tuva's input layer: `medical_claim` and `pharmacy_claim`."""

import polars as pl

from ehr_rationale.reading.cells.values import INPATIENT_PLACES
from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, PROCEDURE, CodeColumn, derived
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.tables import ROW
from ehr_rationale.vocab.systems import HCPCS, NDC

IDS = ("person_id", "patient_id")  # the second until version 0.13
MAX_CODES = 25
_HOSPITAL_STAY, _CLINIC = r"^0?1[12].$", r"^0?(1[34]|7.|8[35]).$"  # bill types
_EMERGENCY_REVENUE, _EMERGENCY_PLACE = r"^0?(45\d|981)$", "23"
_DAYS = ("claim_end_date", "discharge_date", "claim_line_end_date", "admission_date", "claim_start_date")


def is_medical(table: SpecTable) -> bool:
    return table.has("claim_end_date", "diagnosis_code_1", "claim_type")


def is_pharmacy(table: SpecTable) -> bool:
    return table.has("dispensing_date", "ndc_code") and not table.has("prescribing_date")


def _with_visit(table: SpecTable) -> SpecTable:
    """Adds `__setting`, `__first` and `__last`. One line from an emergency department marks its whole claim."""
    bill, kind = table.key("bill_type_code"), table.text("claim_type").str.to_lowercase()
    is_emergency = table.key("revenue_center_code").str.contains(_EMERGENCY_REVENUE)
    is_emergency |= table.key("place_of_service_code") == _EMERGENCY_PLACE
    claim = {"__patient": table.key(*IDS), "__claim": table.key("claim_id")}
    marked = table.frame.filter(is_emergency).select(**claim).with_columns(__is_marked=True)
    is_admitted = bill.is_null() & (kind == "institutional") & table.text("admission_date").is_not_null()
    is_stay = bill.str.contains(_HOSPITAL_STAY) | is_admitted
    # A doctor's round is no visit to a clinic, and as a stay each would pass for an admission.
    is_round = table.key("place_of_service_code").is_in(INPATIENT_PLACES).fill_null(False)
    setting = pl.coalesce(
        pl.when(is_stay).then(pl.lit("inpatient")),
        pl.when(is_emergency | pl.col("__is_marked")).then(pl.lit("emergency")),
        pl.when(((kind == "professional") & ~is_round) | bill.str.contains(_CLINIC)).then(pl.lit("outpatient")),
    )
    end, discharge, line_end, admission, start = (table.day(name, *_DAYS) for name in _DAYS)
    # A long stay is billed in parts, and only its discharge says when it ended.
    last = pl.when(is_stay).then(pl.max_horizontal(end, discharge)).otherwise(pl.coalesce(end, discharge, line_end))
    first = pl.when(is_stay).then(pl.coalesce(admission, start))
    frame = table.joined(marked, **claim).frame
    return table.with_frame(frame.with_columns(__setting=setting, __first=first, __last=last))


def _numbered(table: SpecTable, kind: str) -> list[CodeColumn]:
    columns = {number: table.column(f"{kind}_code_{number}") for number in range(1, MAX_CODES + 1)}
    system = derived(f"{kind}_system")
    return [
        CodeColumn(column, kind, None, system, number if kind == DIAGNOSIS else None)
        for number, column in columns.items()
        if column
    ]


def medical(table: SpecTable) -> Stated:
    roles: Roles = {
        "patient_id": table.column(*IDS),
        "date": pl.col("__last"),
        "start_date": pl.col("__first"),
        "setting": pl.col("__setting"),
        # Tuva's own demo calls the diagnoses of professional claims icd-10-pcs.
        "diagnosis_system": table.text("diagnosis_code_type").str.replace("(?i)pcs", "cm"),
    }
    codes, note = _numbered(table, DIAGNOSIS), "--procedures adds procedures"
    if table.reading.procedures:
        roles["procedure_system"] = table.text("procedure_code_type") if table.has("procedure_code_1") else None
        services = [CodeColumn(column, PROCEDURE, HCPCS) for column in [table.column("hcpcs_code")] if column]
        codes, note = [*codes, *_numbered(table, PROCEDURE), *services], ""
    return _with_visit(table).stated(Use.CLAIMS, roles, codes, note, left_out=".*(drg|hcpcs|procedure|revenue).*")


def pharmacy(table: SpecTable) -> Stated:
    roles: Roles = {"patient_id": table.column(*IDS), "date": "dispensing_date"}
    return table.stated(Use.CLAIMS, roles, [CodeColumn(str(table.column("ndc_code")), DRUG, NDC)])


def visits(table: SpecTable) -> pl.LazyFrame:
    frame = _with_visit(table).frame
    return frame.select(ROW, patient_id=table.key(*IDS), setting="__setting", first="__first", last="__last")


def costs(table: SpecTable) -> pl.LazyFrame:
    """Each line has its own amount."""
    frame = _with_visit(table).frame if is_medical(table) else table.frame
    date = pl.col("__last") if is_medical(table) else table.day("dispensing_date")
    return frame.select(ROW, patient_id=table.key(*IDS), date=date, paid=table.text("paid_amount"))
