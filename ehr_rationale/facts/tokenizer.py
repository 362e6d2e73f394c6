"""A cohort as examples: one token for each distinct fact, or for each event as in the paper."""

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
from ehr_rationale.facts.marks import Marks
from ehr_rationale.facts.spec import Demographics, FactSpec
from ehr_rationale.facts.vocabulary import ANY_CODE, FACT, START, WILDCARD, Hierarchy, Vocabulary
from ehr_rationale.observer import counted, log
from ehr_rationale.pretraining.vectors import CodeVectors
from ehr_rationale.schema import TRAIN
from ehr_rationale.settings.training import Training
from ehr_rationale.study.cohort import Cohort, Part
from ehr_rationale.study.windows import days_before
from ehr_rationale.tokens.examples import COUNT, RECENCY, SPAN, UNKNOWN, Examples, TokenSpace, ranges, token_columns
from ehr_rationale.tokens.store import TokenStore
from ehr_rationale.vocab.systems import DIAGNOSES, KEY, SUMMED

THIN_QUANTILE, THIN_CODES = 0.05, 3


@dataclass(frozen=True)
class Encoded:
    people: pl.DataFrame  # a shard of the cohort's examples
    events: pl.DataFrame  # those that were read, with their `fact`
    units: pl.DataFrame  # a row for each token: example, fact, code_id (the latest recorded), token and unseen
    examples: Examples


def _few_codes(train: Cohort) -> int:
    """Three codes are thin in a claims history, but not in a survey where most people have fewer."""
    counts = next(train.parts()).events.group_by("example").agg(pl.col("code_id").n_unique())["code_id"]
    return int(np.clip(counts.quantile(THIN_QUANTILE) or 0, 1, THIN_CODES))


def _spec(train: Cohort, settings: Training) -> FactSpec:
    if train.is_dated and not train.has_index_dates:
        log.warning("There is no index date, so every event counts and the model cannot tell recent from old.")
    chosen, systems = settings.facts, set(train.codes["code_system"]) & set(DIAGNOSES)
    return FactSpec(
        timing="none" if not train.is_dated else "index" if train.has_index_dates else "span",
        demographics=Demographics() if chosen.codes_only else Demographics.fit(train.examples, chosen.min_patients),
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
        nodes = common_facts(train, Hierarchy(cohort.terminology, spec.shares_eras), settings.facts.min_patients)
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
        hierarchy = Hierarchy(cohort.terminology, self.spec.shares_eras)
        return cohort.codes.hstack(self.vocabulary.look_up(cohort.codes.select(FACT), hierarchy))

    def encode(self, cohort: Cohort, marks: Marks | None = None) -> Iterator[Encoded]:
        codes, absurd, unread = self.look_up(cohort), Counter[str](), 0
        for part in cohort.parts():
            events = self._plausible(part, codes, marks)
            if len(events) < len(part.events):
                absurd += _counts_by_code(part.events, codes) - _counts_by_code(events, codes)
            if (newest := self.spec.newest_events) is not None:
                is_recent = events.select(pl.int_range(pl.len(), 0, -1).over("example") <= newest).to_series()
                events, unread = events.filter(is_recent), unread + int((~is_recent).sum())
            units = self._units(events, codes)
            yield Encoded(part.examples, events, units, self._examples(part.examples, units))
        if absurd:
            count, commonest = counted(absurd.total(), "reading"), ", ".join(code for code, _ in absurd.most_common(3))
            log.warning("Leaving out %s far beyond any value seen in training, chiefly of %s.", count, commonest)
        if unread:
            log.warning("%s older events are not read: this preset takes a patient's newest %s.", f"{unread:,}", newest)

    def examples(self, cohort: Cohort, folder: Path | None = None, marks: Marks | None = None) -> Examples:
        """All of the cohort. Given a folder, the tokens stay on disk."""
        lengths = []

        def chunks() -> Iterator[dict[str, Array]]:
            for encoded in self.encode(cohort, marks):
                lengths.append(encoded.examples.lengths)
                yield dict(encoded.examples.store.columns)

        store = TokenStore.of(chunks(), folder)
        return self._with_people(store, np.concatenate(lengths), cohort.examples)

    def _plausible(self, part: Part, codes: pl.DataFrame, marks: Marks | None) -> pl.DataFrame:
        events = (
            part.events.with_columns(mark=pl.lit(UNKNOWN, pl.Int8)) if marks is None else marks.applied(part.events)
        )
        events = events.with_columns(fact=codes["fact"].gather(events["code_id"]))
        if not self.space.has_readings:
            return events
        if "value" not in events.columns:
            events = events.with_columns(value=pl.lit(None, pl.Float64))
        tokens = codes["token"].gather(events["code_id"])
        is_plausible = readings.plausible(events["value"], tokens, self.vocabulary.scales)
        is_exempt = (codes["unseen"] | (codes["code_system"] == SUMMED)).gather(events["code_id"])
        return events.filter(is_plausible | is_exempt)

    def _units(self, events: pl.DataFrame, codes: pl.DataFrame) -> pl.DataFrame:
        is_by_event = self.spec.newest_events is not None
        summaries = {"earliest": pl.col("date").min(), "latest": pl.col("date").max(), COUNT: pl.len()}
        if self.space.has_readings:
            events, summaries = readings.totalled(events, codes), summaries | readings.SUMMARIES
        if not is_by_event and codes["fact"].is_duplicated().any():
            # Two codes that are read as one count once on a day that has both.
            is_latest = pl.col("code_id") == pl.col("code_id").max().over("example", "date", "fact")
            events = events.with_columns(pl.col("mark").max().over("example", "fact")).filter(is_latest)
        groups = events.with_row_index().group_by("example", "fact", *["index"] * is_by_event)
        units = groups.agg(pl.col("code_id").last(), pl.col("mark").max(), **summaries)
        units = units.sort("index") if is_by_event else units.sort("example", "latest", "code_id")
        return units.hstack(codes.select("token", "unseen")[units["code_id"]])

    def _timing(self, people: pl.DataFrame, units: pl.DataFrame) -> dict[str, Array]:
        unknown = np.full(len(units), UNKNOWN)
        if self.spec.timing == "none" or not self.spec.reads_dates:
            return {RECENCY: unknown, SPAN: unknown, COUNT: np.ones(len(units))}

        def days(later: pl.Series, earlier: pl.Series) -> Array:
            return (later - earlier).dt.total_days().fill_null(UNKNOWN).to_numpy()

        before = days_before(units.select("example", date="latest"), people).fill_null(UNKNOWN).to_numpy()
        recency = before if self.spec.timing == "index" else unknown
        return {RECENCY: recency, SPAN: days(units["latest"], units["earliest"]), COUNT: units[COUNT].to_numpy()}

    def _examples(self, people: pl.DataFrame, units: pl.DataFrame) -> Examples:
        owners = people["example"].search_sorted(units["example"]).to_numpy()
        lengths = np.bincount(owners, minlength=len(people))
        places = ranges(np.zeros_like(lengths), lengths)
        features = self._timing(people, units)
        if self.space.has_readings:
            features |= readings.reading_features(units, self.vocabulary.scales)
        tokens = token_columns(units["token"].to_numpy(), places, places, units["mark"].to_numpy(), **features)
        return self._with_people(TokenStore(tokens), lengths, people)

    def _with_people(self, tokens: TokenStore, lengths: Array, people: pl.DataFrame) -> Examples:
        sites = (
            people["site"].fill_null("").rank("dense") - 1
            if "site" in people.columns
            else pl.zeros(len(people), eager=True)
        )
        return Examples.of(
            tokens,
            lengths,
            people["label"].fill_null(UNKNOWN).to_numpy(),
            context=self.spec.demographics.context(people),
            patients=(people["patient_id"].rank("dense") - 1).to_numpy(),
            sites=sites.to_numpy(),
        )
