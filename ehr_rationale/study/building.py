"""From an extract to a cohort: one streamed pass into shards of whole patients, then the design on each."""

import datetime as dt

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading import flow
from ehr_rationale.reading.cells.dates import LAST_DAY
from ehr_rationale.reading.extract import Extract
from ehr_rationale.study import checks, follow_up
from ehr_rationale.study.ages import is_misdated
from ehr_rationale.study.cohort import LIFE_DATES, READINGS, Cohort
from ehr_rationale.study.covariates import covariate_facts
from ehr_rationale.study.definitions import Matcher
from ehr_rationale.study.eligibility import WORKING, Eligibility
from ehr_rationale.study.enrolment import enrolment_spans
from ehr_rationale.study.histories import CODE_BITS, Histories, refuse_long_histories
from ehr_rationale.study.people import examples_of
from ehr_rationale.study.purpose import Purpose
from ehr_rationale.vocab.systems import COVARIATE, KEY

SHARD_ENTRIES = 1_500_000
_CODE = [*KEY, "unit"]


def build_cohort(extract: Extract, purpose: Purpose, ledger: flow.Flow, expected: str | None = None) -> Cohort:
    """The splits are as the files give them. `expected` is the ICD system to assume where nothing else settles it."""
    examples = examples_of(extract, purpose)
    has_index = purpose.finds_index or examples["index_date"].is_not_null().any()
    is_dated = checks.check_dating(extract, purpose, has_index)
    checks.check_labels(extract, purpose, examples)
    patients = _patients(extract, examples)
    spans = _spans(extract, purpose, has_index, patients)
    checks.check_settings(extract, purpose, uses_enrolment=spans is not None)
    codes, entries = _coded_entries(extract, covariate_facts(examples), patients, ledger, expected)

    terminology = extract.terminology.pruned(codes)
    lacking = {name for name, is_there in {"date": is_dated, "death": extract.gives("death")}.items() if not is_there}
    available = {*entries.collect_schema(), "death"} - lacking
    matcher = Matcher(purpose.design, codes.filter(pl.col("code_system") != COVARIATE), terminology, available)
    births = examples["birth"].count() + examples["birth_year"].count()
    has_ages = bool(examples["age"].count() or (has_index and births))
    eligibility = Eligibility(purpose, matcher, spans, has_index, has_ages)

    entries = entries.drop("index_date") if purpose.sets_index else entries
    shards = ledger.scratch.partition(entries, patients["shard"][-1] + 1)
    end = _data_end(purpose, shards, examples, spans)
    examples = examples.drop("example").join(patients, on="patient_id", maintain_order="left")
    # Such a table is prepared for a later study, which will need births and deaths.
    awaits_study = not (has_index or purpose.needs_labels or purpose.is_scoring)
    working = [name for name in WORKING if not (awaits_study and name in LIFE_DATES)]
    builder = _Builder(purpose, codes, _excluded(purpose, matcher), working, ledger, is_large=len(shards) > 1)
    for shard, members in zip(shards, examples.partition_by("shard", maintain_order=True), strict=True):
        rows = builder.well_dated(shard.collect(), members)
        builder.add(eligibility.decide(members, rows, end), rows)
    kept = builder.finish(eligibility)
    unheld = _unheld(extract, kept) if awaits_study and is_dated and not kept["label"].count() else ()
    return Cohort(kept, codes, builder.shards, ledger.steps(), is_dated, terminology, extract.plan, unheld)


def _unheld(extract: Extract, kept: pl.DataFrame) -> tuple[str, ...]:
    """What a study would take from the files, and would not find in their cohort table."""
    listed = pl.concat([kept.select("patient_id"), *(s.people.select("patient_id") for s in extract.registers)])
    claimless = listed["patient_id"].n_unique() - kept["patient_id"].n_unique()
    found = {"enrolment": bool(extract.enrolment), f"the people who have no claim ({claimless:,})": claimless > 0}
    return tuple(what for what, is_there in found.items() if is_there)


def _patients(extract: Extract, examples: pl.DataFrame) -> pl.DataFrame:
    """`patient` numbers in id order, cut into shards of like size."""
    sizes = pl.concat(
        source.people.select(
            "patient_id", "rows", entries=pl.col("rows").cast(pl.Int64) * min(len(source.columns.codes), 8)
        )
        for source in extract.claims
    )
    sizes = sizes.group_by("patient_id").sum()
    patients = examples.group_by("patient_id", maintain_order=True).len("index_dates").with_row_index("patient")
    patients = patients.join(sizes, on="patient_id", how="left", maintain_order="left")
    # A prepared cohort repeats a record for each index date.
    dates = pl.col("index_dates") if any(source.has("index_date") for source in extract.claims) else 1
    refuse_long_histories(patients.select("patient_id", events=pl.col("rows") // dates))
    shard = (pl.col("entries").fill_null(0).cum_sum() // SHARD_ENTRIES).rle_id()
    return patients.select("patient_id", "patient", shard=shard)


def _spans(extract: Extract, purpose: Purpose, has_index: bool, patients: pl.DataFrame) -> pl.DataFrame | None:
    """Enrolment that merely came with the files is used only where the design has a window to cover."""
    is_named = extract.names_enrolment
    if is_named and not has_index:
        log.warning("--enrolment does not apply without an index date.")
    if not has_index or not (is_named or purpose.makes_labels or purpose.design.lookback):
        return None
    spans = enrolment_spans(extract.enrolment)
    return None if spans is None else spans.join(patients.drop("shard"), on="patient_id", how="left")


def _coded_entries(
    extract: Extract, covariates: pl.DataFrame, patients: pl.DataFrame, ledger: flow.Flow, expected: str | None
) -> tuple[pl.DataFrame, pl.LazyFrame]:
    """The cohort's codes, and every file's entries under their numbers."""
    spelled = [source.codes(expected) for source in extract.claims]
    codes = pl.concat(frame.select(_CODE) for frame in (*spelled, covariates))
    codes = codes.unique().sort(_CODE).with_row_index("code_id")
    if len(codes) >= 1 << CODE_BITS:
        raise InputError(f"The claims have {len(codes):,} distinct codes, too many to be codes. Check --code-columns.")
    entries = []
    for file, (source, spellings) in enumerate(zip(extract.claims, spelled, strict=True)):
        ledger.files.append(source.name)
        source.account(ledger, file)
        entries.append(source.entries(file, patients, spellings.join(codes, on=_CODE)))
    for fault in (flow.NO_ID, flow.BAD_DATE):
        if ledger.counts[fault]:
            log.warning("Rows left out for %s: %s%s.", fault, f"{ledger.counts[fault]:,}", ledger.first_rows(fault))
    if covariates["value"].count() or any("value" in frame.collect_schema() for frame in entries):
        entries.append(pl.LazyFrame(schema=READINGS))
    return codes, pl.concat(entries, how="diagonal")


def _excluded(purpose: Purpose, matcher: Matcher) -> pl.Series:
    items = purpose.design.exclude_codes
    if not purpose.is_scoring:
        matcher.check_codes("exclude-codes", items, is_vital=False)
    return matcher.codes_matching(purpose.design.codes_under(items))["code_id"]


def _data_end(
    purpose: Purpose, shards: list[pl.LazyFrame], examples: pl.DataFrame, spans: pl.DataFrame | None
) -> dt.date:
    design = purpose.design
    if design.data_end or not purpose.makes_labels:
        return design.data_end or LAST_DAY
    only_death = design.counts_death and len(design.codes_under(design.outcome)) == 1
    deaths = [examples.lazy().select(date="death")] if only_death else []
    return follow_up.data_end([*shards, *deaths], spans)


class _Builder:
    """Gathers the examples and their events, shard by shard."""

    def __init__(
        self,
        purpose: Purpose,
        codes: pl.DataFrame,
        excluded: pl.Series,
        working: list[str],
        ledger: flow.Flow,
        is_large: bool,
    ) -> None:
        self._design, self._codes, self._excluded = purpose.design, codes, excluded
        self._working, self._ledger, self._is_large = working, ledger, is_large
        self._decided: list[pl.DataFrame] = []
        self._kept: list[pl.DataFrame] = []
        self.shards: list[pl.LazyFrame] = []

    def well_dated(self, entries: pl.DataFrame, examples: pl.DataFrame) -> pl.DataFrame:
        misdated = is_misdated(entries, examples)
        if not misdated.any():
            return entries
        self._ledger.counts["events"] += int(misdated.sum())
        self._ledger.lose(entries.filter(misdated).lazy().with_columns(reason=pl.lit(flow.MISDATED)), self._is_large)
        return entries.filter(~misdated)

    def add(self, examples: pl.DataFrame, entries: pl.DataFrame) -> None:
        self._decided.append(examples)
        histories = Histories(examples, entries, self._design, self._excluded)
        histories.account(self._ledger, self._is_large)
        runs = list(histories.runs(SHARD_ENTRIES * 6 // 5))
        for run in runs:
            first = sum(map(len, self._kept))
            kept = histories.kept[run].drop(*self._working, "patient", strict=False).with_row_index("example", first)
            self._kept.append(kept.with_columns(shard=pl.lit(len(self.shards), pl.UInt32)))
            covariates = covariate_facts(kept).join(self._codes, on=_CODE)
            events = histories.events(run, first, covariates, self._ledger)
            self.shards.append(self._ledger.scratch.hold(events.lazy(), self._is_large or len(runs) > 1))

    def finish(self, eligibility: Eligibility) -> pl.DataFrame:
        ledger, decided = self._ledger, pl.concat(self._decided)
        if count := ledger.counts[flow.MISDATED]:
            where = ledger.first_rows(flow.MISDATED)
            log.warning("Entries left out for a date that is a placeholder or before birth: %s%s.", f"{count:,}", where)
        eligibility.report(decided)
        lines = {line: count for line, count in eligibility.losses.items() if count or line in eligibility.rules}
        ledger.counts.update({"patients": len(decided), "distinct patients": decided["patient"].n_unique()})
        ledger.patients_lost = lines
        if not self._kept:
            reasons = "; ".join(f"{line}: {count:,}" for line, count in lines.items() if count)
            raise InputError(
                f"No patient is left in the cohort ({reasons}). Check the index date and the study design."
            )
        return pl.concat(self._kept)
