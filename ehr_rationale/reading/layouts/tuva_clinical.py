"""The clinical tables of Tuva's input layer. Each row has a source code, and may have a normalized one."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable
from ehr_rationale.reading.layouts.tuva_claims import IDS
from ehr_rationale.reading.layouts.visits import in_visit, with_visits
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, PROCEDURE, CodeColumn, derived
from ehr_rationale.reading.plan.stated import Stated, Use
from ehr_rationale.reading.sources.tables import ROW
from ehr_rationale.vocab.systems import OTHER

_SETTINGS = {
    "inpatient": r"^(acute )?inpatient( psych| substance use| long term acute care| rehabilitation)?$",
    "emergency": r"^emergency",
    "outpatient": r"^(outpatient|office visit|urgent care|telehealth|ambulatory surgery|dialysis)",
}


class Kind(NamedTuple):
    kind: str
    dates: tuple[str, ...]  # the first names the table. The second stands in for it, or is when a result came


_KINDS = (
    Kind(DIAGNOSIS, ("recorded_date", "onset_date")),
    Kind(PROCEDURE, ("procedure_date",)),
    Kind(MEASUREMENT, ("collection_datetime", "result_datetime")),
    Kind(MEASUREMENT, ("collection_date", "result_date")),
    Kind(MEASUREMENT, ("observation_date",)),
    Kind(DRUG, ("dispensing_date", "prescribing_date")),
    Kind(DRUG, ("occurrence_date",)),
)


def kind_of(table: SpecTable) -> Kind | None:
    if not table.has("source_code", "source_code_type") and not table.has("source_component_code"):
        return None
    return next((kind for kind in _KINDS if table.has(kind.dates[0])), None)


def is_encounters(table: SpecTable) -> bool:
    return table.has("encounter_id", "encounter_type", "encounter_start_date", "encounter_end_date")


def visits(table: SpecTable) -> pl.LazyFrame:
    dates, kind = ("encounter_start_date", "encounter_end_date"), table.text("encounter_type").str.to_lowercase()
    return table.frame.select(
        ROW,
        patient_id=table.key(*IDS),
        visit=table.key("encounter_id"),
        setting=pl.coalesce(pl.when(kind.str.contains(words)).then(pl.lit(name)) for name, words in _SETTINGS.items()),
        first=table.moment(*dates),
        last=table.moment(*reversed(dates)),
        paid=table.text("paid_amount"),
    )


def _coding(table: SpecTable, kind: str) -> tuple[Roles, list[CodeColumn]]:
    """The most standard coding that each row has is its event, and its others count for code lists."""
    names = ("normalized", "rxnorm", "ndc", "atc", "normalized_component", "source_component")
    codings = {
        name: pl.struct(
            code=table.text(f"{name}_code"),
            system=pl.lit(name)
            if name in ("rxnorm", "ndc", "atc")
            else table.text(f"{name}_code_type", f"{name}_type"),
            description=table.text(f"{name}_description"),
        )
        for name in (*names, "normalized_order", "source_order", "source")
        if table.has(f"{name}_code")
    }
    chosen = pl.coalesce(pl.when(coding.struct["code"].is_not_null()).then(coding) for coding in codings.values())
    roles: Roles = {role: chosen.struct[role] for role in ("code", "system", "description")}
    codes = [CodeColumn(derived("code"), kind, None, derived("system"))]
    for name in [name for name in codings if "order" not in name][1:]:
        code = codings[name].struct["code"]
        roles[name] = pl.when(code != chosen.struct["code"]).then(code)
        roles[f"{name}_system"] = codings[name].struct["system"].fill_null(OTHER)
        codes.append(CodeColumn(derived(name), kind, None, derived(f"{name}_system"), is_alias=True))
    return roles, codes


def events(table: SpecTable, kind: Kind, encounters: Sequence[pl.LazyFrame]) -> Stated:
    roles, codes = _coding(table, kind.kind)
    roles["patient_id"] = table.column(*IDS)
    roles |= dict(zip(("date", "reported" if kind.kind == MEASUREMENT else "fallback_date"), kind.dates, strict=False))
    if kind.kind == DIAGNOSIS:
        roles["position"] = "condition_rank"
    if kind.kind == MEASUREMENT and table.has("result"):
        # `result` is as the source gave it, so the source's unit comes first.
        roles |= {"value": "result", "unit": pl.coalesce(table.text("source_units"), table.text("normalized_units"))}
    if encounters:
        is_problem = table.text("condition_type").str.contains("(?i)problem").fill_null(False)
        roles |= in_visit(~is_problem & (kind.kind == DIAGNOSIS))
        table = with_visits(table, encounters, table.key(*IDS), table.key("encounter_id"))
    return table.stated(Use.CLAIMS, roles, codes, left_out=".*_(id|number)")


def primary_diagnoses(table: SpecTable) -> Stated:
    """An encounter has one of its own."""
    roles: Roles = {"patient_id": table.column(*IDS), "description": "primary_diagnosis_description"}
    roles |= in_visit(pl.lit(True)) | {"date": "encounter_start_date", "end_date": pl.col("__last")}
    code, system = table.column("primary_diagnosis_code"), table.column("primary_diagnosis_code_type")
    placed = with_visits(table, [visits(table)], table.key(*IDS), table.key("encounter_id"))
    return placed.stated(Use.CLAIMS, roles, [CodeColumn(str(code), DIAGNOSIS, None, system, 1)], left_out=".*drg.*")
