"""How long each person could be seen. Nobody is a control for time in which nobody would have known."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import counted, log
from ehr_rationale.reading.records import LAST_DAY
from ehr_rationale.settings.definitions import plain_codes
from ehr_rationale.study import data_end, flow, windows
from ehr_rationale.study.definitions import Matcher
from ehr_rationale.study.description import period
from ehr_rationale.study.follow_up import FollowUp
from ehr_rationale.study.purpose import Purpose

_SHIFTED_DAYS_SEEN = 365  # after a patient's last record, as MIMIC-IV knows of deaths
# Bills trail a death for some weeks. Care on several days after that contradicts it.
_DAYS_OF_LATE_BILLS, _DAYS_OF_CARE = 60, 2
_TOLERATED_UNDATED_DEATHS = 0.05  # of all deaths


def _last_records(examples: pl.DataFrame, entries: pl.DataFrame) -> pl.Series:
    last = entries.filter(pl.col("date") < LAST_DAY).group_by("patient").agg(pl.max("date"))
    return examples.select("patient").join(last, on="patient", how="left", maintain_order="left")["date"]


def is_treated_after_death(examples: pl.DataFrame, entries: pl.DataFrame) -> pl.Series:
    deaths = examples.select("patient", last=pl.col("death").dt.date() + pl.duration(days=_DAYS_OF_LATE_BILLS))
    later = entries.select("patient", "date").join(deaths.drop_nulls().unique(), on="patient")
    later = later.filter(pl.col("date").is_between(pl.col("last"), LAST_DAY, closed="none"))
    treated = later.group_by("patient").agg(pl.n_unique("date")).filter(pl.col("date") >= _DAYS_OF_CARE)
    return examples["patient"].is_in(treated["patient"].implode())


@dataclass(frozen=True)
class View:
    purpose: Purpose
    spans: pl.DataFrame | None  # of enrolment, merged
    days: pl.DataFrame | None = None  # the volume of the records, where they make the labels
    complete: dt.date = LAST_DAY  # the last day before that volume falls
    is_shifted: bool = False

    @classmethod
    def of(
        cls,
        purpose: Purpose,
        matcher: Matcher,
        shards: list[pl.LazyFrame],
        examples: pl.DataFrame,
        spans: pl.DataFrame | None,
    ) -> Self:
        design = purpose.design
        if not purpose.makes_labels:
            return cls(purpose, spans)
        outcome = design.codes_under(design.outcome)
        is_outcome = pl.col("code_id").is_in(matcher.codes_matching(outcome)["code_id"].implode())
        counts = pl.concat(data_end.volumes(shard, is_outcome) for shard in shards)
        # It is the files with the outcome that must be complete, however far the others go.
        telling = counts.filter(pl.col("outcomes").sum().over("file") > 0)
        if design.counts_death and not plain_codes(outcome):
            deaths = examples.unique("patient").select(file=pl.lit(None, pl.UInt32), date=pl.col("death").dt.date())
            telling = data_end.volumes(deaths.lazy(), pl.col("date").is_not_null())
            counts = pl.concat([counts, telling])
        days = data_end.by_day(counts)
        if data_end.is_shifted(days):
            return cls(purpose, spans, is_shifted=design.data_end is None or examples["seen_until"].count() > 0)
        last = design.data_end or data_end.last_day(data_end.without_strays(days), spans)
        complete = data_end.complete_until(data_end.by_day(telling), spans, last, design.horizon or 0)
        return cls(purpose, spans, days, complete)

    @property
    def end(self) -> dt.date:
        return self.purpose.design.data_end or self.complete

    def with_moments(self, examples: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
        """`died_at`, `covered_to` by enrolment, and `seen_to` by everything."""
        makes_labels = self.purpose.makes_labels
        # With no outcome to follow, only the history must be covered: today's extract ends before today.
        covered = windows.covered_to(examples, self.spans, self.purpose.design, from_index=makes_labels)
        death, seen_until = windows.died_at(), pl.col("seen_until")
        if self.is_shifted or examples["is_dead"].any():
            last = pl.lit(_last_records(examples, entries))
            # Someone who died on an unknown day was alive at their last record, and was not seen again. But beside
            # outcomes that the user gave, such a death may well be the outcome.
            is_dead = pl.col("is_dead") & pl.all_horizontal(pl.col("^(label|event)$").is_null())
            death = death.fill_null(pl.when(is_dead).then(windows.end_of(last).fill_null(windows.BEGINNING)))
            if self.is_shifted and self.spans is None:
                seen_until = seen_until.fill_null(last + pl.duration(days=_SHIFTED_DAYS_SEEN))
        seen_to = pl.min_horizontal(pl.lit(covered), windows.end_of(seen_until), windows.end_of(pl.lit(self.end)))
        return examples.with_columns(died_at=death, covered_to=covered, seen_to=seen_to)

    def assumptions(self, decided: pl.DataFrame) -> Iterator[str]:
        """Once every shard is decided: what the labels rest on, and the data cannot show."""
        if self.days is None:
            return
        if self.spans is None and not decided["seen_until"].count():
            yield (
                "The data have no enrolment, so everyone is taken to be followed until death or the end of the data. "
                "If people left unseen, the risks are too low."
            )
        last, real = data_end.last_day(self.days), data_end.last_day(data_end.without_strays(self.days))
        fall = f"The volume of records falls after {self.complete}, as it does when the last claims are not yet paid"
        if self._horizon_ends(decided)[1] <= self.complete:
            return
        if self.complete < self.end:
            yield f"{fall}. They are taken to be complete to {self.end}, as --data-end says."
        elif not self.purpose.design.data_end:
            if self.end < real:
                yield f"{fall}. So follow-up ends on that day."
            elif self.end < last:
                yield f"The data are taken to end on {self.end}, though a few dates are much later."
            else:
                log.info("The data are taken to end on %s; if not, give --data-end.", self.end)

    def _horizon_ends(self, examples: pl.DataFrame) -> tuple[dt.date, dt.date]:
        """The earliest and the latest."""
        first, last = examples["cutoff"].drop_nulls().sort()[[0, -1]]
        horizon = self.purpose.design.horizon or 0
        return windows.last_day_of(first, horizon), windows.last_day_of(last, horizon)

    def check(self, decided: pl.DataFrame) -> None:
        """Once every shard is decided: whether what could be seen can answer the study's question."""
        horizon, kept = self.purpose.design.horizon, decided.filter(pl.col("reason").is_null())
        if self.purpose.labels_from == "label" or horizon is None or kept.is_empty():
            return
        if contradicted := decided.filter(reason=flow.TREATED_AFTER_DEATH)["patient"].n_unique():
            log.warning("Leaving out %s with care months after their date of death.", counted(contradicted, "patient"))
        undated = decided.filter(reason=flow.UNDATED_DEATH)["patient"].n_unique()
        if undated > _TOLERATED_UNDATED_DEATHS * decided.drop_nulls("died_at")["patient"].n_unique():
            raise InputError(
                f"The files mark {counted(undated, 'patient')} as deceased, with no date of death. Leaving them out "
                "would lower the risks. Give the dates, or give labels in place of --outcome."
            )
        follow_up = FollowUp.of(kept)
        if self.is_shifted and self.spans is None and (lost := int(follow_up.is_lost(horizon).sum())):
            raise InputError(
                "These dates were shifted patient by patient, so each person is known for at most a year after their "
                f"last stay. That is short of the --horizon for {counted(lost, 'patient')}, and those who are seen "
                "for longer are the sicker ones. Choose a shorter horizon, or give --enrolment."
            )
        self._check_reach(kept, follow_up, horizon)

    def _check_reach(self, kept: pl.DataFrame, follow_up: FollowUp, horizon: float) -> None:
        """Even `prepare` refuses where the labels would hang on a doubtful guess at the end of the data."""
        problem = f"Nobody is followed for the whole --horizon of {period(horizon)}."
        advice = "Choose a shorter horizon or an earlier index date."
        if self.days is not None and not self.purpose.design.data_end:
            # Today's date can only refuse a cohort, and never changes one.
            (first, last), today = self._horizon_ends(kept), dt.date.today()
            if self.end > today and last > data_end.last_day(self.days.filter(pl.col("date") <= today)):
                raise InputError(f"The files run to {self.end}, which is yet to come. Give --data-end.")
            if first > self.end and not follow_up.reaches(horizon):
                raise InputError(
                    f"{problem} The data are complete only to {self.end}; if not, give --data-end. {advice}"
                )
        if not follow_up.reaches(horizon):
            if self.purpose.needs_labels:
                raise InputError(f"{problem} {advice}")
            log.warning("%s %s", problem, advice)
