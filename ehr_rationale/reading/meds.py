"""The Medical Event Data Standard (0.4), in and out."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.tables import ROW, Input, Table, naming
from ehr_rationale.vocab.systems import ICD9CM, ICD9PROC, ICD10CM, ICD10PCS

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
# Codes name their system in a prefix: ICD10CM/E11.9, ICD10CM//E11.9, or MIMIC's DIAGNOSIS//ICD//10//E119.
_PREFIXED = r"^((?:DIAGNOSIS|PROCEDURE)//ICD//\d+|[^/]+)//?(.+)$"
_MIMIC_SYSTEMS = {
    "DIAGNOSIS//ICD//9": ICD9CM, "DIAGNOSIS//ICD//10": ICD10CM,
    "PROCEDURE//ICD//9": ICD9PROC, "PROCEDURE//ICD//10": ICD10PCS,
}  # fmt: skip
_SEX = r"(?i)^(?:gender|sex)//?(.+)$"


@dataclass
class Facts:
    cohort: list[Table] = field(default_factory=list)
    registers: list[Table] = field(default_factory=list)
    other_patients: list[Input] = field(default_factory=list)  # --patients files that are not MEDS labels


def _parquet(path: Path) -> list[Path]:
    return sorted(path.rglob("*.parquet")) if path.is_dir() else [path] if path.suffix == ".parquet" else []


def _columns(item: Input) -> set[str]:
    files = _parquet(Path(item)) if isinstance(item, str | Path) and Path(item).exists() else []
    with naming(str(item)):
        return set(pl.read_parquet_schema(files[0])) if files else set()


def is_dataset(item: Input) -> bool:
    return isinstance(item, str | Path) and {"subject_id", "time", "code"} <= _columns(Path(item) / "data")


def _table(path: Path, frame: pl.LazyFrame) -> Table:
    return Table(str(path), frame.with_row_index(ROW, 1))


def _labels(files: list[Path]) -> pl.DataFrame:
    """A prediction time is inclusive, so its index date is the next day."""
    labels = pl.concat([pl.read_parquet(file) for file in files], how="diagonal_relaxed")
    labels = labels.select("subject_id", "prediction_time", pl.col("^boolean_value$")).unique()
    labels = labels.with_columns(index_date=pl.col("prediction_time").dt.date() + pl.duration(days=1))
    crowded = labels.filter(pl.col("prediction_time").n_unique().over("subject_id", "index_date") > 1)
    if len(crowded):
        raise InputError(
            f"Subject {crowded['subject_id'][0]} has two prediction times on one day in {files[0].parent}. "
            "Histories are kept by the day, so keep one for each subject and day."
        )
    return labels


def read_dataset(root: Path, patients: list[Input]) -> tuple[Table, Facts]:
    label_sources = [item for item in patients if "prediction_time" in _columns(item)]
    facts = Facts(other_patients=[item for item in patients if "prediction_time" not in _columns(item)])
    data = pl.scan_parquet(_parquet(root / "data"), extra_columns="ignore", hive_partitioning=False)
    data = data.select("subject_id", "time", pl.col("code").cast(pl.String)).with_row_index(ROW, 1)
    code, time = pl.col("code"), pl.col("time")
    person = data.filter(time.is_null() | code.str.starts_with("MEDS_")).group_by("subject_id").agg(
        birth_date=time.filter(code == BIRTH).min(),
        death_date=time.filter(code.str.starts_with(DEATH)).min(),
        sex=code.str.extract(_SEX).max(),
    )  # fmt: skip
    facts.registers.append(_table(root, person))
    if (splits := root / "metadata" / "subject_splits.parquet").exists():
        facts.registers.append(_table(splits, pl.scan_parquet(splits)))
    # Birth, death and static facts describe the person and are not events.
    is_event = time.is_not_null() & ~code.str.starts_with("MEDS_")
    parts = code.str.extract_groups(_PREFIXED).struct
    events = data.with_columns(
        code=pl.when(is_event).then(pl.coalesce(parts.field("2"), code)),
        code_system=parts.field("1").replace(_MIMIC_SYSTEMS),
        date=time.dt.date(),
    )
    files = [file for item in label_sources or [root / "labels"] for file in _parquet(Path(str(item)))]
    if files:
        labels = _labels(files)
        facts.cohort.append(_table(files[0].parent, labels.lazy()))
        events = events.join(labels.lazy().drop("^boolean_value$"), on="subject_id", how="left")
        # An event later on the day of the prediction is moved to the index date, where it no longer counts.
        later = pl.when(time > pl.col("prediction_time")).then(pl.max_horizontal("date", "index_date"))
        events = events.with_columns(date=later.otherwise("date")).drop("prediction_time")
    return Table(str(root), events.drop("time")), facts


def as_predictions(scores: pl.DataFrame, examples: pl.DataFrame) -> pl.DataFrame:
    """The table that `meds-evaluation` reads. The two frames have the same rows."""
    ids = scores["patient_id"].cast(pl.Int64, strict=False)
    if ids.has_nulls() or scores["index_date"].has_nulls():
        raise InputError("MEDS predictions need whole-number patient ids and index dates. Leave out --meds.")
    last_moment = scores["index_date"].cast(pl.Datetime("us")).dt.offset_by("-1us")
    times = (
        examples["prediction_time"].cast(pl.Datetime("us")) if "prediction_time" in examples.columns else last_moment
    )
    frame = pl.DataFrame(
        {
            "subject_id": ids,
            "prediction_time": times,
            "boolean_value": examples["label"].cast(pl.Boolean),
            "predicted_boolean_value": scores["risk"] >= 0.5,
            "predicted_boolean_probability": scores["risk"].cast(pl.Float32),
        }
    )
    return frame.drop("boolean_value") if frame["boolean_value"].is_null().all() else frame.drop_nulls("boolean_value")
