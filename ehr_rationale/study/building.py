"""From an extract to a cohort: one streamed pass into shards of whole patients, then the design on each."""

import datetime as dt
from dataclasses import dataclass

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading import flow
from ehr_rationale.reading.codes import matching
from ehr_rationale.reading.dates import FIRST_DAY
from ehr_rationale.reading.extract import Extract
from ehr_rationale.schema import MAX_EVENTS_PER_PATIENT
from ehr_rationale.settings.design import Design
from ehr_rationale.study import windows
from ehr_rationale.study.cohort import CLAIM_DETAILS, EVENTS, READINGS, Cohort
from ehr_rationale.study.covariates import covariate_facts
from ehr_rationale.study.histories import CODE_BITS, sorted_once
from ehr_rationale.study.people import enrolment_spans, examples_of
from ehr_rationale.study.splits import with_splits
from ehr_rationale.vocab.systems import KEY
from ehr_rationale.vocab.terminology import Terminology

SHARD_ENTRIES = 1_500_000
_CODE = [*KEY, "unit"]


def _patients(extract: Extract, examples: pl.DataFrame) -> pl.DataFrame:
    """`patient` numbers in id order, cut into shards of like size."""
    sizes = pl.concat(
        source.people.select(
            "patient_id", "rows", entries=pl.col("rows").cast(pl.Int64) * min(len(source.columns.codes), 8)
        )
        for source in extract.claims
    )
    sizes = sizes.group_by("patient_id").sum()
    _refuse_long_histories(sizes.select("patient_id", events="rows"))
    patients = examples.select("patient_id").unique(maintain_order=True).with_row_index("patient")
    patients = patients.join(sizes, on="patient_id", how="left", maintain_order="left")
    shard = (pl.col("entries").fill_null(0).cum_sum() // SHARD_ENTRIES).rle_id()
    return patients.select("patient_id", "patient", shard=shard)


def _refuse_long_histories(sizes: pl.DataFrame) -> None:
    for patient, events in sizes.filter(pl.col("events") > MAX_EVENTS_PER_PATIENT).head(1).iter_rows():
        raise InputError(
            f"Patient {patient} has {events:,} events, and the limit is {MAX_EVENTS_PER_PATIENT:,}. "
            "That is usually a placeholder id shared by many people: remove its rows, or check --id-column."
        )


def _check_dating(extract: Extract, design: Design, has_index: bool) -> bool:
    dated = [source.is_dated for source in extract.claims]
    if any(dated) and not all(dated):
        undated = extract.claims[dated.index(False)].name
        raise InputError(f"{undated} has no dates, while other files do. Name its date column with --date-column.")
    if design.outcome or design.lookback or design.gap or design.index_codes:
        if not any(dated) and any(source.has_codes for source in extract.claims):
            raise InputError("The study design needs dated claims, and these have none. Give --date-column.")
        if not has_index:
            raise InputError(
                "The study design counts days from an index date. Give --index-date or --index-codes, "
                "or an index_date column here or in --patients."
            )
    if has_index and not any(dated) and any(source.has_codes for source in extract.claims):
        log.warning("The codes have no dates, so all of them are taken to come before the index date.")
    return any(dated)


@dataclass
class _Study:
    design: Design
    codes: pl.DataFrame
    spans: pl.DataFrame | None
    has_index: bool
    needs_labels: bool
    ledger: flow.Flow
    data_end: dt.date
    is_large: bool

    def code_ids(self, patterns: tuple[str, ...]) -> list[int]:
        return self.codes.filter(matching(self.codes, patterns))["code_id"].to_list() if patterns else []

    def decide(self, examples: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
        """Each example's index date, label, and any `reason` for leaving it out."""
        design, frame = self.design, examples.lazy()
        spans = None if self.spans is None else self.spans.lazy().join(frame, on="patient", how="semi")
        if design.index_codes:
            frame = windows.with_index_from_codes(frame, entries.lazy(), self.code_ids(design.index_codes))
        if design.outcome:
            outcomes = entries.lazy().filter(pl.col("code_id").is_in(self.code_ids(design.outcome)))
            return windows.with_labels(frame, outcomes, spans, design, self.data_end).collect()
        reason = flow.first_reason(
            (pl.col("index_date").is_null() & self.has_index, flow.NO_INDEX),
            (pl.col("label").is_null() & self.needs_labels, flow.NO_LABEL),
        )
        frame = frame.with_columns(reason=reason)
        return (frame if spans is None else windows.with_enrolment_check(frame, spans, design)).collect()

    def histories(self, examples: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
        """A row with an index date of its own belongs to that example; any other, to all of its patient's."""
        keys = examples.select("patient", "example", "index_date", "reason")
        if examples["patient"].is_unique().all():
            paired = entries.drop("index_date").hstack(keys.drop("patient")[entries["patient"] - keys["patient"][0]])
        else:
            own = pl.col("index_date").is_not_null()
            pooled = entries.filter(~own).drop("index_date").join(keys, on="patient")
            paired = pl.concat([pooled, entries.filter(own).join(keys, on=["patient", "index_date"])], how="diagonal")
        self.ledger.counts["events"] += len(paired)
        reason = pl.coalesce("reason", windows.window_reason(self.design, self.code_ids(self.design.exclude_codes)))
        paired = paired.with_columns(reason=reason)
        columns = [name for name in (*EVENTS, *READINGS, *CLAIM_DETAILS) if name in paired.columns]
        events = paired.filter(pl.col("reason").is_null()).select(*columns, "file", "row")
        facts = covariate_facts(examples.filter(pl.col("reason").is_null())).join(self.codes, on=_CODE)
        if len(facts):
            events = pl.concat([events, facts.select(name for name in columns if name in facts)], how="diagonal")
        events = sorted_once(events)
        repeats = events.filter("is_repeat").select("file", "row", reason=pl.lit(flow.REPEAT, flow.REASON))
        lost = pl.concat([paired.drop_nulls("reason").select(*flow.LOST), repeats])
        if len(lost):
            self.ledger.lose(lost.lazy().sort("file", "row"), self.is_large)
        events = events.filter(~pl.col("is_repeat")).select(columns)
        sizes = events["example"].rle().struct.unnest().select(example="value", events="len")
        _refuse_long_histories(sizes.join(examples, on="example").select("patient_id", "events"))
        return events


def _with_ages(examples: pl.DataFrame) -> pl.DataFrame:
    today, born = (pl.col(name).dt.strftime("%Y%m%d").cast(pl.Int32) for name in ("index_date", "birth"))
    years = (today - born) // 10_000
    return examples.with_columns(age=pl.coalesce(pl.when(years >= 0).then(years), "age")).drop("birth", "death")


def _check_patterns(design: Design, codes: pl.DataFrame) -> None:
    for option, patterns in (("outcome", design.outcome), ("index-codes", design.index_codes)):
        if patterns and not matching(codes, patterns).any():
            raise InputError(f"No code in the claims matches --{option} {', '.join(patterns)}. Check the codes.")
    for pattern in (*design.outcome, *design.index_codes):
        if not matching(codes, [pattern]).any():
            log.warning("No code in the claims matches %s.", pattern)


def build_cohort(
    extract: Extract, design: Design, ledger: flow.Flow, *, needs_labels: bool = False, expected: str | None = None
) -> Cohort:
    """`expected` is the ICD system to assume where nothing else settles it."""
    examples = examples_of(extract, design)
    has_index = bool(design.index_codes) or examples["index_date"].is_not_null().any()
    is_dated = _check_dating(extract, design, has_index)
    if needs_labels and not design.outcome and examples["label"].is_null().all():
        raise InputError(
            f"{extract.claims[0].name} has no label column. Name it with --label-column, give the labels in "
            "--patients, or make them from the claims with --outcome and --horizon."
        )
    patients = _patients(extract, examples)
    examples = examples.join(patients, on="patient_id", maintain_order="left")
    spelled = [source.codes(expected) for source in extract.claims]
    spelled = [frame if "unit" in frame.columns else frame.with_columns(unit=pl.lit("")) for frame in spelled]
    facts = covariate_facts(examples)
    codes = pl.concat(frame.select(_CODE) for frame in (*spelled, facts))
    codes = codes.unique().sort(_CODE).with_row_index("code_id")
    if len(codes) >= 1 << CODE_BITS:
        raise InputError(f"The claims have {len(codes):,} distinct codes, too many to be codes. Check --code-columns.")
    _check_patterns(design, codes)
    entries = []
    for file, (source, spellings) in enumerate(zip(extract.claims, spelled, strict=True)):
        ledger.files.append(source.name)
        source.account(ledger, file)
        entries.append(source.entries(file, patients, spellings.join(codes, on=_CODE)))
    for fault in (flow.NO_ID, flow.BAD_DATE):
        if ledger.counts[fault]:
            log.warning("%s rows are left out for %s%s.", f"{ledger.counts[fault]:,}", fault, ledger.first_rows(fault))
    if facts["value"].count() or any("value" in frame.collect_schema() for frame in entries):
        entries.append(pl.LazyFrame(schema=READINGS))
    shards = ledger.scratch.partition(pl.concat(entries, how="diagonal"), patients["shard"][-1] + 1)

    spans = enrolment_spans(extract.enrolment) if has_index and (design.outcome or design.lookback) else None
    if design.outcome and spans is None:
        log.warning("Without --enrolment, everyone is taken to be followed until death or the end of the data.")
    data_end = design.data_end or _data_end(shards, spans, design)
    spans = None if spans is None else spans.join(patients, on="patient_id")
    rules = _Study(design, codes, spans, has_index, needs_labels, ledger, data_end, is_large=len(shards) > 1)
    decided, histories = [], []
    for shard, members in zip(shards, examples.partition_by("shard", maintain_order=True), strict=True):
        rows = shard.collect()
        decided.append(rules.decide(members, rows))
        histories.append(ledger.scratch.hold(rules.histories(decided[-1], rows).lazy(), rules.is_large))
    kept = _kept(pl.concat(decided), ledger)
    terminology = _cut_down(getattr(extract, "terminology", Terminology()), codes)
    plan = getattr(extract, "plan", None)
    return Cohort(with_splits(_with_ages(kept), design), codes, histories, ledger.steps(), is_dated, terminology, plan)


def _cut_down(terminology: Terminology, codes: pl.DataFrame) -> Terminology:
    """Only the cohort's codes and their ancestors."""
    if terminology.table.is_empty():
        return terminology
    nodes = terminology.paths(codes).select(code_system="node_system", code="node")
    return Terminology(terminology.table.join(nodes, on=KEY, how="semi", maintain_order="left"))


def _data_end(shards: list[pl.LazyFrame], spans: pl.DataFrame | None, design: Design) -> dt.date:
    """The last day that the extract speaks for: its last claim, or the last stated end of enrolment."""
    if not design.outcome:
        return FIRST_DAY
    ends = [shard.select(pl.col("date").max()).collect().item() for shard in shards]
    ends += [] if spans is None else [spans.filter(pl.col("end") <= dt.date.today())["end"].max()]
    end: dt.date = max(filter(None, ends), default=FIRST_DAY)
    log.info("The data are taken to end on %s; if not, give --data-end.", end)
    return end


def _kept(examples: pl.DataFrame, ledger: flow.Flow) -> pl.DataFrame:
    losses = dict(examples.drop_nulls("reason").group_by("reason").len().iter_rows())
    ledger.counts.update(losses | {"patients": len(examples), "distinct patients": examples["patient"].n_unique()})
    kept = examples.filter(pl.col("reason").is_null()).drop("reason", "patient")
    if kept.is_empty():
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in losses.items())
        raise InputError(f"No patient is left in the cohort ({reasons}). Check the index date and the study design.")
    return kept
