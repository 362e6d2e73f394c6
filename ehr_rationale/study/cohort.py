"""A clean cohort: its examples and codes in memory, and its events in shards of whole patients."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.files import replacing
from ehr_rationale.schema import COHORT
from ehr_rationale.vocab.terminology import Terminology

EVENTS = pl.Schema({"example": pl.UInt32, "date": pl.Date, "code_id": pl.UInt32})


@dataclass(frozen=True)
class Part:
    examples: pl.DataFrame
    events: pl.DataFrame  # sorted by example, date and code


@dataclass(frozen=True)
class Cohort:
    examples: pl.DataFrame  # by patient and index date: example, shard, patient_id, index_date, label, split, ...
    codes: pl.DataFrame  # code_id (the row's number), code_system, code
    shards: list[pl.LazyFrame]  # EVENTS
    flow: list[dict[str, Any]]
    is_dated: bool
    terminology: Terminology = field(default_factory=Terminology)

    @property
    def has_index_dates(self) -> bool:
        return self.examples["index_date"].is_not_null().any()

    @property
    def groups(self) -> list[str]:
        """The further columns that describe people, such as race or site."""
        return [name for name in self.examples.columns if name not in (*COHORT, "example", "shard", "prediction_time")]

    def where(self, *conditions: pl.Expr, **equal: Any) -> "Cohort":
        return replace(self, examples=self.examples.filter(*conditions, **equal))

    def sample(self, most: int) -> "Cohort":
        if len(self.examples) <= most:
            return self
        return replace(self, examples=self.examples.sample(most, seed=0).sort("example"))

    def parts(self) -> Iterator[Part]:
        """One shard in memory at a time."""
        for examples in self.examples.partition_by("shard", maintain_order=True):
            wanted = examples["example"]
            events = self.shards[examples["shard"][0]].filter(pl.col("example").is_between(wanted[0], wanted[-1]))
            if len(wanted) <= wanted[-1] - wanted[0]:
                events = events.filter(pl.col("example").is_in(wanted.implode()))
            yield Part(examples, events.collect())

    def tables(self) -> Iterator[pl.DataFrame]:
        """The cohort in its public form, shard by shard. Columns that nobody has are left out."""
        absent = [name for name in self.examples.columns if self.examples[name].is_null().all()]
        absent += [] if self.is_dated else ["date"]
        for part in self.parts():
            eventless = part.examples.select("example").join(
                part.events.select("example").unique(), on="example", how="anti"
            )
            events = part.events
            if len(eventless):
                events = pl.concat([events, eventless], how="diagonal").sort("example", maintain_order=True)
            people = part.examples[part.examples["example"].search_sorted(events["example"])]
            table = people.hstack(
                [events["date"], *self.codes.select(pl.col("code", "code_system").gather(events["code_id"]))]
            )
            yield table.select(*COHORT, *self.groups, pl.col("^prediction_time$")).drop(absent, strict=False)

    def save(self, folder: Path) -> None:
        frames = {"examples": self.examples.lazy(), "codes": self.codes.lazy()}
        for name, frame in (frames | {f"events-{n:04}": shard for n, shard in enumerate(self.shards)}).items():
            with replacing(folder / f"{name}.parquet") as draft:
                frame.sink_parquet(draft, row_group_size=100_000)

    @classmethod
    def load(cls, folder: Path, flow: list[dict[str, Any]], is_dated: bool) -> "Cohort":
        examples, codes = (pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in ("examples", "codes"))
        count = examples["shard"][-1] + 1
        shards = [pl.scan_parquet(folder / f"events-{n:04}.parquet", glob=False) for n in range(count)]
        return cls(examples, codes, shards, flow, is_dated)
