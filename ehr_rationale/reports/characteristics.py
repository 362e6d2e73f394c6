"""Who was studied. People are counted once, and no count that is withheld can be had from those that are printed."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from ehr_rationale.evaluation.performance import with_groups
from ehr_rationale.evaluation.scored import left_early
from ehr_rationale.reports.readings import amount
from ehr_rationale.reports.tables import Table
from ehr_rationale.schema import TEST, TRAIN, VAL
from ehr_rationale.settings.design import Design
from ehr_rationale.study.cohort import shown_name

HIDDEN, UNKNOWN = "hidden", "unknown"
CASE, CONTROL, LEFT_EARLY = "Cases", "Controls", "Left early"
_SPLIT_NAMES = {TRAIN: "Training", VAL: "Validation", TEST: "Test"}
_SPREADS = {"age": "Age", "history_codes": "Distinct facts", "followup_days": "Days followed"}
Columns = Mapping[str, pl.DataFrame]


def people_of(scores: pl.DataFrame, design: Design) -> pl.DataFrame:
    """A row for each patient: their first index date as a case, or else as a control. `dates` counts them all."""
    seen = pl.when(label=1).then(pl.lit(CASE)).otherwise(pl.lit(CONTROL))
    status = pl.when(left_early(scores, design)).then(pl.lit(LEFT_EARLY)).otherwise(seen)
    unwanted = ["rationale"] if design.horizon else ["rationale", "followup_days"]
    rows = scores.drop(unwanted, strict=False).with_columns(status=status, dates=pl.len().over("patient_id"))
    return rows.sort("status", "index_date").unique("patient_id", keep="first", maintain_order=True)


def _outcomes(people: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {status: people.filter(status=status) for status in (CASE, CONTROL)}


def _are_large(parts: Columns, min_count: int) -> bool:
    return all(len(part) >= min_count for part in parts.values())


def by_split(people: pl.DataFrame, min_count: int) -> Table:
    """Splits add up to a total that is printed, so one with few cases or controls hides those of the others."""
    parts = {name: part for split, name in _SPLIT_NAMES.items() if len(part := people.filter(split=split))}
    large = [name for name, part in parts.items() if _are_large(_outcomes(part), min_count)]
    counted = large if len(large) == len(parts) else [name for name in large if name == _SPLIT_NAMES[TEST]]
    rows = [["Patients", *(f"{len(part):,}" for part in parts.values())]]
    if (people["dates"] > 1).any():
        rows.append(["Their index dates", *(f"{part['dates'].sum():,}" for part in parts.values())])
    cases = (f"{len(part.filter(status=CASE)):,}" if name in counted else HIDDEN for name, part in parts.items())
    rows.append(["Patients with the outcome", *cases])
    note = "" if len(counted) == len(parts) else f"Counts that would reveal one under {min_count} are hidden."
    return Table("Patients in each analysis", ["", *parts], rows, note)


def _spread(values: pl.Series, min_count: int) -> str:
    """A quantile is some patient's own value, so it is given only with enough others on either side of it."""
    if values.count() < 2 * min_count:
        return HIDDEN
    middle, low, high = (amount(values.quantile(share) or 0) for share in (0.5, 0.25, 0.75))
    return f"{middle} ({low} to {high})" if values.count() >= 4 * min_count else middle


def _pooled(columns: Columns, name: str, min_count: int) -> dict[str, list[str]]:
    """A variable's values by row. The rare ones share a row, with the next rarest if they are too few together."""
    counts = [dict(part[name].value_counts().rows()) for part in columns.values()]
    totals = {value: sum(count.get(value, 0) for count in counts) for count in counts for value in count}

    def is_large(values: Sequence[str]) -> bool:
        return all(sum(count.get(value, 0) for value in values) >= min_count for count in counts)

    pool = [value for value in totals if not is_large([value])]
    # In the order in which the table of subgroups gives up its counts, so that the two cannot be subtracted.
    others = sorted(set(totals) - set(pool), key=lambda value: (value != UNKNOWN, totals[value], value))
    if pool and others and not is_large(pool):
        pool.append(others.pop(0))
    named = sorted(value for value in pool if totals[value] >= min_count)
    pooled = {", ".join(named + ["other"] * (len(named) < len(pool))): pool} if pool else {}
    return {value: [value] for value in sorted(others)} | pooled if others else {}


def _described(columns: Columns, groups: Sequence[str], min_count: int) -> Iterator[list[str]]:
    everyone = pl.concat([part.with_columns(column=pl.lit(name)) for name, part in columns.items()], how="diagonal")
    yield ["Patients", *(f"{len(part):,}" for part in columns.values())]
    for name, heading in _SPREADS.items():
        if name in everyone.columns and everyone[name].count():
            spreads = (_spread(everyone.filter(column=column)[name], min_count) for column in columns)
            yield [f"{heading}, median (quartiles)", *spreads]
    banded, names = with_groups(everyone.drop("site", strict=False), groups, min_count)
    banded = banded.with_columns(pl.col(names).fill_null(UNKNOWN))
    parts = {column: banded.filter(column=column) for column in columns}
    for name in names:
        for heading, values in _pooled(parts, name, min_count).items():
            counts = [(part[name].is_in(values).sum(), len(part)) for part in parts.values()]
            cells = (f"{count:,} ({count / total:.0%})" for count, total in counts)
            yield [f"{shown_name(name).capitalize()}: {heading}", *cells]


def _note(people: pl.DataFrame, min_count: int) -> str:
    sentences = {
        "A patient with several index dates counts once, as a case if they ever were one.": (people["dates"] > 1).any(),
        "Those who left before the horizon are neither.": (people["status"] == LEFT_EARLY).any(),
        f"Groups that would give a count under {min_count} are pooled.": True,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def cases_against_controls(people: pl.DataFrame, groups: Sequence[str], min_count: int) -> Table:
    # The test split's cases are printed with its accuracy, so the rest must be enough to hide in.
    untested = people.filter(pl.col("split").ne_missing(TEST))
    if all(_are_large(_outcomes(part), min_count) for part in (people, untested) if len(part)):
        rows = list(_described(_outcomes(people), groups, min_count))
        return Table("Cases against controls", ["", CASE, CONTROL], rows, _note(people, min_count))
    rows = list(_described({"Everyone": people}, groups, min_count))
    return Table("The patients", ["", "Everyone"], rows, "Cases or controls are too few to describe apart.")


def against_training(trained: pl.DataFrame, here: pl.DataFrame, min_count: int) -> Table:
    rows = [["Patients", f"{len(trained):,}", f"{len(here):,}"]]
    rows += [
        [f"{_SPREADS[name]}, median (quartiles)", *(_spread(part[name], min_count) for part in (trained, here))]
        for name in ("age", "history_codes")
        if trained[name].count()
    ]
    commonest = trained["sex"].drop_nulls().mode().min()
    counts = [((part["sex"] == commonest).sum(), len(part)) for part in (trained, here)] if commonest else []
    if counts and all(min(count, total - count) >= min_count for count, total in counts):
        rows.append([f"Sex: {commonest!s}", *(f"{count / total:.0%}" for count, total in counts)])
    return Table("These patients against the model's own", ["", "Development", "Here"], rows)
