"""Tuva's input layer. Its eligibility table needs no rules of its own, and is read as a plain one."""

from dataclasses import replace
from typing import Any

import polars as pl

from ehr_rationale.reading.code_columns import code_columns
from ehr_rationale.reading.columns import DIAGNOSIS, DRUG, PROCEDURE, CodeColumn, Columns
from ehr_rationale.reading.delivery import Delivery
from ehr_rationale.reading.guessing import guess
from ehr_rationale.reading.sample import Sample
from ehr_rationale.reading.stated import Found, Stated, Use
from ehr_rationale.reading.tables import Table
from ehr_rationale.settings.reading import Reading

NAME = "Tuva"
_HOSPITAL_STAY, _CLINIC = r"^0?1[12].$", r"^0?(1[34]|7.|8[35]).$"  # bill types


def _present(table: Table, **roles: str) -> dict[str, str]:
    return {role: column for role, name in roles.items() if (column := table.column(name))}


def _text(table: Table, name: str) -> pl.Expr:
    column = table.column(name)
    return pl.col(column).cast(pl.String).str.strip_chars().replace("", None) if column else pl.lit(None, pl.String)


def _with_setting(table: Table, patient: str) -> pl.LazyFrame:
    bill, kind = _text(table, "bill_type_code"), _text(table, "claim_type").str.to_lowercase()
    is_admitted = bill.is_null() & (kind == "institutional") & _text(table, "admission_date").is_not_null()
    is_emergency = _text(table, "revenue_center_code").str.contains(r"^0?(45\d|981)$")
    frame = table.frame.with_columns(__emergency=is_emergency | (_text(table, "place_of_service_code") == "23"))
    if claim := table.column("claim_id"):
        # One line marks the whole claim.
        marked = frame.filter("__emergency").select(patient, claim, "__emergency").unique()
        frame = frame.drop("__emergency").join(marked, on=[patient, claim], how="left")
    setting: Any = pl.when(bill.str.contains(_HOSPITAL_STAY) | is_admitted).then(pl.lit("inpatient"))
    setting = setting.when("__emergency").then(pl.lit("emergency"))
    setting = setting.when((kind == "professional") | bill.str.contains(_CLINIC)).then(pl.lit("outpatient"))
    return frame.with_columns(setting=setting).drop("__emergency")


def _medical(table: Table, roles: dict[str, str], reading: Reading) -> Stated:
    roles |= _present(table, date="claim_end_date", fallback_date="discharge_date", start_date="admission_date")
    systems = _present(table, **{DIAGNOSIS: "diagnosis_code_type", PROCEDURE: "procedure_code_type"})
    patterns = ["diagnosis_code_[0-9]*"] + ["procedure_code_[0-9]*", "hcpcs_code"] * reading.procedures
    codes = code_columns(table, Sample(table), roles.values(), patterns)
    codes = [column if column.system else column._replace(version_column=systems.get(column.kind)) for column in codes]
    table = replace(table, frame=_with_setting(table, roles["patient_id"]))
    return Stated(
        table,
        Use.CLAIMS,
        Columns(roles | {"setting": "setting"}, codes),
        "--procedures adds procedures" * (not reading.procedures),
    )


def read(delivery: Delivery) -> Found | None:
    found, reading = Found(), delivery.reading
    for file in [file for file in delivery.files if file.is_table]:
        table = delivery.table(file)
        is_medical = table.column("claim_end_date") and table.column("diagnosis_code_1") and table.column("claim_type")
        drugs = table.column("dispensing_date") and table.column("ndc_code")
        if not (is_medical or drugs) or not (table.column("person_id") or table.column("patient_id")):
            continue
        roles = guess(table, reading, Use.CLAIMS).columns.roles
        roles = {role: name for role, name in roles.items() if role not in ("system", "fallback_date")}
        if is_medical:
            found.tables.append(_medical(table, roles, reading))
        else:
            roles |= _present(table, date="dispensing_date")
            found.tables.append(Stated(table, Use.CLAIMS, Columns(roles, [CodeColumn(str(drugs), DRUG, "NDC")])))
        found.taken.append(file)
    return found if found.tables else None
