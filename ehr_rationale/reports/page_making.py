"""Making patients' pages from their predictions, their records and what the model knows of each fact."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.facts.readings import totalled
from ehr_rationale.facts.tokenizer import Encoded
from ehr_rationale.facts.vocabulary import ANY_CODE, CONCEPT, FACT
from ehr_rationale.model.cautions import patient_cautions
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.reports.page import Entry, PatientPage
from ehr_rationale.reports.reasons import Reason
from ehr_rationale.reports.timeline import SHORT_RECORD
from ehr_rationale.reports.wording import risk_of
from ehr_rationale.run_files import CONFIRMED
from ehr_rationale.runs.run import Run
from ehr_rationale.scorecard.design import ROUTINE_SHARE
from ehr_rationale.scorecard.omissions import Omission, omissions
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import ID, LAST, READINGS, VARIATION

FEW_PATIENTS = 30  # with fewer in training, finding no effect says little
NOTABLE_TERM, SAME_WEIGHT = 0.2, 0.05  # log odds
TRAINED_ON = "The model was trained on this patient, so it may look more right than it is."
UNSEEN, NOT_PICKED = "unseen or rare in training", "not picked by the selector"
Row = dict[str, Any]


def with_own_codes(cohort: Cohort) -> Cohort:
    """In one shard. Looking up a whole cohort's codes would take longer than all the rest of a page."""
    events = pl.concat(part.events for part in cohort.parts())
    codes = cohort.codes.join(events, on="code_id", how="semi", maintain_order="left")
    return replace(
        cohort,
        examples=cohort.examples.with_columns(pl.col("shard") * 0),
        codes=codes.drop("code_id").with_row_index("code_id"),
        shards=[events.with_columns(code_id=codes["code_id"].search_sorted(events["code_id"])).lazy()],
    )


def _listed(events: pl.DataFrame, by: str) -> pl.DataFrame:
    """The dates, values and times of each example's events. Times are kept only in a record of hours."""
    absent = {"value": pl.lit(None, pl.Float64), "time": pl.lit(None, pl.Time)}
    events = events.with_columns(**{name: nulls for name, nulls in absent.items() if name not in events.columns})
    is_short = (pl.max("date") - pl.min("date")).over("example") < SHORT_RECORD
    is_timed = is_short & (pl.col("time") > dt.time()).any().over("example")
    events = events.with_columns(times=pl.when(is_timed).then(pl.col("date").dt.combine(pl.col("time"))))
    lists = {"dates": "date", "values": "value", "times": "times"}
    found = events.group_by("example", by).agg(**{name: pl.col(own).drop_nulls() for name, own in lists.items()})
    is_whole = pl.col("times").list.len() == pl.col("dates").list.len()
    return found.with_columns(times=pl.when(is_whole).then("times").otherwise(pl.col("times").list.head(0)))


@dataclass(frozen=True)
class _Pages:
    run: Run
    cohort: Cohort  # in one shard

    @cached_property
    def _known(self) -> list[Row]:
        """By token."""
        return self.run.tokenizer.vocabulary.table.to_dicts()

    @cached_property
    def _codes(self) -> list[Row]:
        """By `code_id`: what each of the cohort's codes is read as."""
        rows = self.run.tokenizer.look_up(self.cohort).to_dicts()
        for row in rows:
            known, code = self._known[row["token"]], (row["code_system"], row["code"])
            own_title = known["description"] if (known["code_system"], known["code"]) == code else ""
            row["description"] = own_title or self.cohort.terminology.describe(*code)
            row["concept"] = known["code"] if known["code_system"] == CONCEPT else None
            scale = None if row["unseen"] else self.run.tokenizer.vocabulary.scales.get(row["token"])
            row["typical"] = scale and scale.typical
            # A fact such as "ventilated" may come as a 1 for everyone who has it, which is no reading.
            row["is_flag"] = scale is not None and set(scale.quantiles) == {1} and not row["unit"]
        return rows

    def _counts_as_measured(self, encoded: Encoded) -> np.ndarray:
        """[tokens]: it would do half as much with a typical value. Who gets a test can say more than its result."""
        examples, scorecard = encoded.examples, self.run.scorecard
        if scorecard is None or LAST not in examples.features:
            return np.zeros(len(encoded.units), bool)
        typical = {name: np.zeros_like(examples.column(name)) for name in (*READINGS, *VARIATION)}
        own, usual = scorecard.terms(examples), scorecard.terms(examples.with_columns(**typical))
        counts = self.run.tokenizer.vocabulary.table["patients"].fill_null(0).to_numpy()
        # The scorecard gives no weight to a test that nearly everyone has.
        is_chosen = counts[examples.column(ID)] < ROUTINE_SHARE * counts.max()
        return np.asarray(is_chosen & (own * usual >= own**2 / 2) & (np.abs(usual) >= NOTABLE_TERM))

    def records(self) -> dict[int, list[Row]]:
        """By example: each code with its events, and what the scorecard says of the fact that it is read as."""
        (part,), (encoded,) = self.cohort.parts(), self.run.tokenizer.encode(self.cohort)
        scorecard = None if self.run.card.network == "method" else self.run.scorecard
        whys = map(str, omissions(scorecard, encoded.examples)) if scorecard else [NOT_PICKED] * len(encoded.units)
        read = encoded.units["example", "fact"].with_columns(
            why=pl.Series(whys, dtype=pl.String), as_measured=self._counts_as_measured(encoded)
        )
        fact_times = _listed(encoded.events, "fact").select("example", "fact", fact_times="times")
        read = read.unique(["example", "fact"]).join(fact_times, on=["example", "fact"])
        records = _listed(totalled(part.events, self.cohort.codes), "code_id")
        facts = pl.Series([code["fact"] for code in self._codes], dtype=pl.UInt32).gather(records["code_id"])
        records = records.with_columns(fact=facts).join(read, on=["example", "fact"], how="left")
        rows = [self._codes[row["code_id"]] | row for row in records.sort("example", "code_id").to_dicts()]
        for row in rows:
            if row["is_flag"] and set(row["values"]) <= {1}:
                row["values"], row["typical"] = [], None
        return {example: list(own) for example, own in groupby(rows, itemgetter("example"))}

    def _named(self, token: int) -> str:
        code, description = self._known[token]["code"], self._known[token]["description"]
        return str(code) if description == code else f"{code} {description.removesuffix(f'({code})')}".strip()

    def _is_rare(self, token: int) -> bool:
        return (self._known[token]["patients"] or FEW_PATIENTS) < FEW_PATIENTS

    def _learned_from(self, token: int) -> int:
        """The token itself or, for a rare code with no effect of its own, the category whose patients speak for it."""
        if self.run.scorecard is None or not self._is_rare(token):
            return token
        common = (above for above in self._known[token]["lineage"] if self._known[above]["patients"])
        category: int = next((above for above in common if not self._is_rare(above)), token)
        weights = self.run.scorecard.weights
        return category if np.allclose(weights[token], weights[category], atol=SAME_WEIGHT) else token

    @cached_property
    def _was_tested(self) -> bool:
        return (self.run.model_folder / CONFIRMED).exists()

    def _reason(self, predicted: Row, record: Row, history: list[Entry]) -> Reason:
        token, confirmed = record["token"], self.run.confirmed
        source = self._learned_from(token)
        patients, has_counts = self._known[source]["patients"], self.run.tokenizer.vocabulary.table["patients"].count()
        is_rare = source == ANY_CODE or (has_counts > 0 and (patients or 0) < MIN_PEOPLE)
        is_borrowed = source != ANY_CODE and (record["unseen"] or source != token)
        twins = [other if one == token else one for one, other in self.run.card.twins if token in (one, other)]
        held = confirmed.get(predicted["pattern"] or token, not predicted["pattern"] and confirmed.get(source, False))
        times, concept = record["fact_times"] or [], record["concept"]
        if not record["values"]:
            predicted = predicted | {"values": [], "typical": None}
        return Reason(
            **predicted,
            times=times if len(times) == len(predicted["dates"]) else [],
            concept=concept,
            members=[entry.line for entry in history if concept and entry.concept == concept],
            read_as=self._named(source) if is_borrowed else None,
            patients=None if is_rare else patients,
            is_rare=is_rare,
            counts_as_measured=bool(record["values"] and record["as_measured"]),
            confirmed=held if self._was_tested else None,
            twins=[self._named(twin) for twin in dict.fromkeys(twins)],
        )

    def _why_left_out(self, record: Row, shown_tokens: set[int]) -> str:
        if record["why"] is None:
            newest = self.run.card.facts.newest_events
            return f"older than the {newest} events read" if newest else "its readings are implausible"
        if record["why"] not in (Omission.NO_EFFECT, NOT_PICKED):
            return str(record["why"])
        if record["unseen"]:
            return UNSEEN
        for one, other in self.run.card.twins:
            if other == record["token"] and one in shown_tokens:
                return f"the data cannot tell it from {self._known[one]['code']}"
        is_untold = record["why"] == Omission.NO_EFFECT and self._is_rare(record["token"])
        return "too rare in training to tell" if is_untold else str(record["why"])

    def page(self, prediction: Row, records: list[Row]) -> PatientPage:
        """`prediction` also has the example's own columns and its `warnings`."""
        card, key = self.run.card, itemgetter(*FACT)
        by_code = {key(record): record for record in records}
        shown = [by_code[key(reason)] for reason in prediction["rationale"]]
        facts, tokens = ({record[name] for record in shown} for name in ("fact", "token"))
        history = [
            Entry(
                **{name: record[name] for name in (*FACT, "description", "dates", "times", "values", "typical")},
                concept=record["concept"],
                why=None if record["fact"] in facts else self._why_left_out(record, tokens),
            )
            for record in records
        ]
        copied = ("patient_id", "index_date", "label", "split", "risk", "baseline", "risk_low", "risk_high")
        return PatientPage(
            **{name: prediction[name] for name in (*copied, "outside_study", "warnings")},
            age=prediction["age"] if card.facts.demographics.has_age else None,
            sex=prediction["sex"] if card.facts.demographics.sexes else None,
            base_rate=card.outcome.base_rate,
            percentile=card.outcome.percentile(prediction["risk"]),
            top_tenth=fmean(card.outcome.percentiles[-10:] or [1]),
            rationale=[self._reason(*pair, history) for pair in zip(prediction["rationale"], shown, strict=True)],
            history=history,
            selects=card.settings.training.selects,
            guaranteed=card.settings.training.guaranteed,
            outcome=risk_of(card.settings),
            beats_chance=card.outcome.beats_chance,
            earlier={days: prediction[f"risk_by_day_{days}"] for days, _ in card.outcome.earlier},
        )


def patient_pages(run: Run, cohort: Cohort, predicted: pl.DataFrame) -> Iterator[PatientPage]:
    """One for each of the cohort's examples. `predicted` has their rows, in the same order."""
    if cohort.examples.is_empty():
        return
    own = (run.cohort if run.is_whole else cohort.where(pl.lit(False))).examples["patient_id", "split"]
    own = own.join(cohort.examples, on="patient_id", how="semi").unique("patient_id", keep="first")
    people = predicted.with_columns(*cohort.examples["example", "patient_id", "index_date", "age", "sex", "label"])
    people = people.drop("split", strict=False).join(own, on="patient_id", how="left", maintain_order="left")
    trained_on = pl.when(pl.lit(run.was_trained_on(cohort))).then(pl.lit(TRAINED_ON))
    people = people.with_columns(warnings=pl.concat_list(*patient_cautions(run.card), trained_on).list.drop_nulls())
    pages = _Pages(run, with_own_codes(cohort))
    records = pages.records()
    for person in people.iter_rows(named=True):
        yield pages.page(person, records.get(person["example"], []))
