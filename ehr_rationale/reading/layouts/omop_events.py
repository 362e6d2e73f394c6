"""OMOP's clinical tables: each row's day, setting, position and value."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from ehr_rationale.reading.layouts.omop_codes import Domain
from ehr_rationale.reading.layouts.omop_vocabulary import Vocabulary
from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable
from ehr_rationale.reading.layouts.visits import in_visit, with_visits
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, CodeColumn, derived
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.tables import ROW

_VISITS = {
    **dict.fromkeys([9201, 262, 8717, 32037, 581379], "inpatient"),
    **dict.fromkeys([9202, 8756, 8782, 8883, 8940, 581385, 581477, 38004207], "outpatient"),
    **dict.fromkeys([9203, 8870, 581381], "emergency"),
}
# Before 2020, a claim's type concepts ran in series, such as 'Inpatient header - primary', '- 1st position' and on.
_POSITIONS = {first + n: max(n, 1) for first in (38000183, 38000199) for n in range(16)}
_POSITIONS |= {first + n: n + 1 for first in (38000215, 38000230) for n in range(15)}
_CLAIM_SETTINGS = {
    **dict.fromkeys([32853, 32854, 32855, *range(38000183, 38000215)], "inpatient"),
    **dict.fromkeys([32859, 32860, 32861, *range(38000215, 38000245)], "outpatient"),
}
_BILLED = [*_CLAIM_SETTINGS, 32019, 32810, 32821, 32823, 32824, 32844, 32845, 32846, 32871, 32872, 32873]
_PROBLEM_LIST = [32840, 38000245]
_PRIMARY_OR_NOT = {
    **dict.fromkeys([32902, 32903, 44786627, 44786628], 1),
    **dict.fromkeys([32908, 32909, 44786629], 2),
}
# Statuses and types of a condition that was only suspected.
_SUSPECTED = {
    **dict.fromkeys([32890, 32901, 32907, 4203942], "admitting"),
    **dict.fromkeys([32899, 4033240], "preliminary"),
    **dict.fromkeys([32904, 32905, 32910], "referral"),
    **dict.fromkeys([32892, 5086], "rule out"),
}
_OPERATORS = {4171756: "<", 4171754: "<=", 4172704: ">", 4171755: ">="}


def _among(ids: pl.Expr, meanings: Mapping[int, str | int]) -> pl.Expr:
    return ids.replace_strict(meanings, default=None)


def _visit_settings(table: SpecTable, vocabulary: Vocabulary) -> dict[int, str]:
    """The vocabulary places a rarer kind of visit, such as a psychiatric stay, beneath a usual one."""
    if set(table.sampled(table.number("visit_concept_id"))) <= {0, *_VISITS}:
        return _VISITS
    beneath = vocabulary.ancestry().filter(pl.col("above").is_in([9201, 9202, 9203])).collect(engine="streaming")
    return {child: _VISITS[above] for child, above, _ in beneath.sort("above", descending=True).iter_rows()} | _VISITS


def visits_in(table: SpecTable, vocabulary: Vocabulary) -> pl.LazyFrame:
    dates = ("visit_start_date", "visit_end_date")
    return table.frame.select(
        ROW,
        patient_id=table.key("person_id"),
        visit=table.key("visit_occurrence_id"),
        setting=_among(table.number("visit_concept_id"), _visit_settings(table, vocabulary)),
        first=table.moment(*dates, clock="visit_start_datetime"),
        last=table.moment(*reversed(dates), clock="visit_end_datetime"),
    )


def _time(table: SpecTable, domain: Domain) -> pl.Expr | None:
    """OMOP writes midnight where the time is unknown."""
    for name in (f"{domain.date}time", f"{domain.prefix}_time"):
        time = table.text(name).str.extract(r"(?i)(?:^|[T ])(\d\d?:\d\d[\d:.]*\s*([AP]M)?)")
        time = pl.when(~time.str.contains(r"^[0:.\s]+$")).then(time)
        if len(table.sampled(time)):
            return time
    return None


def _dating(table: SpecTable, domain: Domain, has_visits: bool) -> Roles:
    """OMOP dates a stay's diagnoses by its first day. They are known on its last."""
    end_column, kind = f"{domain.prefix}_end_date", table.number(f"{domain.prefix}_type_concept_id")
    kinds, is_billed = set(table.sampled(kind)), kind.is_in(_BILLED).fill_null(False)
    is_late = (pl.col("__is_diagnosis") & ~kind.is_in(_PROBLEM_LIST).fill_null(False)) | is_billed
    visit = in_visit(is_late & (domain.kind != DRUG))
    roles: Roles = {"date": domain.date, "time": _time(table, domain), **(visit if has_visits else {})}
    is_of_claims = domain.kind == DIAGNOSIS and kinds & set(_BILLED)
    if is_of_claims and len(table.sampled(table.text(end_column))):
        own, end = table.moment(domain.date, end_column), table.moment(end_column, domain.date)
        is_long_claim = is_billed & pl.col("__first").is_null() & (end > own)
        roles["start_date"] = pl.when(is_long_claim).then(own).otherwise(visit["start_date"])
        roles["end_date"] = pl.when(is_long_claim).then(end).otherwise(visit["end_date"])
    if kinds & set(_CLAIM_SETTINGS):
        claimed = pl.when(pl.col("__setting").is_null() & (domain.kind != DRUG)).then(_among(kind, _CLAIM_SETTINGS))
        roles["setting"] = pl.coalesce(visit["setting"], claimed)
    return roles


def _position(table: SpecTable, domain: Domain) -> pl.Expr | None:
    if domain.kind != DIAGNOSIS:
        return None
    kind, status = table.number("condition_type_concept_id"), table.number("condition_status_concept_id")
    position = pl.coalesce(_among(status, _PRIMARY_OR_NOT), _among(kind, _PRIMARY_OR_NOT))
    # The CDM's copy of DE-SynPUF calls every diagnosis the first.
    if (table.sampled(_among(kind, _POSITIONS)) > 1).any():
        position = pl.coalesce(position, _among(kind, _POSITIONS))
    return position if len(table.sampled(position)) else None


def _values(table: SpecTable, domain: Domain) -> Roles:
    if domain.kind != MEASUREMENT or not table.column("value_as_number", "value_as_string", "value_source_value"):
        return {}
    unit = table.number("unit_concept_id").replace(0, None)
    written = pl.coalesce(table.text("value_as_string"), table.text("value_source_value"))
    return {
        "value": "value_as_number",
        "text_value": pl.when(pl.col("__answer").is_null()).then(written),
        "comparator": _among(table.number("operator_concept_id"), _OPERATORS),
        "unit": pl.coalesce(pl.col("^__unit$"), table.text("unit_source_value"), "concept " + unit.cast(pl.String)),
    }


def events(
    plain: SpecTable, coded: SpecTable, domain: Domain, visits: Sequence[pl.LazyFrame], vocabulary: Vocabulary
) -> Stated:
    """`coded` is `plain` with its codes. Samples are taken from `plain`, which needs no join."""
    has_visits = bool(visits) and coded.has("visit_occurrence_id")
    roles: Roles = {"patient_id": "person_id", "position": _position(plain, domain)}
    roles |= _dating(plain, domain, has_visits) | _values(plain, domain)
    if domain.kind == DIAGNOSIS and plain.column("condition_status_concept_id", "condition_type_concept_id"):
        doubts = (_among(plain.number(f"condition_{name}_concept_id"), _SUSPECTED) for name in ("status", "type"))
        roles |= {"status": pl.coalesce(doubts), "status:source": "condition_status_source_value"}
    table = with_visits(coded, visits if has_visits else [], coded.key("person_id"), coded.key("visit_occurrence_id"))
    if "unit" in roles:
        units = vocabulary.concepts().filter(vocabulary="UCUM").select(__id="id", __unit="code")
        table = table.joined(units, __id=table.number("unit_concept_id"))
    is_diagnosis = pl.col("__is_diagnosis")
    roles |= {
        "diagnosis": pl.when(is_diagnosis).then("__code"),
        "code": pl.when(~is_diagnosis).then("__code"),
        "system": pl.col("__system"),
    }
    codes = [
        CodeColumn(derived("diagnosis"), DIAGNOSIS, None, derived("system")),
        CodeColumn(derived("code"), domain.kind, None, derived("system")),
    ]
    is_standardised = vocabulary.has_names and not table.reading.source_codes
    note = "codes are concept ids, or billing codes as recorded" if is_standardised else "codes are source values"
    note += "; a stay's diagnoses are dated by its last day" * has_visits
    stated = table.stated(Use.CLAIMS, roles, codes, note, left_out=r".*_(id|source_value)|lot_number|sig")
    kinds = set(plain.sampled(plain.number("condition_type_concept_id")))
    is_of_stays = "inpatient" in map(_CLAIM_SETTINGS.get, kinds) or 32821 in kinds
    return replace(stated, is_dated_by_admission=is_of_stays and "end_date" not in roles)
