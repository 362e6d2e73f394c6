"""Every row, event and patient accounted for."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.exports import write_frames
from ehr_rationale.observer import log
from ehr_rationale.reading.losses import BAD_DATE, NO_ID, ROW_LOSSES
from ehr_rationale.reading.records import Records
from ehr_rationale.reading.scratch import Scratch

EVENT_LOSSES = MISDATED, PATIENT_LEFT_OUT, TOO_LATE, IN_GAP, TOO_EARLY, EXCLUDED, REPEAT = (
    "placeholder date or before birth", "patient left out", "on or after the index date", "in the gap",
    "before the look-back", "excluded code", "repeat of the same event",
)  # fmt: skip
_ABSENT = NOT_LISTED, NO_INDEX, UNBORN, DEAD, NOT_ENROLLED, LEFT_AT_INDEX = (
    "not in the list of patients", "no index date", "not yet born at the index date", "died before the index date",
    "not enrolled through the look-back", "not enrolled on the index date",
)  # fmt: skip
_OUTSIDE = NO_AGE, AGE_LIMIT, NOT_INCLUDED, EXCLUDED_BY_RULE, PREVALENT = (
    "age unknown", "outside the age limits", "fails an inclusion rule", "meets an exclusion rule",
    "had the outcome already",
)  # fmt: skip
_UNLABELLED = UNDATED_DEATH, TREATED_AFTER_DEATH, NO_FOLLOW_UP, NO_LABEL = (
    "died on an unknown day", "care long after the date of death", "no follow-up", "no label",
)  # fmt: skip
PATIENT_LOSSES = (*_ABSENT, *_OUTSIDE, *_UNLABELLED)
REASON = pl.Enum([*ROW_LOSSES, *EVENT_LOSSES, *PATIENT_LOSSES])
LOST = pl.Schema({"file": pl.UInt32(), "row": pl.UInt32(), "reason": REASON})
FIRST_ROWS = 3


def first_reason(*tests: tuple[pl.Expr, str]) -> pl.Expr:
    """The reason of the first test that holds, or null."""
    return pl.coalesce(*(pl.when(test).then(pl.lit(reason, REASON)) for test, reason in tests), pl.lit(None, REASON))


@dataclass
class Flow:
    """The list of lost rows holds a file, a row number and a reason, and nothing about the patient."""

    scratch: Scratch = field(default_factory=Scratch)
    files: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    patients_lost: dict[str, int] = field(default_factory=dict)  # by line of the flow table, in order
    _lost: list[pl.LazyFrame] = field(default_factory=list)

    def open(self, records: Records) -> None:
        """Takes over the rows that reading left out."""
        self.files, self.counts["rows"] = records.files, records.rows
        self._lost.append(records.lost.cast(LOST))
        self._count_last()
        for fault in (NO_ID, BAD_DATE):
            if self.counts[fault]:
                log.warning("Rows left out for %s: %s%s.", fault, f"{self.counts[fault]:,}", self.first_rows(fault))

    def list_lost(self, rows: pl.LazyFrame, large: bool) -> None:
        """For rows that the caller has counted. An event lost with its patient is listed under the patient's reason."""
        self._lost.append(self.scratch.hold(rows.select(*LOST).cast(LOST), large))

    def lose(self, rows: pl.LazyFrame, large: bool) -> None:
        self.list_lost(rows, large)
        self._count_last()

    def _count_last(self) -> None:
        self.counts.update(dict(self._lost[-1].group_by("reason").len().collect(engine="streaming").iter_rows()))

    def lost_rows(self) -> pl.LazyFrame:
        return self._named(pl.concat([pl.LazyFrame(schema=LOST), *self._lost]))

    def _named(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(pl.col("file").replace_strict(dict(enumerate(self.files)), return_dtype=pl.String))

    def write_lost_rows(self, path: Path) -> None:
        parts = (self._named(part).collect() for part in [pl.LazyFrame(schema=LOST), *self._lost])
        write_frames(parts, path)

    def first_rows(self, reason: str) -> str:
        """Where to look, as the end of a sentence."""
        rows = self.lost_rows().filter(reason=reason).head(FIRST_ROWS).collect()
        first = rows.filter(pl.col("file") == pl.col("file").first())["row"].sort()
        return f", as in row {', '.join(map(str, first))} of {rows['file'][0]}" if len(rows) else ""

    def steps(self) -> list[dict[str, Any]]:
        """The flow table. Within each unit, the first count less the losses gives the last."""
        counts = self.counts

        def counted(reasons: tuple[str, ...]) -> dict[str, int]:
            return {reason: counts[reason] for reason in reasons if counts[reason]}

        def section(unit: str, first: str, losses: dict[str, int], last: str) -> list[dict[str, Any]]:
            lost = [(reason, count, True) for reason, count in losses.items()]
            kept = counts[unit] - sum(count for _, count, _ in lost)
            lines = [(first, counts[unit], False), *lost, (last, kept, False)]
            return [{"unit": unit, "step": step, "count": count, "lost": is_loss} for step, count, is_loss in lines]

        people = "Patients" if counts["patients"] == counts["distinct patients"] else "Patient index dates"
        return [
            *section("rows", "Rows read", counted(ROW_LOSSES), "Rows used"),
            *section("events", "Coded entries in them", counted(EVENT_LOSSES), "Events kept"),
            *section("patients", f"{people} found", self.patients_lost, f"{people} kept"),
        ]
