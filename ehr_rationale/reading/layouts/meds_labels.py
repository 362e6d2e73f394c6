"""MEDS's labels: which task they are for, and their prediction times."""

import os
import re
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.layouts.spec_table import SpecTable
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.tables import ROW, Table

_SPLIT_WORD = "train|tuning|held_out|val|valid|validation|test"
_SHARD_WORD = rf"(task_)?labels?|tasks|part|shard|split|data|parquet|snappy|{_SPLIT_WORD}|\d+|[a-z]"
_SHARD = re.compile(rf"({_SHARD_WORD})([-_=.]({_SHARD_WORD})|\d+)*")
_OTHER_LABELS = ("integer_value", "float_value", "categorical_value")


def moment(table: SpecTable, name: str) -> pl.Expr:
    """A timestamp with no zone: in UTC, if it had one."""
    stored, kind = table.raw(name), table.frame.collect_schema()[str(table.column(name))]
    if isinstance(kind, pl.Datetime):
        naive = stored.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if kind.time_zone else stored
        return naive.cast(pl.Datetime("us"))
    return table.moment(name)


def _task(file: File, root: Path) -> str:
    """What is left of a file's path without the names of shards and splits."""
    parts = (*file.path.absolute().parent.relative_to(root).parts, file.stem)
    return "" if file.is_named else "/".join(part for part in parts if not _SHARD.fullmatch(part.lower()))


def chosen_task(files: list[File], task: str | None) -> list[File]:
    paths = [file.path.absolute().parent for file in files]
    root = Path(os.path.commonpath(paths))
    tasks = {file: _task(file, root) for file in files}
    names = sorted(set(tasks.values()))
    shown = ", ".join(name or root.name for name in names)
    if task is None and len(names) > 1:
        raise InputError(f"{root} has labels for {len(names)} tasks: {shown}. Choose one with --task.")
    chosen = [file for file, name in tasks.items() if task in (None, name) or (len(names) == 1 and task in root.parts)]
    if not chosen:
        raise InputError(f"{root} has no labels for the task '{task}'. It has {shown}. Check --task.")
    return chosen


def read_labels(tables: list[SpecTable]) -> SpecTable:
    """As one table, with the prediction time as `__predicted`."""
    first = tables[0]
    name = (
        first.table.name
        if len(tables) == 1
        else os.path.commonpath([Path(table.table.name).absolute() for table in tables])
    )
    frames = [
        table.frame.with_columns(__patient=table.key("subject_id"), __predicted=moment(table, "prediction_time"))
        for table in tables
    ]
    with naming(name):
        labels = (
            pl.concat(frames, how="diagonal_relaxed")
            .filter(pl.col("__patient").ne_missing("subject_id"))
            .drop_nulls("__patient")
            .collect()
        )
    if len(untimed := labels.filter(pl.col("__predicted").is_null())):
        raise InputError(f"Row {untimed[ROW][0]} of {name} has no prediction_time that can be read. Correct it.")
    merged = SpecTable(Table(name, labels.lazy(), checks=first.table.checks), first.reading)
    other = next((column for column in _OTHER_LABELS if len(merged.sampled(merged.text(column)))), None)
    if other and merged.sampled(merged.text("boolean_value")).is_empty() and not first.reading.label_column:
        log.warning("%s has no boolean_value. If its %s has two values, give --label-column %s.", name, other, other)
    return merged
