"""Medicare fee-for-service claims: the research files, and DE-SynPUF."""

from pathlib import Path

import polars as pl

from ehr_rationale.reading.layouts.medicare_people import PART_A, beneficiaries
from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable, opened
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, CodeColumn
from ehr_rationale.reading.plan.guessing import guess
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.vocab.systems import NDC

NAME = "Medicare"
_IDS = ("desynpuf_id", "bene_id")
# NCH_CLM_TYPE_CD. Skilled nursing, home health, hospice and equipment are neither a hospital stay nor a visit.
_SETTINGS = {
    **dict.fromkeys(["60", "61", "62", "63", "64"], "inpatient"),
    **dict.fromkeys(["40", "71", "72"], "outpatient"),
}
_HOME_HEALTH = "10"
# The revenue centres, place of service and visit codes of an emergency department.
_EMERGENCY = {"rev cntr": r"^0?(45\d|981)$", "line place of service code": "^23$", r"hcpcs code( \d+)?": "^9928[1-5]$"}
_DENIED = ("0", "D")  # CARR_CLM_PMT_DNL_CD
_LEFT_OUT = r"(admtn?g|rsn_visit|rev_cntr|betos).*|.*(prcdr|hcpcs|drg|ndc).*|.*_num"


def _setting_of_file(table: SpecTable) -> str | None:
    """DE-SynPUF has no claim type, but each of its files has columns of its own."""
    name = Path(table.table.name).name.lower().replace("carrier", "outpatient")
    if any(kind in name for kind in ("snf", "hha", "hospice", "dme")):
        return None
    if table.column("clm_admsn_dt", "clm_drg_cd"):
        return "inpatient"
    if table.column("nch_bene_ptb_ddctbl_amt", "line_nch_pmt_amt_1", "carr_clm_pmt_dnl_cd"):
        return "outpatient"
    return next((setting for setting in ("inpatient", "outpatient") if setting in name), None)


def _with_emergencies(table: SpecTable) -> SpecTable:
    """Adds `__emergency`. One line from an emergency department marks its whole claim."""
    names = table.table.names
    signs = [table.key(name).str.contains(code) for words, code in _EMERGENCY.items() for name in names.matching(words)]
    is_emergency = pl.any_horizontal(False, *signs)
    if not (signs and table.has("clm_id") and table.column("clm_line_num", "line_num")):
        return table.with_frame(table.frame.with_columns(__emergency=is_emergency))
    claim = {"__patient": table.key(*_IDS), "__claim": table.key("clm_id")}
    return table.joined(table.frame.filter(is_emergency).select(**claim).with_columns(__emergency=True), **claim)


def _setting(table: SpecTable) -> pl.Expr | None:
    if table.has("nch_clm_type_cd"):
        setting = table.key("nch_clm_type_cd").replace_strict(_SETTINGS, default=None)
    elif kind := _setting_of_file(table):
        setting = pl.lit(kind)
    else:
        return None
    return pl.when(pl.col("__emergency") & (setting == "outpatient")).then(pl.lit("emergency")).otherwise(setting)


def _cost(table: SpecTable) -> Roles:
    if table.has("clm_pmt_amt"):
        return {"cost": "clm_pmt_amt", "claim_id": "clm_id"}
    lines = table.table.names.matching(r"line nch pmt amount \d+")
    paid = [table.text(name).cast(pl.Float64, strict=False) for name in lines]
    return {"cost": pl.sum_horizontal(paid)} if lines else {}


def _claims(table: SpecTable, guessed: Stated) -> Stated:
    reading, codes = table.reading, guessed.columns.codes
    roles: Roles = {"status": "carr_clm_pmt_dnl_cd", "setting": _setting(table)}
    roles |= guessed.columns.roles | (_cost(table) if reading.utilisation else {})
    if set(table.sampled(table.key("nch_clm_type_cd"))) == {_HOME_HEALTH}:
        roles["start_date"] = None  # when home care began, perhaps years before this claim
    diagnoses = [column for column in codes if column.kind == DIAGNOSIS]
    if diagnoses and not (reading.procedures or reading.code_columns):
        codes = diagnoses
    note = "admitting diagnoses and reasons for a visit are not read"
    note += "" if reading.procedures else "; --procedures adds procedures"
    dropped = _DENIED if table.has("carr_clm_pmt_dnl_cd") else ()
    return _with_emergencies(table).stated(Use.CLAIMS, roles, codes, note, dropped=dropped, left_out=_LEFT_OUT)


def _prescriptions(table: SpecTable) -> Stated:
    """Part D events."""
    roles: Roles = {"patient_id": table.column(*_IDS), "date": "srvc_dt"}
    if table.reading.utilisation:
        roles["cost"] = table.column("cvrd_d_plan_pd_amt", "tot_rx_cst_amt")
    codes = [CodeColumn(str(table.column("prod_srvc_id")), DRUG, NDC)]
    return table.stated(Use.CLAIMS, roles, codes, left_out=_LEFT_OUT)


def _tables(table: SpecTable, use: Use | None) -> list[Stated]:
    if not table.column(*_IDS) or table.table.is_empty:
        return []
    if use is None and table.has("srvc_dt", "prod_srvc_id"):
        return [_prescriptions(table)]
    is_claims, is_summary = use is None and table.has("clm_thru_dt"), table.column(*PART_A)
    if not (is_claims or is_summary):
        return []
    guessed = guess(table.table, table.reading, use)
    if guessed.use == Use.CLAIMS:
        return [_claims(table, guessed)]
    return beneficiaries(table, guessed) if is_summary else []


def read(delivery: Delivery) -> Found | None:
    found = Found()
    given = {None: delivery.files, Use.PATIENTS: delivery.patients, Use.ENROLMENT: delivery.enrolment}
    for use, files in given.items():
        for file, table in opened(delivery, files):
            if tables := _tables(table, use):
                found.tables += tables
                found.taken.append(file)
    return found if found.tables else None
