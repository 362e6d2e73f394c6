"""The Medical Event Data Standard, 0.4."""

from pathlib import Path

import polars as pl

from ehr_rationale.reading.layouts.meds_labels import chosen_task, moment, read_labels
from ehr_rationale.reading.layouts.spec_table import Roles, SpecTable, opened, terms
from ehr_rationale.reading.plan.columns import DIAGNOSIS, CodeColumn, derived
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.files import PARQUET, File
from ehr_rationale.reading.sources.tables import ROW, Table
from ehr_rationale.vocab.systems import ICD9CM, ICD9PROC, ICD10CM, ICD10PCS, OTHER

NAME = "MEDS"
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
# Codes name their system in a prefix: ICD10CM/E11.9, ICD10CM//E11.9, or MIMIC's DIAGNOSIS//ICD//10//E119.
# A slash after other punctuation is part of a name, as in BMI (kg/m2).
_PREFIXED = r"^((?:DIAGNOSIS|PROCEDURE)//ICD//\d+|[\w .-]+)//?(.+)$"
_MIMIC_SYSTEMS = {
    "DIAGNOSIS//ICD//9": ICD9CM,
    "DIAGNOSIS//ICD//10": ICD10CM,
    "PROCEDURE//ICD//9": ICD9PROC,
    "PROCEDURE//ICD//10": ICD10PCS,
}
_ICD_SHAPE = r"^[A-Z\d]\d[A-Z\d][A-Z\d.]{0,5}$"
_SEX = r"(?i)^(?:\w+_)?(?:gender|sex)//?(.+)$"
_UNIT_IN_CODE = r"^LAB//(?:[A-Z_]+//)?[^/]+//(.*\D.*)$"  # as in LAB//RESULT//50912//mg/dL
_VALUES = ("numeric_value", "value")
_FLOAT32_DIGITS = 7


def _system(code: pl.Expr) -> pl.Expr:
    return code.str.extract(_PREFIXED, 1).replace(_MIMIC_SYSTEMS)


def _bare(code: pl.Expr) -> pl.Expr:
    return pl.coalesce(code.str.extract(_PREFIXED, 2), code)


def _root(file: File) -> Path | None:
    return next((folder.parent for folder in (file.path, *file.path.parents) if folder.name == "data"), None)


def _is_shard(file: File, table: SpecTable) -> bool:
    """Elsewhere than under data/, a table with these columns is MEDS only if nobody has said how to read it."""
    is_mapped = table.reading.date_column or table.reading.code_columns or table.column("code_system")
    is_placed = _root(file) is not None and not file.is_named
    return file.suffix in PARQUET and table.has("subject_id", "time", "code") and (is_placed or not is_mapped)


def _people(data: SpecTable) -> Stated:
    """Birth, death and sex, and the static facts that --covariates or --groups name."""
    code, time = data.text("code"), moment(data, "time")
    rows = data.frame.filter(time.is_null() | code.str.starts_with("MEDS_") | code.str.contains(_SEX))
    facts = rows.select("subject_id", code=code, time=time, number=data.text(*_VALUES))
    with naming(data.table.name):
        held = facts.collect(engine="streaming")
    code, time = pl.col("code"), pl.col("time")
    name = pl.coalesce(code.str.extract(_PREFIXED, 1), code).str.to_lowercase()
    present = set(held.select(name).to_series().unique())
    asked = [*data.reading.covariates, *data.reading.groups, "race", "ethnicity"]
    static = {fact.lower(): fact for fact in reversed(asked) if fact.lower() in present - {"sex", "gender"}}
    people = held.group_by("subject_id", maintain_order=True).agg(
        *(pl.coalesce("number", _bare(code)).filter(name == key).max().alias(fact) for key, fact in static.items()),
        birth_date=time.filter(code == BIRTH).min(),
        death_date=time.filter(code.str.starts_with(DEATH)).min(),
        sex=code.str.extract(_SEX).max(),
    )
    table = Table(f"{data.table.name} (subjects)", people.lazy().with_row_index(ROW, 1))
    roles: Roles = {"patient_id": "subject_id"}
    return SpecTable(table, data.reading).stated(Use.REGISTER, roles, note="--covariates reads other static codes")


def _values(data: SpecTable) -> Roles:
    if not data.column(*_VALUES, "text_value"):
        return {}
    column = data.column(*_VALUES)
    is_single = column and data.frame.collect_schema()[column] == pl.Float32
    in_code = data.text("code").str.extract(_UNIT_IN_CODE).replace("UNK", None)
    return {
        "value": data.raw(*_VALUES).cast(pl.Float64).round_sig_figs(_FLOAT32_DIGITS) if is_single else column,
        "text_value": "text_value",
        "unit": pl.coalesce(data.text("unit", "units"), in_code),
    }


def _events(data: SpecTable) -> Stated:
    code, time = data.text("code"), moment(data, "time")
    is_event = time.is_not_null() & ~code.str.starts_with("MEDS_") & ~code.str.contains(_SEX)
    system = pl.coalesce(
        _system(code), pl.when(~code.str.contains(_ICD_SHAPE)).then(pl.lit(data.reading.code_system or OTHER))
    )
    roles: Roles = {
        "patient_id": "subject_id",
        "date": time.dt.date(),
        "time": time.dt.time(),
        "system": system,
        **_values(data),
    }
    roles["code"] = pl.when(is_event).then(_bare(code))
    return data.stated(Use.CLAIMS, roles, [CodeColumn(derived("code"), DIAGNOSIS, None, derived("system"))])


def _terms(table: SpecTable) -> pl.LazyFrame:
    column = table.column("parent_codes")
    is_list = column is not None and table.frame.collect_schema()[column].is_nested()
    parents = pl.col(str(column)).cast(pl.List(pl.String)) if is_list else pl.concat_list(table.text("parent_codes"))
    rows = table.frame.with_columns(
        __parent=pl.when(parents.list.len() > 0).then(parents).otherwise(pl.lit([""]))
    ).explode("__parent")
    code, parent = table.text("code"), pl.col("__parent")
    return terms(
        rows,
        code_system=_system(code),
        code=_bare(code),
        description=table.text("description"),
        parent_system=_system(parent).fill_null(OTHER),
        parent=_bare(parent),
    )


def _labels(delivery: Delivery, tables: dict[File, SpecTable], found: Found) -> None:
    """Those given as --patients, or else the data set's own."""
    given, own = (
        {file: table for file, table in among if table.has("subject_id", "prediction_time")}
        for among in (opened(delivery, delivery.patients), tables.items())
    )
    offered = given or own
    if not offered:
        return
    chosen = chosen_task(list(offered), delivery.reading.task)
    found.taken += chosen
    found.unread |= {file: "it has the labels of another task" for file in [*given, *own] if file not in chosen}
    labels = read_labels([offered[file] for file in chosen])
    roles: Roles = {"patient_id": "subject_id", "prediction_time": pl.col("__predicted")}
    found.tables.append(labels.stated(Use.PATIENTS, roles))


def read(delivery: Delivery) -> Found | None:
    tables = dict(opened(delivery, delivery.files)) if any(file.suffix in PARQUET for file in delivery.files) else {}
    shards = {file: table for file, table in tables.items() if _is_shard(file, table)}
    if not shards:
        return None
    first = next(iter(shards))
    frame = pl.concat([table.frame.drop(ROW) for table in shards.values()], how="diagonal_relaxed")
    name = first.name if len(shards) == 1 else str((_root(first) or first.path.parent) / "data")
    data = SpecTable(Table(name, frame.with_row_index(ROW, 1)), delivery.reading)
    found = Found(taken=list(shards))
    _labels(delivery, tables, found)
    found.tables += [_events(data), _people(data)]
    for file in delivery.files:
        if file.stem == "subject_splits" and file in tables:
            found.tables.append(tables[file].stated(Use.REGISTER, {"patient_id": "subject_id"}))
        elif file.stem == "codes" and file in tables and tables[file].has("code"):
            found.terms.append(_terms(tables[file]))
        elif file.path.parent.name != "metadata" or (file in tables and tables[file].has("subject_id")):
            continue
        found.taken.append(file)
    return found
