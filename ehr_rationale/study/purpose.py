"""What a cohort is read for, which settles where its index dates and labels come from."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal, Self

import polars as pl

from ehr_rationale.reading.records import Records
from ehr_rationale.settings.design import Design
from ehr_rationale.study.follow_up import FOLLOW_UP

LabelSource = Literal["claims", "follow_up", "label"]


@dataclass(frozen=True)
class Purpose:
    design: Design
    index_date: dt.date | None  # one for everyone
    finds_index: bool  # from the design's index codes
    labels_from: LabelSource
    needs_labels: bool
    is_scoring: bool

    @classmethod
    def training(cls, design: Design, records: Records, needs_labels: bool) -> Self:
        if design.horizon is None and (horizon := _prepared_horizon(records)):
            design = Design.model_validate(design.model_dump(exclude_unset=True) | {"horizon": horizon})
        labels_from: LabelSource = "claims" if design.outcome else "follow_up" if design.horizon else "label"
        return cls(design, design.index_time, bool(design.index_codes), labels_from, needs_labels, is_scoring=False)

    @classmethod
    def scoring(cls, design: Design, records: Records, index_date: dt.date | None, needs_labels: bool) -> Self:
        """What the new files say comes before the design. Today's patients have no future, and need no label."""
        labels_from: LabelSource = "label"
        if needs_labels and design.horizon and all(map(records.gives, FOLLOW_UP)):
            labels_from = "follow_up"
        elif needs_labels and design.outcome and not records.gives("label"):
            labels_from = "claims"
        has_index = bool(index_date) or records.gives("index_date")
        if labels_from == "claims" and not has_index:
            index_date = design.index_time
        finds_index = bool(design.index_codes) and not has_index
        return cls(design, index_date, finds_index, labels_from, needs_labels, is_scoring=True)

    @property
    def sets_index(self) -> bool:
        return self.finds_index or self.index_date is not None

    @property
    def makes_labels(self) -> bool:
        return self.labels_from == "claims"

    @property
    def keeps_outsiders(self) -> bool:
        """Whether those whom the rules about the past would leave out are kept, and marked."""
        return self.is_scoring and not self.makes_labels


def _prepared_horizon(records: Records) -> float | None:
    """`prepare` writes the horizon beside the follow-up, so that its table is learned from as the claims would be."""
    if not all(map(records.gives, (*FOLLOW_UP, "horizon_days"))):
        return None
    horizons = records.people.select(pl.col("horizon_days").drop_nulls().unique()).to_series()
    return float(horizons[0]) if len(horizons) == 1 else None
