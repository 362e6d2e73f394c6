"""The cohort's 'Table 1', by split."""

from collections.abc import Sequence

import polars as pl

from ehr_rationale.evaluation.performance import with_groups
from ehr_rationale.schema import SPLITS

HIDDEN = "hidden"


def _shares(counts: dict[str, int], min_count: int) -> dict[str, str]:
    """Counts that make up a known total. The next smallest are hidden too, until their sum gives nothing away."""
    ascending, total = sorted(counts, key=lambda name: counts[name]), sum(counts.values())
    hidden = [name for name in ascending if 0 < counts[name] < min_count]
    for name in (name for name in ascending if counts[name] >= min_count):
        if hidden and (len(hidden) < 2 or sum(counts[small] for small in hidden) < min_count):
            hidden.append(name)
    return {
        name: HIDDEN if name in hidden else f"{count:,} ({count / max(1, total):.0%})" for name, count in counts.items()
    }


def _spread(values: pl.Series, min_count: int) -> str:
    if values.count() < min_count:
        return HIDDEN
    middle, low, high = (values.quantile(share) for share in (0.5, 0.25, 0.75))
    return f"{middle:g} ({low:g} to {high:g})"


def characteristics(scores: pl.DataFrame, groups: Sequence[str], min_count: int) -> list[list[str]]:
    """Rows of a heading and one cell for each split."""
    parts = [scores.filter(split=split) for split in SPLITS]
    rows = [["Patients", *(f"{len(part):,}" for part in parts)]]
    for column, heading in (("history_codes", "Distinct codes"), ("age", "Age")):
        if scores[column].count():
            rows.append([f"{heading}, median (quartiles)", *(_spread(part[column], min_count) for part in parts)])
    banded, names = with_groups(scores, groups)
    banded = banded.with_columns(
        pl.col("label").replace_strict({1: "case", 0: "control"}), pl.col(names).fill_null("unknown")
    )
    for name in ("label", *names):
        values = banded[name].unique().sort()
        counts = [
            {value: len(banded.filter(pl.col(name) == value, split=split)) for value in values} for split in SPLITS
        ]
        cells = [_shares(count, min_count) for count in counts]
        heading = "Outcome" if name == "label" else name.capitalize()
        rows += [[f"{heading}: {value}", *(column[value] for column in cells)] for value in values]
    return rows
