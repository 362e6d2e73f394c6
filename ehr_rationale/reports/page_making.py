"""Making a patient's page from their prediction, their record and what the model knows of each fact."""

from typing import Any

import numpy as np
import polars as pl

from ehr_rationale.evaluation.scored import MIN_COUNT
from ehr_rationale.facts.readings import totalled
from ehr_rationale.facts.tokenizer import Encoded
from ehr_rationale.facts.vocabulary import ANY_CODE, FACT, Vocabulary
from ehr_rationale.model.card import Card
from ehr_rationale.model.cautions import patient_cautions
from ehr_rationale.reports.omissions import FEW_PATIENTS, omissions, why_unread
from ehr_rationale.reports.page import Entry, PatientPage
from ehr_rationale.reports.reasons import Reason
from ehr_rationale.reports.wording import names_outcome, risk_of
from ehr_rationale.run_files import CONFIRMED
from ehr_rationale.runs.run import Run
from ehr_rationale.schema import TRAIN, VAL
from ehr_rationale.scorecard.design import ROUTINE_SHARE
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.tokens.examples import ID, LAST, READINGS, VARIATION

_EARLIER = "risk_by_day_"
NOTABLE_TERM = 0.2  # log odds
SAME_WEIGHT = 0.05  # log odds
Row = dict[str, Any]


def _warnings(card: Card, person: Row, prediction: Row, split: str | None) -> list[str]:
    known = {name: prediction[name] for name in ("outside_study", "thin_history", "unseen_codes", "history_codes")}
    row = pl.DataFrame(
        [known | {"age": person["age"], "sex": person["sex"]}],
        {
            "outside_study": pl.String,
            "thin_history": pl.Boolean,
            "unseen_codes": pl.UInt32,
            "history_codes": pl.UInt32,
            "age": pl.Float64,
            "sex": pl.String,
        },
    )
    found: list[str] = row.select(pl.concat_list(patient_cautions(card)).list.drop_nulls()).item().to_list()
    if split in (TRAIN, VAL):
        found.append("The model was trained on this patient, so it may look more right than it is.")
    return found


def _recorded(run: Run, patient: Cohort) -> list[Row]:
    """Each of the patient's codes, with its dates and values, and the fact and token that it is read as."""
    (part,), vocabulary = patient.parts(), run.tokenizer.vocabulary
    events = part.events if patient.has_values else part.events.with_columns(value=pl.lit(None, pl.Float64))
    by_code = totalled(events, patient.codes).group_by("code_id")
    records = by_code.agg(dates=pl.col("date").drop_nulls(), values=pl.col("value").drop_nulls())
    rows = records.join(run.tokenizer.look_up(patient), on="code_id").sort("code_id").to_dicts()
    for row in rows:
        known = vocabulary.table.row(row["token"], named=True)
        is_same = (known["code_system"], known["code"]) == (row["code_system"], row["code"])
        own_title = known["description"] if is_same else ""
        row["description"] = own_title or patient.terminology.describe(row["code_system"], row["code"])
        scale = None if row["unseen"] else vocabulary.scales.get(row["token"])
        row["typical"] = scale and scale.typical
        # A fact such as "ventilated" may come as a 1 for everyone who has it, which is no reading.
        if scale and {*scale.quantiles, *row["values"]} == {1} and not row["unit"]:
            row["values"], row["typical"] = [], None
    return rows


def _named(vocabulary: Vocabulary, token: int) -> str:
    code, description = vocabulary.table.select("code", "description").row(token)
    return f"{code} {description.removesuffix(f'({code})')}".strip()


def _learned_from(run: Run, token: int) -> int:
    """The token itself or, for a rare code with no effect of its own, the category whose patients speak for it."""
    table = run.tokenizer.vocabulary.table
    if run.scorecard is None or (table["patients"][token] or FEW_PATIENTS) >= FEW_PATIENTS:
        return token
    weights = run.scorecard.weights
    common = (above for above in table["lineage"][token] if (table["patients"][above] or 0) >= FEW_PATIENTS)
    category: int = next(common, token)
    return category if np.allclose(weights[token], weights[category], atol=SAME_WEIGHT) else token


def _counting_as_measured(run: Run, patient: Encoded) -> set[int]:
    """Facts that would do half as much with a typical value. Who gets a test can say more than its result."""
    examples = patient.examples
    if run.scorecard is None or LAST not in examples.features:
        return set()
    typical = examples.with_columns(**{name: np.zeros_like(examples.column(name)) for name in (*READINGS, *VARIATION)})
    own, usual = run.scorecard.terms(examples), run.scorecard.terms(typical)
    counts = run.tokenizer.vocabulary.table["patients"].fill_null(0).to_numpy()
    # The scorecard gives no weight to a test that nearly everyone has.
    is_chosen = counts[examples.column(ID)] < ROUTINE_SHARE * counts.max()
    return set(patient.units["fact"].filter(is_chosen & (own * usual >= own**2 / 2) & (np.abs(usual) >= NOTABLE_TERM)))


def _reason(run: Run, predicted: Row, record: Row, as_measured: set[int]) -> Reason:
    vocabulary, token = run.tokenizer.vocabulary, record["token"]
    counts, source = vocabulary.table["patients"], _learned_from(run, token)
    is_rare = source == ANY_CODE or (counts.count() > 0 and (counts[source] or 0) < MIN_COUNT)
    is_borrowed = source != ANY_CODE and (record["unseen"] or source != token)
    twins = [other if one == token else one for one, other in run.card.twins if token in (one, other)]
    was_tested = (run.model_folder / CONFIRMED).exists()
    if not record["values"]:
        predicted = predicted | {"values": [], "typical": None}
    return Reason(
        **predicted,
        read_as=_named(vocabulary, source) if is_borrowed else None,
        patients=None if is_rare else counts[source],
        is_rare=is_rare,
        counts_as_measured=bool(record["values"]) and record["fact"] in as_measured,
        confirmed=run.confirmed.get(token, run.confirmed.get(source, False)) if was_tested else None,
        twins=[_named(vocabulary, twin) for twin in dict.fromkeys(twins)],
    )


def _history(run: Run, encoded: Encoded, records: list[Row], shown: set[int]) -> list[Entry]:
    left_out = omissions(run, encoded, shown)

    def why(record: Row) -> str | None:
        if record["fact"] in shown:
            return None
        return left_out.get(record["fact"]) or why_unread(run, bool(record["values"]))

    kept = (*FACT, "description", "dates", "values", "typical")
    return [Entry(**{name: record[name] for name in kept}, why=why(record)) for record in records]


def patient_page(run: Run, patient: Cohort, predicted: pl.DataFrame, split: str | None) -> PatientPage:
    """`patient` holds one example, and `predicted` its one row."""
    card, prediction, person = run.card, predicted.row(0, named=True), patient.examples.row(0, named=True)
    records = _recorded(run, patient)
    by_fact = {tuple(record[name] for name in FACT): record for record in records}
    reasons = [(reason, by_fact[tuple(reason[name] for name in FACT)]) for reason in prediction["rationale"]]
    (encoded,) = run.tokenizer.encode(patient)
    as_measured = _counting_as_measured(run, encoded)
    return PatientPage(
        patient_id=person["patient_id"],
        index_date=person["index_date"],
        age=person["age"] if card.facts.demographics.has_age else None,
        sex=person["sex"] if card.facts.demographics.sexes else None,
        base_rate=card.outcome.base_rate,
        percentile=card.outcome.percentile(prediction["risk"]),
        rationale=[_reason(run, reason, record, as_measured) for reason, record in reasons],
        history=_history(run, encoded, records, {record["fact"] for _, record in reasons}),
        warnings=_warnings(card, person, prediction, split),
        label=person["label"],
        split=split,
        selects=card.settings.training.selects,
        guaranteed=card.settings.training.guaranteed,
        outcome=risk_of(card.settings),
        names_outcome=names_outcome(card.settings),
        beats_chance=card.outcome.beats_chance,
        earlier={days: prediction[f"{_EARLIER}{days}"] for days, _ in card.outcome.earlier},
        **{name: prediction[name] for name in ("risk", "baseline", "risk_low", "risk_high", "outside_study")},
    )
