"""Medicare fee-for-service claims: the research files, and DE-SynPUF."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from ehr_rationale.reading.columns import DIAGNOSIS, Columns
from ehr_rationale.reading.delivery import Delivery
from ehr_rationale.reading.guessing import guess
from ehr_rationale.reading.stated import Found, Stated, Use
from ehr_rationale.reading.tables import ROW, Table
from ehr_rationale.settings.reading import Reading

NAME = "Medicare"
# NCH_CLM_TYPE_CD. Skilled nursing, home health, hospice and equipment are neither a hospital stay nor a visit.
_CLAIM_TYPES = dict.fromkeys(["60", "61", "62", "63", "64"], "inpatient") | dict.fromkeys(
    ["40", "71", "72"], "outpatient"
)
# The revenue centres, place of service and visit codes of an emergency department.
_EMERGENCY = {"rev cntr": r"^0?(45\d|981)$", "line place of service code": "^23$", r"hcpcs code( \d+)?": "^9928[1-5]$"}
_DENIED = ("0", "D")  # CARR_CLM_PMT_DNL_CD
_PART_A, _PART_B = ("bene_hi_cvrage_tot_mons", "a_mo_cnt"), ("bene_smi_cvrage_tot_mons", "b_mo_cnt")
_ADVANTAGE = ("bene_hmo_cvrage_tot_mons", "hmo_mo_cnt")
_BOTH_PARTS, _FEE_FOR_SERVICE = ["3", "C"], ["0", "4", ""]
_COVERAGE = "only months with Parts A and B and no Medicare Advantage count as enrolled"


def _first(table: Table, *names: str) -> str | None:
    return next(filter(None, map(table.column, names)), None)


def _text(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.strip_chars().str.strip_suffix(".0")


def _kind_of_file(table: Table) -> str | None:
    """DE-SynPUF has no claim type, but each of its files has columns of its own."""
    if _first(table, "clm_admsn_dt", "clm_drg_cd"):
        return None if "snf" in Path(table.name).name.lower() else "inpatient"
    if _first(table, "nch_bene_ptb_ddctbl_amt", "line_nch_pmt_amt_1", "carr_clm_pmt_dnl_cd"):
        return "outpatient"
    name = Path(table.name).name.lower().replace("carrier", "outpatient")
    return next((setting for setting in ("inpatient", "outpatient") if setting in name), None)


def _with_setting(table: Table, patient: str) -> pl.LazyFrame | None:
    if claim_type := table.column("nch_clm_type_cd"):
        setting = _text(claim_type).replace_strict(_CLAIM_TYPES, default=None)
    elif kind := _kind_of_file(table):
        setting = pl.lit(kind)
    else:
        return None
    signs = [
        _text(name).str.contains(code) for words, code in _EMERGENCY.items() for name in table.names.matching(words)
    ]
    frame = table.frame.with_columns(__emergency=pl.any_horizontal(False, *signs))
    if signs and (claim := table.column("clm_id")) and _first(table, "clm_line_num", "line_num"):
        # One line marks the whole claim.
        marked = frame.filter("__emergency").select(patient, claim, "__emergency").unique()
        frame = frame.drop("__emergency").join(marked, on=[patient, claim], how="left")
    is_emergency = pl.col("__emergency") & (setting == "outpatient")
    return frame.with_columns(setting=pl.when(is_emergency).then(pl.lit("emergency")).otherwise(setting)).drop(
        "__emergency"
    )


def _claims(stated: Stated, reading: Reading) -> Stated:
    table, roles, codes = stated.table, dict(stated.columns.roles), stated.columns.codes
    if (frame := _with_setting(table, roles["patient_id"])) is not None and "setting" not in roles:
        table, roles["setting"] = replace(table, frame=frame), "setting"
    if denial := table.column("carr_clm_pmt_dnl_cd"):
        roles.setdefault("status", denial)
    if reading.utilisation and (total := table.column("clm_pmt_amt")):
        roles |= {"cost": total} | ({"claim_id": claim} if (claim := table.column("clm_id")) else {})
    elif reading.utilisation and (lines := table.names.matching(r"line nch pmt amount \d+")):
        paid = pl.sum_horizontal(pl.col(name).cast(pl.Float64, strict=False) for name in lines)
        table, roles["cost"] = replace(table, frame=table.frame.with_columns(cost=paid)), "cost"
    diagnoses = [column for column in codes if column.kind == DIAGNOSIS]
    if diagnoses and not (reading.procedures or reading.code_columns):
        codes = diagnoses
    note = "the admitting diagnosis is not read; --procedures adds procedures" if codes == diagnoses else ""
    return Stated(table, Use.CLAIMS, Columns(roles, codes, _DENIED if denial else ()), note)


def _by_the_month(table: Table, patient: str, year: str) -> Stated | None:
    """The research files say which months are covered, so a part year is known to the month."""
    months = []
    for month in range(1, 13):
        parts = _first(table, f"mdcr_entlmt_buyin_{month}_ind", f"mdcr_entlmt_buyin_ind_{month:02}", f"buyin{month:02}")
        plan = _first(table, f"hmo_{month}_ind", f"hmo_ind_{month:02}")
        if not parts or not plan:
            return None
        start = pl.date(_text(year).cast(pl.Int32, strict=False), month, 1)
        is_covered = _text(parts).is_in(_BOTH_PARTS) & _text(plan).fill_null("").is_in(_FEE_FOR_SERVICE)
        start = pl.when(is_covered).then(start)
        months.append(table.frame.select(ROW, patient_id=patient, start=start, end=start.dt.month_end()))
    spans = replace(table, name=f"{table.name} (months)", frame=pl.concat(months))
    return Stated(spans, Use.ENROLMENT, Columns({role: role for role in spans.header}), _COVERAGE)


def _beneficiaries(stated: Stated) -> list[Stated]:
    table, roles = stated.table, dict(stated.columns.roles)
    # This is the age at the end of the file's year. The birth date gives the age on the index date.
    roles = {role: name for role, name in roles.items() if role != "age" or "birth" not in roles}
    year = _first(table, "rfrnc_yr", "bene_enrollmt_ref_yr")
    if year and (monthly := _by_the_month(table, roles["patient_id"], year)):
        facts = {role: name for role, name in roles.items() if role not in ("months", "year")}
        return [replace(stated, columns=Columns(facts)), monthly]
    counts = [_first(table, *names) for names in (_PART_A, _PART_B, _ADVANTAGE)]
    part_a, part_b, advantage = (
        _text(name).cast(pl.Float64, strict=False) if name else pl.lit(None) for name in counts
    )
    if not any(counts[1:]):
        return [replace(stated, columns=Columns(roles))]
    months = pl.when(advantage.fill_null(0) == 0).then(pl.min_horizontal(part_a, part_b)).otherwise(0)
    table = replace(table, frame=table.frame.with_columns(covered_months=months))
    return [Stated(table, stated.use, Columns(roles | {"months": "covered_months"}), _COVERAGE)]


def read(delivery: Delivery) -> Found | None:
    found = Found()
    given = {None: delivery.files, Use.PATIENTS: delivery.patients, Use.ENROLMENT: delivery.enrolment}
    for use, file in [(use, file) for use, files in given.items() for file in files if file.is_table]:
        table = delivery.table(file)
        is_claims, is_summary = use is None and table.column("clm_thru_dt"), _first(table, *_PART_A)
        if not _first(table, "desynpuf_id", "bene_id") or not (is_claims or is_summary) or table.is_empty:
            continue
        stated = guess(table, delivery.reading, use)
        if stated.use == Use.CLAIMS or is_summary:
            found.tables += [_claims(stated, delivery.reading)] if stated.use == Use.CLAIMS else _beneficiaries(stated)
            found.taken.append(file)
    return found if found.tables else None
