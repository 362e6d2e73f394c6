"""OMOP's clinical tables: each row's day, setting, position and value."""

from collections.abc import Mapping, Sequence

import polars as pl

from ehr_rationale.observer import log
from ehr_rationale.reading.layouts.omop_codes import Domain
from ehr_rationale.reading.layouts.omop_vocabulary import Vocabulary
from ehr_rationale.reading.layouts.spec_table import BOUND, Roles, SpecTable, derived
from ehr_rationale.reading.layouts.visits import dated_in_visit, with_visits
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, CodeColumn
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
    **dict.fromkeys([32901, 32902, 32903, 44786627, 44786628], 1),
    **dict.fromkeys([32907, 32908, 32909, 44786629], 2),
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
    first, last = table.day(*dates), table.day(*reversed(dates))
    return table.frame.select(
        ROW,
        patient_id=table.key("person_id"),
        visit=table.key("visit_occurrence_id"),
        setting=_among(table.number("visit_concept_id"), _visit_settings(table, vocabulary)),
        first=first,
        last=pl.when(table.text("visit_end_date").is_null()).then(first).otherwise(last),
    )


def _dating(table: SpecTable, domain: Domain, has_visits: bool) -> Roles:
    """OMOP dates a stay's diagnoses by its first day. They are known on its last."""
    end_column = f"{domain.prefix}_end_date"
    own, kind = table.day(domain.date, end_column), table.number(f"{domain.prefix}_type_concept_id")
    kinds = set(table.sampled(kind))
    is_billed = kind.is_in(_BILLED).fill_null(False)
    end = (
        table.day(end_column, domain.date)
        if domain.kind == DIAGNOSIS and kinds & set(_BILLED)
        else pl.lit(None, pl.Date)
    )
    is_late = (pl.col("__is_diagnosis") & ~kind.is_in(_PROBLEM_LIST).fill_null(False)) | is_billed
    in_visit = dated_in_visit(own, is_late & (domain.kind != DRUG))
    is_long_claim = is_billed & pl.col("__first").is_null() & (end > own)
    is_of_stays = "inpatient" in map(_CLAIM_SETTINGS.get, kinds) or 32821 in kinds
    if domain.kind == DIAGNOSIS and is_of_stays and not has_visits and table.sampled(end).is_empty():
        log.warning(
            "%s dates a stay's diagnoses by admission, so a stay that spans the index date leaks them. "
            "Give the visit_occurrence table too.",
            table.table.name,
        )
    claimed = pl.when(pl.col("__setting").is_null() & (domain.kind != DRUG)).then(_among(kind, _CLAIM_SETTINGS))
    roles: Roles = {"date": pl.when(is_long_claim).then(end).otherwise(in_visit["date"])}
    if has_visits or len(table.sampled(end)):
        roles["start_date"] = pl.when(is_long_claim).then(own).otherwise(in_visit["start_date"])
    if has_visits or kinds & set(_CLAIM_SETTINGS):
        roles["setting"] = pl.coalesce(in_visit["setting"], claimed)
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
    if domain.kind != MEASUREMENT or not table.column("value_as_number", "value_source_value"):
        return {}
    operator = _among(table.number("operator_concept_id"), _OPERATORS).fill_null("")
    written, unit = table.text("value_source_value"), table.number("unit_concept_id").replace(0, None)
    clocks = [f"{domain.prefix}_datetime", f"{domain.prefix}_time", domain.date]
    return {
        "value": pl.coalesce(
            operator + table.text("value_as_number"), pl.when(written.str.contains(BOUND)).then(written)
        ),
        "time": next((name for name in clocks if table.sampled(table.text(name)).str.contains(":").any()), None),
        "unit": pl.coalesce(pl.col("^__unit$"), table.text("unit_source_value"), "concept " + unit.cast(pl.String)),
    }


def events(
    plain: SpecTable, coded: SpecTable, domain: Domain, visits: Sequence[pl.LazyFrame], vocabulary: Vocabulary
) -> Stated:
    """`coded` is `plain` with its codes. Samples are taken from `plain`, which needs no join."""
    has_visits = bool(visits) and coded.has("visit_occurrence_id")
    roles: Roles = {"patient_id": "person_id", "position": _position(plain, domain)}
    roles |= _dating(plain, domain, has_visits) | _values(plain, domain)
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
    return table.stated(Use.CLAIMS, roles, codes, note, left_out=r".*_(id|source_value)|lot_number|sig")
