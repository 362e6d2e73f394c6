"""What a cohort is read for, which settles where its index dates and labels come from."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal, Self

from ehr_rationale.reading.extract import Extract
from ehr_rationale.settings.design import Design

FOLLOW_UP = ("followup_days", "event")


@dataclass(frozen=True)
class Purpose:
    design: Design
    index_date: dt.date | None  # one for everyone
    finds_index: bool  # from the design's index codes
    labels_from: Literal["claims", "follow_up", "label"]
    needs_labels: bool
    is_scoring: bool

    @classmethod
    def training(cls, design: Design, needs_labels: bool) -> Self:
        labels_from: Literal["claims", "follow_up", "label"] = "follow_up" if design.time_to_event else "label"
        if design.outcome:
            labels_from = "claims"
        return cls(design, design.index_date, bool(design.index_codes), labels_from, needs_labels, is_scoring=False)

    @classmethod
    def scoring(cls, design: Design, extract: Extract, index_date: dt.date | None, needs_labels: bool) -> Self:
        """What the new files say comes before the design. Today's patients have no future, and need no label."""
        labels_from: Literal["claims", "follow_up", "label"] = "label"
        if needs_labels and design.time_to_event and all(map(extract.gives, FOLLOW_UP)):
            labels_from = "follow_up"
        elif needs_labels and design.outcome and not extract.gives("label"):
            labels_from = "claims"
        has_index = bool(index_date) or extract.gives("index_date")
        if labels_from == "claims" and not has_index:
            index_date = design.index_date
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
