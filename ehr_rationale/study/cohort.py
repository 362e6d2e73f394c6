"""A clean cohort: its examples and codes in memory, and its events in shards of whole patients."""

import datetime as dt
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.files import replacing, write_json
from ehr_rationale.observer import log
from ehr_rationale.schema import COHORT
from ehr_rationale.settings.design import Design
from ehr_rationale.study.follow_up import FOLLOW_UP, FollowUp
from ehr_rationale.study.windows import index_of
from ehr_rationale.vocab.systems import COVARIATE, KEY
from ehr_rationale.vocab.terminology import Terminology

CODE = [*KEY, "unit"]
EVENTS = pl.Schema({"example": pl.UInt32, "date": pl.Date, "code_id": pl.UInt32})
READINGS = pl.Schema({"time": pl.Time, "value": pl.Float64})
# These serve definitions and `prepare`. No model sees them.
CLAIM_DETAILS = ("setting", "position", "start_date", "start_time", "comparator")
# A user's own columns carry a prefix, so that none can collide with ours.
GROUP_PREFIX, COVARIATE_PREFIX = "group:", "covariate:"
# Each with its public name. They are written only where no index date has used them.
LIFE_DATES = {"birth": "birth_date", "birth_year": "birth_year", "death": "death_date"}
_OPTIONAL_PEOPLE = (*FOLLOW_UP, "horizon_days", "site", "incumbent")


def shown_name(column: str) -> str:
    """A group or covariate as the user named it."""
    return column.removeprefix(GROUP_PREFIX if column.startswith(GROUP_PREFIX) else COVARIATE_PREFIX)


@dataclass(frozen=True)
class Part:
    examples: pl.DataFrame
    events: pl.DataFrame  # sorted by example, moment known and code; covariates are undated and come first


@dataclass(frozen=True)
class Cohort:
    examples: pl.DataFrame  # by patient and index date: example, shard, patient_id, index_date, label, split, ...
    codes: pl.DataFrame  # code_id (the row's number), code_system, code, unit
    shards: list[pl.LazyFrame]  # EVENTS, and any of READINGS and CLAIM_DETAILS that the data has them
    flow: list[dict[str, Any]]
    is_dated: bool
    terminology: Terminology = field(default_factory=Terminology)
    plan: Any = None  # the reading plan, ready for JSON
    design: Design = field(default_factory=Design)  # with the horizon of a prepared table, if the user gave none
    assumptions: tuple[str, ...] = ()  # what the labels rest on, and the data cannot show
    data_end: dt.date | None = None  # the last day of the records, strays aside
    known: tuple[str, ...] = ()  # of "enrolment", "deaths" and "stays", those that the study's rules could use
    unheld: tuple[str, ...] = ()  # what the files offer a later study, and `tables` cannot hold

    @cached_property
    def has_values(self) -> bool:
        return "value" in self.shards[0].collect_schema()

    @property
    def has_index_dates(self) -> bool:
        return self.examples["index_date"].is_not_null().any()

    @property
    def groups(self) -> list[str]:
        """The further columns that describe people, such as race or region."""
        return [name for name in self.examples.columns if name.startswith(GROUP_PREFIX)]

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.examples.columns if name.startswith(COVARIATE_PREFIX)]

    def state_assumptions(self) -> None:
        for assumption in self.assumptions:
            log.warning("%s", assumption)

    def where(self, *conditions: pl.Expr, **equal: Any) -> "Cohort":
        return replace(self, examples=self.examples.filter(*conditions, **equal))

    def sample(self, most: int) -> "Cohort":
        if len(self.examples) <= most:
            return self
        return replace(self, examples=self.examples.sample(most, seed=0).sort("example"))

    def parts(self) -> Iterator[Part]:
        """One shard in memory at a time."""
        for examples in self.examples.partition_by("shard", maintain_order=True):
            yield Part(examples, self._events_of(examples).drop(CLAIM_DETAILS, strict=False).collect())

    def _events_of(self, examples: pl.DataFrame) -> pl.LazyFrame:
        wanted = examples["example"]
        shard: int = examples["shard"][0]
        events = self.shards[shard].filter(pl.col("example").is_between(wanted[0], wanted[-1]))
        if len(wanted) <= wanted[-1] - wanted[0]:
            events = events.filter(pl.col("example").is_in(wanted.implode()))
        return events

    def tables(self) -> Iterator[pl.DataFrame]:
        """The cohort in its public form, shard by shard. Columns that nobody has are left out."""
        everyone = self._with_known_labels()
        columns = self._public_columns(everyone)
        covariates = self.codes.filter(code_system=COVARIATE)["code_id"].to_list() if self.covariates else []
        codes = self.codes.select("code", "code_system", pl.col("unit").replace("", None))
        codes = codes.select(name for name in codes.columns if name in columns)
        for examples in everyone.partition_by("shard", maintain_order=True):
            events = self._events_of(examples).filter(~pl.col("code_id").is_in(covariates)).collect()
            eventless = examples.select("example").join(events.select("example").unique(), on="example", how="anti")
            if len(eventless):
                events = pl.concat([events, eventless], how="diagonal").sort("example", maintain_order=True)
            people = examples[examples["example"].search_sorted(events["example"])]
            spelled = codes.select(pl.all().gather(events["code_id"]))
            yield people.hstack([*events.drop("example"), *spelled]).select(**columns)

    def _with_known_labels(self) -> pl.DataFrame:
        horizon = self.design.horizon
        if horizon is None or "followup_days" not in self.examples.columns:
            return self.examples
        is_lost = pl.Series(FollowUp.of(self.examples).is_lost(horizon))
        return self.examples.with_columns(
            label=pl.when(~is_lost).then("label"), horizon_days=pl.lit(horizon, pl.Float64)
        )

    def _public_columns(self, examples: pl.DataFrame) -> dict[str, str]:
        """Each column that is written, and its name here."""
        present = {name for name in examples.columns if examples[name].count()}
        present |= {"code", "code_system", *self._filled_details()}
        present |= {"date"} if self.is_dated else set()
        present |= {"unit"} if (self.codes["unit"] != "").any() else set()
        order = [*COHORT, "time", "value", "unit", *CLAIM_DETAILS, *_OPTIONAL_PEOPLE]
        columns = {name: name for name in order if name in present}
        columns |= {public: name for name, public in LIFE_DATES.items() if name in present and "birth" in examples}
        for column in (*self.groups, *self.covariates, "prediction_time"):
            if column not in present:
                continue
            name = shown_name(column)
            if name not in columns:
                columns[name] = column
            elif not self._repeats(column, columns[name]):
                columns[column.replace(":", "_", 1)] = column
        return columns

    def _repeats(self, column: str, other: str) -> bool:
        if other not in self.examples.columns:
            return False
        return self.examples[column].cast(self.examples[other].dtype, strict=False).equals(self.examples[other])

    def _filled_details(self) -> list[str]:
        optional = [name for name in self.shards[0].collect_schema() if name not in EVENTS]
        if not optional:
            return []
        covariates = self.codes.filter(code_system=COVARIATE)["code_id"].to_list()
        recorded = [shard.filter(~pl.col("code_id").is_in(covariates)) for shard in self.shards]
        counts = pl.concat(events.select(pl.col(optional).count()).collect() for events in recorded)
        return [name for name in optional if counts[name].sum()]

    def save(self, folder: Path) -> None:
        frames = {"examples": self.examples.lazy(), "codes": self.codes.lazy(), "terms": self.terminology.table.lazy()}
        for number, shard in enumerate(self.shards):
            frames[f"events-{number:04}"] = shard.drop(CLAIM_DETAILS, strict=False)
        metadata = {"format": "3", "data_end": str(self.data_end or ""), "known": " ".join(self.known)}
        for name, frame in frames.items():
            with replacing(folder / f"{name}.parquet") as draft:
                frame.sink_parquet(draft, row_group_size=100_000, metadata=metadata)
        write_json(folder / "plan.json", self.plan)

    @classmethod
    def load(cls, folder: Path, flow: list[dict[str, Any]], is_dated: bool) -> "Cohort":
        examples, codes = (pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in ("examples", "codes"))
        count = examples["shard"][-1] + 1
        shards = [pl.scan_parquet(folder / f"events-{n:04}.parquet", glob=False) for n in range(count)]
        terminology, plan = Terminology(), None
        if (folder / "terms.parquet").exists():
            terminology = Terminology(pl.read_parquet(folder / "terms.parquet", glob=False))
            plan = json.loads((folder / "plan.json").read_text(encoding="utf-8"))
        with (folder / "examples.parquet").open("rb") as file:
            metadata = pl.read_parquet_metadata(file)
        end = dt.date.fromisoformat(metadata["data_end"]) if metadata.get("data_end") else None
        cohort = cls(examples, codes, shards, flow, is_dated, terminology, plan, data_end=end)
        return replace(cohort, known=tuple(metadata["known"].split())) if "format" in metadata else _upgraded(cohort)


def _upgraded(cohort: Cohort) -> Cohort:
    """A cohort of format 1 or 2, which nothing else knows of."""
    examples, codes, shards = cohort.examples, cohort.codes, cohort.shards
    if "unit" not in codes.columns:  # format 1, which kept groups under their bare names
        ours = {"example", "shard", "patient_id", "index_date", "label", "split", "age", "sex", "prediction_time"}
        examples = examples.rename({name: GROUP_PREFIX + name for name in examples.columns if name not in ours})
        codes = codes.with_columns(unit=pl.lit(""))
    if "prediction_time" in examples.columns:  # the index date was the next day
        examples = examples.with_columns(index_of(examples.schema))
    if "time" in shards[0].collect_schema():  # a day's events were in the order of their codes
        order = "example", "date", "time"
        shards = [shard.sort(order, nulls_last=[False, False, True], maintain_order=True) for shard in shards]
    return replace(cohort, examples=examples, codes=codes, shards=shards)
