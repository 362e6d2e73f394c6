"""A cohort as examples: one token for each distinct fact, or for each event as in the paper."""

import datetime as dt
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.facts import readings
from ehr_rationale.facts.census import common_facts
from ehr_rationale.facts.courses import DAY
from ehr_rationale.facts.marks import Marks
from ehr_rationale.facts.runs import by_event, by_fact
from ehr_rationale.facts.spec import Demographics, FactSpec
from ehr_rationale.facts.vocabulary import ANY_CODE, FACT, START, WILDCARD, Hierarchy, Vocabulary
from ehr_rationale.observer import counted, log
from ehr_rationale.pretraining.vectors import CodeVectors
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.schema import TRAIN
from ehr_rationale.settings.training import Training
from ehr_rationale.study.cohort import Cohort, Part
from ehr_rationale.study.splits import people_of
from ehr_rationale.study.windows import days_before, known_at, time_before
from ehr_rationale.tokens.examples import (
    COUNT,
    EVENT_COUNT,
    FIRST_EVENT,
    MOMENT,
    READING,
    RECENCY,
    SPAN,
    UNKNOWN,
    Examples,
    TokenSpace,
    ranges,
    token_columns,
)
from ehr_rationale.tokens.store import TokenStore
from ehr_rationale.vocab.systems import DIAGNOSES, KEY, SUMMED

THIN_QUANTILE, THIN_CODES = 0.05, 3
MOST_SITES, OTHER_SITES = 50, "other sites"


@dataclass(frozen=True)
class Encoded:
    people: pl.DataFrame  # a shard of the cohort's examples
    events: pl.DataFrame  # those that were read, with their `fact`
    units: (
        pl.DataFrame
    )  # for each token: example, fact, code_id (the latest recorded), token, unseen and its last event
    examples: Examples


def sites_of(people: pl.DataFrame) -> pl.Series:
    """Each example's site. Those too small to name, or beyond the largest, count as one."""
    if "site" not in people.columns:
        return pl.repeat(OTHER_SITES, len(people), eager=True)
    sizes = people.drop_nulls("site").group_by("site").agg(size=pl.col("patient_id").n_unique())
    named = sizes.filter(pl.col("size") >= MIN_PEOPLE).top_k(MOST_SITES, by=["size", "site"])["site"]
    return people["site"].replace_strict(named, named, default=OTHER_SITES).fill_null(OTHER_SITES)


def _few_codes(train: Cohort) -> int:
    """Three codes are thin in a claims history, but not in a survey where most people have fewer."""
    counts = next(train.parts()).events.group_by("example").agg(pl.col("code_id").n_unique())["code_id"]
    return int(np.clip(counts.quantile(THIN_QUANTILE) or 0, 1, THIN_CODES))


def _has_times(train: Cohort) -> bool:
    events = next(train.parts()).events
    return "time" in events.columns and bool((events["time"] > dt.time()).any())


def _spec(train: Cohort, settings: Training) -> FactSpec:
    chosen, systems = settings.facts, set(train.codes["code_system"]) & set(DIAGNOSES)
    return FactSpec(
        timing="none" if not train.is_dated else "index" if train.has_index_dates else "span",
        grain="time" if _has_times(train) else "day",
        demographics=Demographics() if chosen.codes_only else Demographics.fit(train.examples, chosen.fewest),
        concepts=settings.scorecard.concepts,
        thin_below=_few_codes(train),
        newest_events=settings.network.window if chosen.token_per == "event" else None,
        reads_dates=not chosen.codes_only,
        shares_eras=chosen.share_eras,
        usual_system=systems.pop() if len(systems) == 1 else None,
    )


def _with_pretrained(nodes: pl.DataFrame, pretrained: CodeVectors) -> pl.DataFrame:
    """A code that is rare among the labelled patients still has its vector."""
    if nodes.join(pretrained.codes, on=KEY, how="semi").is_empty():
        raise InputError("The --pretrained vectors share no code with this cohort. Pretrain on its own extract.")
    further = pretrained.codes.join(nodes, on=KEY, how="anti").select(*KEY, "description", unit=pl.lit(""))
    return pl.concat([nodes, further], how="diagonal")


def _vectors(vocabulary: Vocabulary, pretrained: CodeVectors) -> Array:
    """[tokens, width]: each token's own vector, or its nearest ancestor's, or zeros."""
    numbered = pretrained.codes.select(KEY).with_row_index("vector", 1)
    own = vocabulary.table.join(numbered, on=KEY, how="left", maintain_order="left")["vector"].fill_null(0)
    rows = own.to_numpy()[vocabulary.lineage()]
    nearest = rows[np.arange(len(rows)), (rows > 0).argmax(1)]
    return np.asarray(np.pad(pretrained.vectors, ((1, 0), (0, 0)))[nearest])


def _counts_by_code(events: pl.DataFrame, codes: pl.DataFrame) -> Counter[str]:
    named = codes["code"].gather(events["code_id"]).to_frame()
    return Counter(dict(named.group_by("code", maintain_order=True).len().rows()))


@dataclass(frozen=True)
class CodeTokenizer:
    vocabulary: Vocabulary
    spec: FactSpec
    vectors: Array | None = None  # [tokens, width], from pretraining

    @classmethod
    def fit(cls, cohort: Cohort, settings: Training, pretrained: CodeVectors | None = None) -> "CodeTokenizer":
        train = cohort.where(split=TRAIN)
        spec = _spec(train, settings)
        nodes = common_facts(train, Hierarchy.of(cohort.codes, cohort.terminology, spec), settings.facts.fewest)
        if settings.facts.codes_only:
            nodes = nodes.drop("quantiles")
        if pretrained is not None:
            nodes = _with_pretrained(nodes, pretrained)
        vocabulary = Vocabulary.of(nodes, cohort.terminology)
        vectors = None if pretrained is None else _vectors(vocabulary, pretrained)
        return cls(vocabulary if settings.facts.hierarchy else vocabulary.flattened(), spec, vectors)

    @cached_property
    def space(self) -> TokenSpace:
        is_measured = self.vocabulary.table["quantiles"].is_not_null().to_numpy()
        return TokenSpace(2, START, WILDCARD, ANY_CODE, self.vocabulary.lineage(), is_measured, self.vectors)

    @property
    def icd_system(self) -> str | None:
        return self.spec.usual_system

    def check(self, cohort: Cohort) -> None:
        """Whether a new cohort has what the model was trained with."""
        has_events, people, known = len(cohort.codes) > 0, cohort.examples, self.spec.demographics
        if self.spec.timing != "none" and has_events and not cohort.is_dated:
            raise InputError("The model was trained on dated codes, and these have no dates. Give --date-column.")
        if self.spec.timing == "index" and has_events and not cohort.has_index_dates:
            raise InputError("The model needs the day of the prediction. Give --index-date, or an index_date column.")
        if known.has_age and people["age"].is_null().all():
            log.warning("The model uses age, and the cohort has none, so risks are less accurate. See --patients.")
        if known.sexes and not people["sex"].is_in(known.sexes).any():
            log.warning("The model uses sex (%s), and no patient here has either.", " or ".join(known.sexes))

    def look_up(self, cohort: Cohort) -> pl.DataFrame:
        """The cohort's codes, each with its `fact`, its `token` and whether it is `unseen`."""
        hierarchy = Hierarchy.of(cohort.codes, cohort.terminology, self.spec)
        return cohort.codes.hstack(self.vocabulary.look_up(cohort.codes.select(FACT), hierarchy))

    def encode(self, cohort: Cohort, marks: Marks | None = None) -> Iterator[Encoded]:
        codes, absurd, unread = self.look_up(cohort), Counter[str](), 0
        for part in cohort.parts():
            events = self._plausible(part, codes, marks)
            if len(events) < len(part.events) and "value" in part.events.columns:
                absurd += _counts_by_code(part.events, codes) - _counts_by_code(events, codes)
            if (newest := self.spec.newest_events) is not None:
                is_recent = events.select(pl.int_range(pl.len(), 0, -1).over("example") <= newest).to_series()
                events, unread = events.filter(is_recent), unread + int((~is_recent).sum())
            yield self._encoded(part.examples, events, codes)
        if absurd:
            count, commonest = counted(absurd.total(), "reading"), ", ".join(code for code, _ in absurd.most_common(3))
            log.warning("Leaving out %s far beyond any value seen in training, chiefly of %s.", count, commonest)
        if unread:
            log.warning("%s older events are not read: this preset takes a patient's newest %s.", f"{unread:,}", newest)

    def examples(self, cohort: Cohort, folder: Path | None = None, marks: Marks | None = None) -> Examples:
        """All of the cohort. Given a folder, the tokens stay on disk."""
        lengths = []

        def chunks() -> Iterator[dict[str, Array]]:
            events_before = 0
            for examples in (encoded.examples for encoded in self.encode(cohort, marks)):
                lengths.append(examples.lengths)
                columns = dict(examples.store.columns)
                if examples.event_store is not None:
                    columns |= {FIRST_EVENT: columns[FIRST_EVENT] + events_before, **examples.event_store.columns}
                    events_before += len(examples.event_store)
                yield columns

        store = TokenStore.of(chunks(), folder)
        return self._with_people(store, np.concatenate(lengths), cohort.examples)

    def _plausible(self, part: Part, codes: pl.DataFrame, marks: Marks | None) -> pl.DataFrame:
        events = (
            part.events.with_columns(mark=pl.lit(UNKNOWN, pl.Int8)) if marks is None else marks.applied(part.events)
        )
        if self.spec.grain == "day" and "time" in events.columns:
            events = events.sort("example", "date", "code_id", maintain_order=True)
            if "value" not in events.columns:
                events = events.unique(["example", "date", "code_id"], maintain_order=True)
        events = events.with_columns(fact=codes["fact"].gather(events["code_id"]))
        if not self.space.has_readings:
            return events
        if "value" not in events.columns:
            events = events.with_columns(value=pl.lit(None, pl.Float64))
        tokens = codes["token"].gather(events["code_id"])
        is_plausible = readings.plausible(events["value"], tokens, self.vocabulary.scales)
        is_exempt = (codes["unseen"] | (codes["code_system"] == SUMMED)).gather(events["code_id"])
        return events.filter(is_plausible | is_exempt)

    def _counted(self, events: pl.DataFrame, codes: pl.DataFrame) -> pl.DataFrame:
        """The events that count, each with its place among all of them."""
        events = events.with_row_index()
        if self.space.has_readings:
            events = readings.totalled(events, codes)
        if self.spec.newest_events is not None:
            return events
        when = ["example", "date", *["time"] * (self.spec.grain == "time" and "time" in events.columns)]
        if codes["fact"].is_duplicated().any():
            # Two codes that are read as one count once where both were recorded together.
            is_latest = pl.col("code_id") == pl.col("code_id").max().over(*when, "fact")
            events = events.with_columns(pl.col("mark").max().over("example", "fact")).filter(is_latest)
        return events

    def _moments(self, events: pl.DataFrame, people: pl.DataFrame) -> Array:
        """Seconds from the index time, or from 1970 where the model takes none. NaN for an undated event."""
        is_timed = self.spec.grain == "time"
        if self.spec.timing == "index":
            return (
                (-(time_before if is_timed else days_before)(events, people).cast(pl.Float64) * DAY).round().to_numpy()
            )
        since_1970 = known_at(events) // 1_000_000 if is_timed else pl.col("date").cast(pl.Int64) * DAY
        return events.select(since_1970.cast(pl.Float64)).to_series().to_numpy()

    def _encoded(self, people: pl.DataFrame, read: pl.DataFrame, codes: pl.DataFrame) -> Encoded:
        events, is_by_event = self._counted(read, codes), self.spec.newest_events is not None
        order, runs = by_event(events) if is_by_event else by_fact(events)
        units = events.select("example", "fact", "code_id", "index")[order[runs.ends]]
        units = units.hstack(codes.select("token", "unseen")[units["code_id"]])
        unknown, tokens = np.full(len(units), UNKNOWN), units["token"].to_numpy()
        features, dated = {RECENCY: unknown, SPAN: unknown, COUNT: np.ones(len(units))}, {}
        if self.spec.timing != "none" and self.spec.reads_dates:
            dated[MOMENT] = self._moments(events, people)[order]
            first, last = (runs.reduce(how, dated[MOMENT]) / DAY for how in (np.fmin, np.fmax))
            recency = np.nan_to_num(-last, nan=UNKNOWN) if self.spec.timing == "index" else unknown
            features = {RECENCY: recency, SPAN: np.nan_to_num(last - first, nan=UNKNOWN), COUNT: runs.counts}
        if self.space.has_readings:
            # A value is never read on another measurement's scale.
            own = np.where(units["unseen"].to_numpy(), ANY_CODE, tokens)
            found, scores = readings.reading_features(
                events["value"].to_numpy()[order], runs, own, self.vocabulary.scales
            )
            features |= found
            dated |= {READING: scores.astype(np.float32)} if dated else {}
        # Tokens go by their latest event.
        in_order = units["index"].arg_sort().to_numpy()
        lengths = np.bincount(people["example"].search_sorted(units["example"]).to_numpy(), minlength=len(people))
        places, marks = (
            ranges(np.zeros_like(lengths), lengths),
            runs.reduce(np.maximum, events["mark"].to_numpy()[order]),
        )
        features = {name: values[in_order] for name, values in features.items()}
        columns = token_columns(tokens[in_order], places, places, marks[in_order], **features)
        if dated:
            columns |= {
                FIRST_EVENT: runs.starts[in_order],
                EVENT_COUNT: runs.counts[in_order].astype(np.int32),
                **dated,
            }
        return Encoded(people, read, units[in_order], self._with_people(TokenStore(columns), lengths, people))

    def _with_people(self, tokens: TokenStore, lengths: Array, people: pl.DataFrame) -> Examples:
        return Examples.of(
            tokens,
            lengths,
            people["label"].fill_null(UNKNOWN).to_numpy(),
            context=self.spec.demographics.context(people),
            patients=(people_of(people).rank("dense") - 1).to_numpy(),
            sites=(sites_of(people).rank("dense") - 1).to_numpy(),
        )
