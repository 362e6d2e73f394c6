"""Medicare's beneficiary summaries: who people are, and when their care would show in fee-for-service claims."""

from dataclasses import replace

import polars as pl

from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable
from ehr_rationale.reading.plan.columns import GROUP, Columns
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.tables import ROW

PART_A, _PART_B = ("bene_hi_cvrage_tot_mons", "a_mo_cnt"), ("bene_smi_cvrage_tot_mons", "b_mo_cnt")
_ADVANTAGE = ("bene_hmo_cvrage_tot_mons", "hmo_mo_cnt")
_BOTH_PARTS, _FEE_FOR_SERVICE = ["3", "C"], ["0", "4", ""]
_RACES = {"1": "White", "2": "Black", "3": "Other", "4": "Asian", "5": "Hispanic", "6": "North American Native"}
_COVERAGE = "only months with Parts A and B and no Medicare Advantage count as enrolled"


def _covered_months(table: SpecTable, patient: str) -> Stated | None:
    """The research files say which months are covered, so a part year is known to the month."""
    year = table.column("rfrnc_yr", "bene_enrollmt_ref_yr")
    months = []
    for month in range(1, 13):
        parts = table.column(f"mdcr_entlmt_buyin_{month}_ind", f"mdcr_entlmt_buyin_ind_{month:02}", f"buyin{month:02}")
        plan = table.column(f"hmo_{month}_ind", f"hmo_ind_{month:02}", f"hmoind{month:02}")
        if not (year and parts and plan):
            return None
        is_covered = table.key(parts).is_in(_BOTH_PARTS) & table.key(plan).fill_null("").is_in(_FEE_FOR_SERVICE)
        start = pl.when(is_covered).then(pl.date(table.number(year), month, 1))
        months.append(table.frame.select(ROW, patient_id=patient, start=start, end=start.dt.month_end()))
    spans = replace(table.table, name=f"{table.table.name} (months)", frame=pl.concat(months))
    return Stated(spans, Use.ENROLMENT, Columns({role: role for role in spans.header}), _COVERAGE)


def beneficiaries(table: SpecTable, guessed: Stated) -> list[Stated]:
    roles: Roles = dict(guessed.columns.roles)
    if "birth" in roles:
        roles["age"] = None  # the file's is at the end of its year
    if table.has("bene_race_cd") and "bene_race_cd" not in map(str.lower, guessed.columns.roles.values()):
        roles[GROUP + "race"] = table.key("bene_race_cd").replace_strict(_RACES, default=None)
    months = _covered_months(table, guessed.columns.roles["patient_id"])
    is_counted = not months and table.column(*_PART_B, *_ADVANTAGE)
    if months:
        roles |= {"months": None, "year": None}
    elif is_counted:
        both_parts = pl.min_horizontal(table.number(*PART_A), table.number(*_PART_B))
        roles["months"] = pl.when(table.number(*_ADVANTAGE).fill_null(0) == 0).then(both_parts).otherwise(0)
    people = table.stated(guessed.use, roles, note=_COVERAGE if is_counted else "", left_out="age.*")
    return [people, months] if months else [people]
