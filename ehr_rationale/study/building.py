"""From records to a cohort: one streamed pass into shards of whole patients, then the design on each."""

import datetime as dt
from collections.abc import Iterator
from functools import cached_property

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.reading.records import LAST_DAY, Records
from ehr_rationale.study import checks, data_end, flow, windows
from ehr_rationale.study.ages import is_misdated
from ehr_rationale.study.cohort import CODE, LIFE_DATES, READINGS, Cohort
from ehr_rationale.study.covariates import covariate_facts
from ehr_rationale.study.definitions import Matcher
from ehr_rationale.study.eligibility import WORKING, Eligibility
from ehr_rationale.study.histories import MAX_CODES, Histories, refuse_long_histories
from ehr_rationale.study.people import examples_of
from ehr_rationale.study.purpose import Purpose
from ehr_rationale.study.view import View
from ehr_rationale.vocab.systems import COVARIATE

SHARD_ENTRIES = 1_500_000
_FEW_UNLABELLED = 0.01


def build_cohort(records: Records, purpose: Purpose, ledger: flow.Flow) -> Cohort:
    """The splits are as the files give them."""
    design, examples = purpose.design, examples_of(records, purpose)
    has_index = purpose.finds_index or examples["index_date"].is_not_null().any()
    checks.check_dating(records, purpose, has_index)
    checks.check_labels(records, purpose, examples)
    spans = _spans(records, purpose, has_index)
    checks.check_settings(records, purpose, uses_enrolment=spans is not None)
    ledger.open(records)
    codes, entries = _with_covariates(records, covariate_facts(examples))

    terminology = records.terminology.pruned(codes)
    available = set(entries.collect_schema()) - (set() if records.is_dated else {"date"})
    available |= {"death"} if records.gives("death") else set()
    matcher = Matcher(design, codes.filter(pl.col("code_system") != COVARIATE), terminology, entries, available)
    births = examples["birth"].count() + examples["birth_year"].count()
    eligibility = Eligibility(purpose, matcher, has_index, bool(examples["age"].count() or (has_index and births)))

    shard_of = _shard_numbers(records, examples)
    entries = _with_index(entries, examples, purpose).with_columns(shard=pl.lit(shard_of).gather(pl.col("patient")))
    shards = ledger.scratch.partition(entries, shard_of[-1] + 1)
    view = View.of(purpose, matcher, shards, examples, spans)
    examples = examples.drop("example").with_columns(shard=shard_of.gather(examples["patient"]))
    # Such a table is prepared for a later study, which will need births and deaths.
    awaits_study = not (has_index or purpose.needs_labels or purpose.is_scoring)
    working = [name for name in WORKING if not (awaits_study and name in LIFE_DATES)]
    builder = _Builder(purpose, codes, matcher, working, ledger, is_large=len(shards) > 1)
    for shard, members in zip(shards, examples.partition_by("shard", maintain_order=True), strict=True):
        rows = builder.well_dated(shard.collect(), members)
        builder.add(eligibility.decide(members, rows, view), rows)
    kept = builder.finish(eligibility, view)
    has = {"enrolment": spans is not None, "deaths": "death" in available, "stays": "start_date" in available}
    return Cohort(
        kept, codes, builder.shards, ledger.steps(), records.is_dated, terminology, records.plan, design,
        assumptions=(*view.assumptions(builder.decided), *_assumptions(records, has_index, ledger)),
        data_end=design.data_end or builder.last_day,
        known=tuple(name for name, is_known in has.items() if is_known),
        unheld=_unheld(records, kept) if awaits_study and records.is_dated and not kept["label"].count() else (),
    )  # fmt: skip


def _assumptions(records: Records, has_index: bool, ledger: flow.Flow) -> Iterator[str]:
    if has_index and records.undated:
        yield "The codes have no dates, so all of them are taken to come before the index date."
    if ledger.patients_lost.get(flow.NO_LABEL, 0) >= max(MIN_PEOPLE, _FEW_UNLABELLED * ledger.counts["patients"]):
        yield (
            "People with no label are left out, and are taken to be like the others. If they were lost to follow-up, "
            "the risks are too high: give followup_days and event, with --horizon."
        )


def _unheld(records: Records, kept: pl.DataFrame) -> tuple[str, ...]:
    """What a study would take from the files, and would not find in their cohort table."""
    claimless = records.people["patient_id"].n_unique() - kept["patient_id"].n_unique()
    found = {
        "enrolment": records.spans is not None,
        f"the people who have no claim ({claimless:,})": claimless > 0,
        "how long each person could be seen": records.gives("seen_until") or records.gives("is_dead"),
        "the further codings of its rows": "is_alias" in records.events.collect_schema(),
    }
    return tuple(what for what, is_there in found.items() if is_there)


def _shard_numbers(records: Records, examples: pl.DataFrame) -> pl.Series:
    """For each patient. The shards are of like size."""
    index_dates = examples["patient"].unique_counts()
    # A prepared cohort repeats a record for each index date.
    refuse_long_histories(records.patients.select("patient_id", events=pl.col("rows") // index_dates))
    return ((records.patients["entries"] + index_dates).cum_sum() // SHARD_ENTRIES).rle_id()


def _spans(records: Records, purpose: Purpose, has_index: bool) -> pl.DataFrame | None:
    """Enrolment that merely came with the files is used only where the design has an outcome or a look-back."""
    is_wanted = records.names_enrolment or purpose.design.outcome or purpose.design.lookback
    if records.spans is None or not (has_index and is_wanted):
        return None
    spans = records.spans.join(records.patients.select("patient_id", "patient"), on="patient_id")
    return windows.merged_spans(spans.with_columns(pl.col("end").fill_null(LAST_DAY)), purpose.design.enrolment_gap)


def _with_covariates(records: Records, covariates: pl.DataFrame) -> tuple[pl.DataFrame, pl.LazyFrame]:
    """The cohort's codes, and the entries under their numbers."""
    codes, entries = records.codes, records.events
    if len(covariates):
        codes = pl.concat([codes.select(CODE), covariates.select(CODE)]).unique().sort(CODE).with_row_index("code_id")
        numbers = records.codes.drop("code_id").join(codes, on=CODE, maintain_order="left")["code_id"]
        entries = entries.with_columns(code_id=pl.lit(numbers).gather(pl.col("code_id")))
    if len(codes) > MAX_CODES:
        raise InputError(f"The claims have {len(codes):,} distinct codes, too many to be codes. Check --code-columns.")
    if covariates["value"].count() or "value" in entries.collect_schema():
        entries = pl.concat([entries, pl.LazyFrame(schema=READINGS)], how="diagonal")
    return codes, entries


def _with_index(entries: pl.LazyFrame, examples: pl.DataFrame, purpose: Purpose) -> pl.LazyFrame:
    """Only where a patient has several examples does it matter which of them a row belongs to."""
    if purpose.sets_index or examples["patient"].is_unique().all():
        return entries.drop("index_date", "prediction_time", strict=False)
    index = windows.index_of(entries.collect_schema()).cast(examples["index_date"].dtype)
    return entries.with_columns(index).drop("prediction_time", strict=False)


class _Builder:
    """Gathers the examples and their events, shard by shard."""

    def __init__(
        self,
        purpose: Purpose,
        codes: pl.DataFrame,
        matcher: Matcher,
        working: list[str],
        ledger: flow.Flow,
        is_large: bool,
    ) -> None:
        design = purpose.design
        if not purpose.is_scoring:
            matcher.check_codes("exclude-codes", design.exclude_codes, is_vital=False)
        self._excluded = matcher.codes_matching(design.codes_under(design.exclude_codes))["code_id"].implode()
        self._design, self._codes = design, codes
        self._working, self._ledger, self._is_large = working, ledger, is_large
        self._decided: list[pl.DataFrame] = []
        self._volumes: list[pl.DataFrame] = []
        self._kept: list[pl.DataFrame] = []
        self.shards: list[pl.LazyFrame] = []

    def well_dated(self, entries: pl.DataFrame, examples: pl.DataFrame) -> pl.DataFrame:
        misdated = is_misdated(entries, examples)
        if not misdated.any():
            return entries
        self._ledger.counts["events"] += int(misdated.sum())
        self._ledger.lose(entries.filter(misdated).lazy().with_columns(reason=pl.lit(flow.MISDATED)), self._is_large)
        return entries.filter(~misdated)

    def _events(self, entries: pl.DataFrame) -> pl.DataFrame:
        """With `is_excluded`. A row's further codings are no events, but exclude it as its own code would."""
        entries = entries.with_columns(is_excluded=pl.col("code_id").is_in(self._excluded))
        if "is_alias" not in entries.columns:
            return entries
        is_alias, is_excluded = pl.col("is_alias").fill_null(False), pl.col("is_excluded")
        if entries["is_excluded"].any():
            entries = entries.with_columns(is_excluded | (is_excluded & is_alias).any().over("file", "row"))
        return entries.filter(~is_alias)

    def add(self, examples: pl.DataFrame, entries: pl.DataFrame) -> None:
        self._decided.append(examples)
        self._volumes.append(data_end.volumes(entries.lazy(), is_outcome=pl.lit(False)))
        histories = Histories(examples, self._events(entries), self._design)
        histories.account(self._ledger, self._is_large)
        runs = list(histories.runs(SHARD_ENTRIES * 6 // 5))
        for run in runs:
            first = sum(map(len, self._kept))
            kept = histories.kept[run].drop(*self._working, "patient", strict=False).with_row_index("example", first)
            self._kept.append(kept.with_columns(shard=pl.lit(len(self.shards), pl.UInt32)))
            covariates = covariate_facts(kept).join(self._codes, on=CODE)
            events = histories.events(run, first, covariates, self._ledger)
            self.shards.append(self._ledger.scratch.hold(events.lazy(), self._is_large or len(runs) > 1))

    @cached_property
    def decided(self) -> pl.DataFrame:
        return pl.concat(self._decided)

    @property
    def last_day(self) -> dt.date | None:
        days = data_end.without_strays(data_end.by_day(pl.concat(self._volumes)))
        return data_end.last_day(days) if len(days) else None

    def finish(self, eligibility: Eligibility, view: View) -> pl.DataFrame:
        ledger, decided = self._ledger, self.decided
        if count := ledger.counts[flow.MISDATED]:
            where = ledger.first_rows(flow.MISDATED)
            log.warning("Entries left out for a date that is a placeholder or before birth: %s%s.", f"{count:,}", where)
        eligibility.report(decided)
        view.check(decided)
        lines = {line: count for line, count in eligibility.losses.items() if count or line in eligibility.rules}
        ledger.counts.update({"patients": len(decided), "distinct patients": decided["patient"].n_unique()})
        ledger.patients_lost = lines
        if not self._kept:
            reasons = "; ".join(f"{line}: {count:,}" for line, count in lines.items() if count)
            raise InputError(
                f"No patient is left in the cohort ({reasons}). Check the index date and the study design."
            )
        return pl.concat(self._kept)
