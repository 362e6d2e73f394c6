"""A cohort as examples: one token for each distinct code, or for each event as in the paper."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.schema import TRAIN
from ehr_rationale.settings.base import Frozen
from ehr_rationale.settings.training import Training
from ehr_rationale.study.cohort import Cohort, Part
from ehr_rationale.tokens.examples import COUNT, MARK, RECENCY, UNKNOWN, Examples, TokenSpace, TokenStore, token_rows
from ehr_rationale.tokens.marks import Marks
from ehr_rationale.tokens.vocabulary import START, WILDCARD, Vocabulary, with_ancestors
from ehr_rationale.vocab.systems import DIAGNOSES, KEY

VOCABULARY_EXAMPLES = 200_000
THIN_QUANTILE, THIN_CODES = 0.05, 3
MIDDLE_AGE, AGE_SCALE = 50, 20


class Inputs(Frozen):
    """What the training cohort had. Anything more in a later file is ignored, since nothing was learned about it."""

    timing: Literal["none", "span", "index"]
    has_age: bool
    sexes: tuple[str, ...]
    newest_events: int | None  # set when tokens are events
    thin_below: int  # a history with fewer known codes than this is flagged


@dataclass(frozen=True)
class Encoded:
    part: Part
    units: pl.DataFrame  # a row for each token: example, code_id, token, unseen, first, last, count
    examples: Examples


def _common_nodes(train: Cohort, min_patients: int) -> pl.DataFrame:
    """Codes and ancestors seen in enough patients to learn from, and to name in a shared model."""
    paths = train.codes.join(with_ancestors(train.codes), on=KEY).select("code_id", "code_system", code="node")
    nodes = paths.select(KEY).unique().with_row_index("node")
    paths = paths.join(nodes, on=KEY).select("code_id", "node")
    counts = []
    for part in train.sample(VOCABULARY_EXAMPLES).parts():
        patients = part.examples.select("example", patient=pl.col("patient_id").rle_id())
        seen = part.events.select("example", "code_id").unique().join(patients, on="example").join(paths, on="code_id")
        counts.append(seen.select("patient", "node").unique().group_by("node").len())
    return nodes.join(pl.concat(counts).group_by("node").sum().filter(pl.col("len") >= min_patients), on="node")


def _few_codes(train: Cohort) -> int:
    """Three codes are thin in a claims history, but not in a survey where most people have fewer."""
    counts = next(train.parts()).events.group_by("example").agg(pl.col("code_id").n_unique())["code_id"]
    return int(np.clip(counts.quantile(THIN_QUANTILE) or 0, 1, THIN_CODES))


@dataclass(frozen=True)
class CodeTokenizer:
    vocabulary: Vocabulary
    inputs: Inputs

    @classmethod
    def fit(cls, cohort: Cohort, settings: Training) -> "CodeTokenizer":
        train = cohort.where(split=TRAIN)
        sexes = train.examples.drop_nulls("sex").group_by("sex").len().sort("len", "sex", descending=True)
        if cohort.is_dated and not cohort.has_index_dates:
            log.warning("There is no index date, so every event counts and the model cannot tell recent from old.")
        inputs = Inputs(
            timing="none" if not cohort.is_dated else "index" if cohort.has_index_dates else "span",
            has_age=train.examples["age"].is_not_null().any(),
            sexes=tuple(sexes.filter(pl.col("len") >= settings.min_patients)["sex"].head(2)),
            newest_events=settings.window if settings.token_per == "event" else None,
            thin_below=_few_codes(train),
        )
        return cls(Vocabulary.of(_common_nodes(train, settings.min_patients)), inputs)

    @property
    def space(self) -> TokenSpace:
        return TokenSpace(classes=2, start=START, wildcard=WILDCARD, lineage=self.vocabulary.lineage())

    @property
    def icd_system(self) -> str | None:
        """The one ICD system that the model knows, if it knows only one."""
        known = set(self.vocabulary.table["code_system"]) & set(DIAGNOSES)
        return known.pop() if len(known) == 1 else None

    def check(self, cohort: Cohort) -> None:
        """Whether a new cohort has what the model was trained with."""
        has_events, people = len(cohort.codes) > 0, cohort.examples
        if self.inputs.timing != "none" and has_events and not cohort.is_dated:
            raise InputError("The model was trained on dated codes, and these have no dates. Give --date-column.")
        if self.inputs.timing == "index" and has_events and not cohort.has_index_dates:
            raise InputError("The model needs the day of the prediction. Give --index-date, or an index_date column.")
        if self.inputs.has_age and people["age"].is_null().all():
            log.warning("The model uses age, and the cohort has none, so risks are less accurate. See --patients.")
        if self.inputs.sexes and not people["sex"].is_in(self.inputs.sexes).any():
            log.warning("The model uses sex (%s), and no patient here has either.", " or ".join(self.inputs.sexes))

    def encode(self, cohort: Cohort, marks: Marks | None = None) -> Iterator[Encoded]:
        known = cohort.codes.join(self.vocabulary.look_up(cohort.codes), on=KEY, maintain_order="left")
        unread = 0
        for part in cohort.parts():
            units = self._units(part.events if marks is None else marks.applied(part.events))
            units = units.hstack(known.select("token", "unseen")[units["code_id"]])
            unread += len(part.events) - int(units["count"].sum())
            yield Encoded(part, units, self._examples(part.examples, units))
        if unread:
            newest = self.inputs.newest_events
            log.warning("%s older events are not read: this preset takes a patient's newest %s.", f"{unread:,}", newest)

    def examples(self, cohort: Cohort, path: Path, marks: Marks | None = None) -> Examples:
        """All of the cohort, with its tokens in an Arrow file."""
        lengths = []

        def chunks() -> Iterator[Array]:
            for encoded in self.encode(cohort, marks):
                lengths.append(encoded.examples.lengths)
                yield encoded.examples.tokens()

        store = TokenStore.on_disk(chunks(), path)
        return self._with_people(store, np.concatenate(lengths), cohort.examples)

    def _units(self, events: pl.DataFrame) -> pl.DataFrame:
        mark = pl.col("mark") if "mark" in events.columns else pl.lit(UNKNOWN, pl.Int8)
        events = events.with_columns(mark=mark)
        if (newest := self.inputs.newest_events) is None:
            summary = {"first": pl.col("date").min(), "last": pl.col("date").max(), "count": pl.len()}
            units = events.group_by("example", "code_id").agg(pl.col("mark").max(), **summary)
            return units.sort("example", "last", "code_id")
        units = events.filter(pl.int_range(pl.len(), 0, -1).over("example") <= newest)
        return units.with_columns(first="date", last="date", count=pl.lit(1, pl.UInt32)).drop("date")

    def _examples(self, people: pl.DataFrame, units: pl.DataFrame) -> Examples:
        owners = people["example"].search_sorted(units["example"]).to_numpy()
        lengths = np.bincount(owners, minlength=len(people))
        places = np.arange(len(units)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        tokens = token_rows(units["token"].to_numpy(), places, places)
        tokens[:, MARK] = units["mark"].to_numpy()
        if self.inputs.timing != "none":
            index = people["index_date"].gather(owners) if self.inputs.timing == "index" else pl.lit(None, pl.Date)
            days = {"recency": index - pl.col("last"), "span": pl.col("last") - pl.col("first")}
            times = units.select(*(gap.dt.total_days().fill_null(UNKNOWN).alias(n) for n, gap in days.items()), "count")
            tokens[:, RECENCY : COUNT + 1] = times.to_numpy()
        return self._with_people(tokens, lengths, people)

    def _with_people(self, tokens: Array | TokenStore, lengths: Array, people: pl.DataFrame) -> Examples:
        context = self.context(people)
        return Examples.of(tokens, lengths, people["label"].fill_null(UNKNOWN).to_numpy(), context=context)

    def context(self, people: pl.DataFrame) -> Array:
        """[examples, CONTEXT]: age, whether it is unknown, and the two commonest sexes."""
        age = (people["age"].to_numpy() - MIDDLE_AGE) / AGE_SCALE
        ages = [np.nan_to_num(age), np.isnan(age)] if self.inputs.has_age else [np.zeros(len(people))] * 2
        sexes = [people["sex"].eq_missing(sex).to_numpy() for sex in (*self.inputs.sexes, "", "")[:2]]
        return np.stack([*ages, *sexes], axis=1).astype(np.float32)
