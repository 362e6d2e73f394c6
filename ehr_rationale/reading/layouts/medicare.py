"""Medicare fee-for-service claims: the research files, and DE-SynPUF."""

from collections.abc import Callable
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
DENIED = ("0", "D")  # CARR_CLM_PMT_DNL_CD
_PAID_LINES = ("A", "R", "S")  # LINE_PRCSG_IND_CD: allowed, reprocessed, or paid after another payer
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


def _is_emergency(table: SpecTable) -> pl.Expr | None:
    names = table.table.names
    signs = [table.key(name).str.contains(code) for words, code in _EMERGENCY.items() for name in names.matching(words)]
    return pl.any_horizontal(signs) if signs else None


def _is_denied(table: SpecTable) -> pl.Expr | None:
    if not table.column("carr_clm_pmt_dnl_cd", "clm_mdcr_non_pmt_rsn_cd"):
        return None
    return table.key("carr_clm_pmt_dnl_cd").is_in(DENIED) | table.text("clm_mdcr_non_pmt_rsn_cd").is_not_null()


def _is_of_lines(table: SpecTable) -> bool:
    return table.has("clm_id") and bool(table.column("clm_line_num", "line_num"))


def _with_mark(
    table: SpecTable, name: str, test: Callable[[SpecTable], pl.Expr | None], others: list[SpecTable]
) -> SpecTable:
    """Adds a column for whether a test holds of the row, or of any row of its claim in the other tables."""

    def claim(of: SpecTable) -> dict[str, pl.Expr]:
        return {"__patient": of.key(*_IDS), "__claim": of.key("clm_id")}

    tests = [(other, test(other)) for other in others if other.has("clm_id") and table.has("clm_id")]
    marked = [other.frame.filter(holds).select(**claim(other)) for other, holds in tests if holds is not None]
    marks = [] if (own := test(table)) is None else [own]
    if marked:
        table = table.joined(pl.concat(marked).with_columns(pl.lit(True).alias(name)), **claim(table))
        marks.append(pl.col(name))
    return table.with_frame(table.frame.with_columns(pl.any_horizontal(False, *marks).fill_null(False).alias(name)))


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


def _claims(table: SpecTable, guessed: Stated, files: list[SpecTable]) -> Stated:
    """CCW delivers a claim's lines and revenue centres in files of their own. `files` are all those of claims."""
    reading, codes = table.reading, guessed.columns.codes
    is_denied = pl.col("__denied") | ~table.text("line_prcsg_ind_cd").is_in(_PAID_LINES)
    status = pl.when(is_denied).then(pl.lit("denied")).when(table.text("dml_ind") == "DELETE").then(pl.lit("deleted"))
    roles: Roles = {"status:claim": status, "setting": _setting(table)}
    roles |= guessed.columns.roles | (_cost(table) if reading.utilisation else {})
    if set(table.sampled(table.key("nch_clm_type_cd"))) == {_HOME_HEALTH}:
        roles["start_date"] = None  # when home care began, perhaps years before this claim
    diagnoses = [column for column in codes if column.kind == DIAGNOSIS]
    if diagnoses and not (reading.procedures or reading.code_columns):
        codes = diagnoses
    note = "admitting diagnoses and reasons for a visit are not read"
    note += "" if reading.procedures else "; --procedures adds procedures"
    is_apart = _is_of_lines(table) and _is_denied(table) is None
    # One line from an emergency department marks its whole claim.
    lines = [other for other in files if _is_of_lines(other) and (other is table or _is_denied(other) is None)]
    marked = _with_mark(table, "__emergency", _is_emergency, lines)
    marked = _with_mark(marked, "__denied", _is_denied, files if is_apart else [])
    return marked.stated(Use.CLAIMS, roles, codes, note, left_out=_LEFT_OUT)


def _prescriptions(table: SpecTable) -> Stated:
    """Part D events."""
    roles: Roles = {"patient_id": table.column(*_IDS), "date": "srvc_dt"}
    if table.reading.utilisation:
        roles["cost"] = table.column("cvrd_d_plan_pd_amt", "tot_rx_cst_amt")
    codes = [CodeColumn(str(table.column("prod_srvc_id")), DRUG, NDC)]
    return table.stated(Use.CLAIMS, roles, codes, left_out=_LEFT_OUT)


def _tables(table: SpecTable, use: Use | None, files: list[SpecTable]) -> list[Stated]:
    if table.table.is_empty:
        return []
    if use is None and table.has("srvc_dt", "prod_srvc_id"):
        return [_prescriptions(table)]
    is_claims, is_summary = use is None and table.has("clm_thru_dt"), table.column(*PART_A)
    if not (is_claims or is_summary):
        return []
    guessed = guess(table.table, table.reading, use)
    if guessed.use == Use.CLAIMS:
        return [_claims(table, guessed, files)]
    return beneficiaries(table, guessed) if is_summary else []


def read(delivery: Delivery) -> Found | None:
    found = Found()
    given = {None: delivery.files, Use.PATIENTS: delivery.patients, Use.ENROLMENT: delivery.enrolment}
    for use, files in given.items():
        tables = {file: table for file, table in opened(delivery, files) if table.column(*_IDS)}
        claims = [table for table in tables.values() if table.has("clm_thru_dt")]
        for file, table in tables.items():
            # Revenue centres give a claim's setting, and their procedures are read only when asked for.
            is_of_services = table.has("clm_id", "clm_thru_dt", "rev_cntr") and not table.table.names.matching(
                ".*diagnosis.*"
            )
            is_lookup = (
                is_of_services
                and len(claims) > 1
                and not (delivery.reading.procedures or delivery.reading.code_columns)
            )
            stated = [] if is_lookup else _tables(table, use, claims)
            found.tables += stated
            found.taken += [file] if stated or is_lookup else []
    return found if found.tables else None
