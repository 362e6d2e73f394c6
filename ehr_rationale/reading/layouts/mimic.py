"""MIMIC-III and MIMIC-IV. Billing codes have no date of their own: they are known at the stay's discharge."""

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable, computed_once, opened, terms
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, NONE, PROCEDURE, CodeColumn, derived
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.tables import ROW
from ehr_rationale.reading.utilisation import visit_events
from ehr_rationale.vocab.systems import HCPCS, ICD9CM, ICD9PROC, ICD10CM, ICD10PCS, LOINC, NDC, SOME_DRUG

NAME = "MIMIC"
ITEM, CLINIC = "ITEMID", "OMR"
_SHIFTED_YEARS = 200  # MIMIC-III moves the births of those over 89 back by 300 years
_DAYS_SEEN = {"III": 90, "IV": 365}  # after the last discharge, in which any death is known
_DATES = ("dischtime", "dob", "dod", "charttime", "chartdate", "starttime", "startdate")
_SHORT_YEAR = r"^\d\d?[/.-]\d\d?[/.-]\d\d( |$)"
_DICTIONARIES = ("d_icd_diagnoses", "d_icd_procedures", "d_labitems", "d_items", "d_hcpcs")
_OTHER_TABLES = (
    "callout", "caregiver", "caregivers", "chartevents", "cptevents", "d_cpt", "datetimeevents", "drgcodes", "emar",
    "emar_detail", "icustays", "ingredientevents", "inputevents", "inputevents_cv", "inputevents_mv",
    "microbiologyevents", "noteevents", "outputevents", "pharmacy", "poe", "poe_detail", "procedureevents",
    "procedureevents_mv", "provider", "services", "transfers", "demo_subject_id",
)  # fmt: skip


def _is_admissions(table: SpecTable) -> bool:
    return table.has("hadm_id", "dischtime") and not table.column("icd_code", "icd9_code")


def _refuse_lost_centuries(table: SpecTable) -> None:
    """A spreadsheet saves 2164-10-23 as 10/23/64, and MIMIC's years span more than a century."""
    for name in filter(None, map(table.column, _DATES)) if not table.reading.date_format else ():
        if table.sampled(pl.col(name).cast(pl.String)).str.contains(_SHORT_YEAR).any():
            raise InputError(
                f"Column '{name}' of {table.table.name} has two-digit years, so MIMIC's shifted dates have lost their "
                "century. Use the file as it was published, or give --date-format if the years are real ones."
            )


def _stays(table: SpecTable) -> pl.LazyFrame:
    dates = ("admittime", "dischtime")
    return table.frame.select(
        ROW,
        patient_id=table.key("subject_id"),
        visit=table.key("hadm_id"),
        setting=pl.lit("inpatient"),
        first=table.moment(*dates),
        last=table.moment(*reversed(dates)),
    )


def _billed(file: File, table: SpecTable, code: str, stays: list[pl.LazyFrame]) -> Stated:
    """Diagnoses and procedures have the same columns, so the file's own name tells them apart."""
    is_procedure = "diagnos" not in file.stem and ("proc" in file.stem or table.has("chartdate"))
    codes = [
        CodeColumn(
            code,
            PROCEDURE if is_procedure else DIAGNOSIS,
            ICD9CM if table.has("icd9_code") else None,
            table.column("icd_version"),
        )
    ]
    roles: Roles = {"patient_id": "subject_id", "position": None if is_procedure else "seq_num"}
    if table.has("chartdate") and not table.has("dischtime") and not stays:
        return table.stated(Use.CLAIMS, roles | {"date": "chartdate"}, codes)
    roles["setting"] = pl.lit("inpatient")
    if table.has("dischtime") or table.reading.date_column:
        return table.stated(Use.CLAIMS, roles | {"date": "dischtime", "start_date": "admittime"}, codes)
    if not stays:
        raise InputError(
            f"{file.name} has no dates: in MIMIC they are in the admissions table. "
            f"Put that file beside it, or give --date-column {NONE}."
        )
    table = table.joined(
        pl.concat(stays).select(__stay="visit", __first="first", __last="last"), __stay=table.key("hadm_id")
    )
    roles |= {"date": pl.col("__last"), "start_date": pl.col("__first")}
    return table.stated(Use.CLAIMS, roles, codes, "codes are dated by the stay's discharge")


def _measurements(table: SpecTable) -> Stated:
    roles: Roles = {"patient_id": "subject_id", "date": "charttime", "reported": "storetime", "unit": "valueuom"}
    roles |= {"value": "valuenum", "text_value": "value"} if table.has("valuenum") else {"value": "value"}
    codes = [CodeColumn(str(table.column("itemid")), MEASUREMENT, ITEM)]
    return table.stated(Use.CLAIMS, roles, codes, "a result is dated when it was stored" * table.has("storetime"))


def _prescriptions(table: SpecTable) -> tuple[Stated, pl.LazyFrame]:
    """A drug is its NDC, beneath its name, or its name alone where it has none."""
    ndc, name = (table.key("ndc").str.zfill(11).replace("0" * 11, None), table.text("drug"))
    system = pl.when(ndc.is_null()).then(pl.lit(SOME_DRUG)).otherwise(pl.lit(NDC))
    code = pl.coalesce(ndc, name.str.to_lowercase())
    roles: Roles = {
        "patient_id": "subject_id",
        "date": table.column("starttime", "startdate"),
        "code": code,
        "system": system,
    }
    named = terms(
        table.frame,
        code_system=system,
        code=code,
        description=name,
        parent_system=pl.lit(SOME_DRUG),
        parent=name.str.to_lowercase(),
    )
    codes = [CodeColumn(derived("code"), DRUG, None, derived("system"))]
    stated = table.stated(Use.CLAIMS, roles, codes, left_out=".*(drug|dose|form|gsn).*")
    return stated, computed_once(table.table.name, lambda: named)


def _patients(table: SpecTable, stays: list[pl.LazyFrame]) -> Stated:
    roles: Roles = {"patient_id": "subject_id", "anchor_age": "anchor_age", "anchor_year": "anchor_year"}
    if table.has("dob") and stays:
        year = table.text("dob").str.extract(r"(\d{4})").cast(pl.Int32)
        admitted = pl.concat(stays).group_by(__patient="patient_id").agg(__year=pl.col("last").dt.year().min())
        is_shifted = (pl.col("__year") - year > _SHIFTED_YEARS).fill_null(False)
        table = table.joined(admitted, __patient=table.key("subject_id"))
        if count := table.frame.select(is_shifted.sum()).collect().item():
            log.warning(
                "%s has birth dates that MIMIC-III shifted to hide an age over 89 (%s in all). They count as unknown.",
                table.table.name,
                f"{count:,}",
            )
        roles["birth"] = pl.when(~is_shifted).then(table.column("dob"))
    return table.stated(Use.REGISTER, roles)


def _dictionary(name: str, table: SpecTable) -> pl.LazyFrame:
    if name in ("d_labitems", "d_items"):
        label = pl.coalesce(
            pl.format("{} ({})", table.text("label"), table.text("fluid").str.to_lowercase()), table.text("label")
        )
        return terms(
            table.frame,
            code_system=pl.lit(ITEM),
            code=table.key("itemid"),
            description=label,
            parent_system=pl.lit(LOINC),
            parent=table.text("loinc_code"),
        )
    nine, ten = (ICD9CM, ICD10CM) if name == "d_icd_diagnoses" else (ICD9PROC, ICD10PCS)
    system = (
        pl.lit(HCPCS)
        if name == "d_hcpcs"
        else pl.when(table.key("icd_version") == "10").then(pl.lit(ten)).otherwise(pl.lit(nine))
    )
    title = pl.coalesce(table.text("long_title", "long_description"), table.text("short_title", "short_description"))
    return terms(table.frame, code_system=system, code=table.text("icd_code", "icd9_code", "code"), description=title)


def _has_codes(table: SpecTable) -> bool:
    if not table.has("subject_id"):
        return False
    if table.column("icd_code", "icd9_code"):
        is_dated_otherwise = bool(table.table.names.candidates("date")) and not table.column(
            "dischtime", "chartdate", "admittime"
        )
        return table.has("hadm_id") and not is_dated_otherwise
    is_prescription = table.has("hadm_id", "drug") and bool(table.column("starttime", "startdate"))
    dated = (("itemid", "charttime"), ("hcpcs_cd", "chartdate"), ("result_name", "result_value", "chartdate"))
    return is_prescription or any(table.has(*columns) for columns in dated)


def _add_codes(file: File, table: SpecTable, stays: list[pl.LazyFrame], found: Found) -> None:
    if code := table.column("icd_code", "icd9_code"):
        found.tables.append(_billed(file, table, code, stays))
    elif code := table.column("hcpcs_cd"):
        roles: Roles = {"patient_id": "subject_id", "date": "chartdate", "description": "short_description"}
        found.tables.append(table.stated(Use.CLAIMS, roles, [CodeColumn(code, PROCEDURE, HCPCS)]))
    elif table.has("itemid"):
        found.tables.append(_measurements(table))
    elif table.has("result_name"):
        roles = {"patient_id": "subject_id", "date": "chartdate", "value": "result_value"}
        codes = [CodeColumn(str(table.column("result_name")), MEASUREMENT, CLINIC)]
        found.tables.append(table.stated(Use.CLAIMS, roles, codes))
    else:
        stated, names = _prescriptions(table)
        found.tables.append(stated)
        found.terms.append(names)


def read(delivery: Delivery) -> Found | None:
    others = [file for file in delivery.named(*_OTHER_TABLES) if not file.is_named]
    tables = dict(opened(delivery, [file for file in delivery.files if file not in others]))
    coded = {file: table for file, table in tables.items() if _has_codes(table)}
    if not coded:
        return None
    found = Found(taken=list(coded), unread=dict.fromkeys(others, "it is read only when it is named with --cohort"))
    given = {file: table for file, table in tables.items() if _is_admissions(table)}
    neighbours = dict(opened(delivery, list(filter(None, [delivery.beside("admissions")]))))
    admissions = given or {file: table for file, table in neighbours.items() if _is_admissions(table)}
    for table in (tables | admissions).values():
        _refuse_lost_centuries(table)
    stays = {file: _stays(table) for file, table in admissions.items()}
    found.taken += admissions
    for file, table in coded.items():
        _add_codes(file, table, list(stays.values()), found)
    for table in given.values():
        if table.has("subject_id"):
            days = _DAYS_SEEN["III" if table.column("row_id", "diagnosis") else "IV"]
            seen_until = table.day("dischtime", "admittime") + pl.duration(days=days)
            roles: Roles = {"patient_id": "subject_id", "death": "deathtime", "seen_until": seen_until}
            found.tables.append(
                table.stated(Use.REGISTER, roles, note=f"deaths are known for {days} days after a stay")
            )
    for file, table in tables.items():
        if file not in found.taken and table.has("subject_id") and table.column("dob", "anchor_age"):
            found.taken.append(file)
            found.tables.append(_patients(table, list(stays.values())))
    for file, table in opened(delivery, list(filter(None, map(delivery.beside, _DICTIONARIES)))):
        found.taken.append(file)
        found.terms.append(_dictionary(file.stem, table))
    if delivery.reading.utilisation:
        found.tables += [visit_events(file.name, frame) for file, frame in stays.items()]
    return found
