"""What a layout says about its files: which tables they make, what each is for, and its columns' roles."""

from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from ehr_rationale.reading.plan.columns import Columns
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.tables import Table
from ehr_rationale.settings.plan import Use

__all__ = ["Found", "Layout", "Stated", "Use"]


@dataclass(frozen=True)
class Stated:
    table: Table  # the file's own columns, and any that the layout has joined or derived
    use: Use
    columns: Columns
    note: str = ""  # a rule of the layout's that a user should know
    drawn_on: tuple[str, ...] = ()  # columns with no role, from which the layout derived those that have one
    left_out: tuple[str, ...] = ()  # columns that the layout knows, and has no use for
    is_dated_by_admission: bool = False  # it has stays' diagnoses, and nothing gives their last days


@dataclass
class Found:
    tables: list[Stated] = field(default_factory=list)
    taken: list[File] = field(default_factory=list)  # every file that was used, as a table or to look things up
    terms: list[pl.LazyFrame] = field(default_factory=list)  # descriptions and parents, as `vocab.terminology.TERMS`
    unread: dict[File, str] = field(default_factory=dict)  # files of the layout that are passed over, and why


class Layout(Protocol):
    """A module in `layouts`."""

    NAME: str

    def read(self, delivery: Delivery, /) -> Found | None:
        """None where no file is of this layout. Queries stay lazy, so that a plan can be shown without a full read."""
