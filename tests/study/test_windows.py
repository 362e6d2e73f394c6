"""The windows, against a slow loop over a coarse clock, so that most events lie on an edge."""

import datetime as dt
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ehr_rationale import InputError, histories, prepare
from ehr_rationale.api.histories import Rows
from ehr_rationale.api.inputs import Claims
from ehr_rationale.settings import Settings, resolve
from ehr_rationale.study import windows
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.flow import Flow
from tests.study.test_rules import table

START, OUTCOME, LAST_DAY = dt.datetime(2020, 1, 1), "I50.9", 9
HOUR, DAY, TICK = dt.timedelta(hours=1), dt.timedelta(days=1), dt.timedelta(microseconds=1)


def drawn_person(draw, step):
    def event():
        day = START + draw.randint(0, LAST_DAY) * DAY
        time = None if step == 24 or draw.random() < 0.3 else dt.time(draw.randrange(0, 24, step))
        return day.date(), time, draw.choice(["I10", "I10", "E11.9", "E11.9", "J44.9", OUTCOME])

    first_days = [draw.randint(-4, 5) for _ in range(draw.randint(1, 3))]
    return {
        "events": [event() for _ in range(draw.randint(0, 9))],
        "indexes": {START + draw.randrange(72, 192, step) * HOUR for _ in range(3)},
        "spans": [(first, first + draw.randint(0, 12)) for first in first_days],
    }


def drawn_design(draw, step):
    def length(least, most):
        hours = step * draw.randint(least, most)
        return hours // 24 if step == 24 else f"{hours}h"

    return {
        "lookback": draw.choice([None, length(3, 5)]),
        "gap": length(0, 2),
        "horizon": length(1, 4),
        "washout": draw.choice([None, length(0, 4)]),
        "enrolment_gap": draw.randint(0, 2),
        "exclude_codes": draw.choice([(), ("J44",)]),
    }


def slowly(person, index, design, includes_index):
    """The label and history, or None for an example that is left out."""
    lookback, gap, horizon, washout = (
        int(given[:-1]) * HOUR if isinstance(given, str) else given if given is None else given * DAY
        for given in map(design.get, ("lookback", "gap", "horizon", "washout"))
    )
    unseen = index + TICK if includes_index else index
    known = {
        event: dt.datetime.combine(event[0], dt.time.max if event[1] is None else event[1])
        for event in person["events"]
    }
    enrolled = {day for first, last in person["spans"] for day in range(first, last + 1)}
    for day in sorted(enrolled):
        enrolled |= set(range(day, max(d for d in enrolled if d <= day + design["enrolment_gap"] + 1)))
    if not enrolled.issuperset(range((unseen - (lookback or 0 * DAY) - START).days, (unseen - START).days + 1)):
        return None
    outcomes = [moment for event, moment in known.items() if event[2] == OUTCOME]
    if any(moment < unseen and (washout is None or unseen - moment <= washout) for moment in outcomes):
        return None

    def is_seen_to(moment):
        return all(
            day in enrolled and day <= LAST_DAY for day in range((unseen - START).days, (moment - START).days + 1)
        )

    is_case = any(unseen <= moment < unseen + horizon and is_seen_to(moment) for moment in outcomes)
    label = 1 if is_case else 0 if is_seen_to(unseen + horizon - TICK) else None
    history = {event for event, moment in known.items() if unseen - (lookback or 99 * DAY) <= moment < unseen - gap}
    return label, {event for event in history if not event[2].startswith(design["exclude_codes"])}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("step", "column"), [(24, "index_date"), (6, "index_date"), (6, "prediction_time")])
def test_windows_agree_with_a_slow_loop(step, column, seed):
    draw = random.Random(seed)
    design, people = drawn_design(draw, step), {f"p{number}": drawn_person(draw, step) for number in range(150)}

    def frame(part, columns, cells):
        rows = [(who, *cells(item)) for who, person in people.items() for item in person[part]]
        return pl.DataFrame(rows, {"patient_id": pl.String, **columns}, orient="row")

    claims = frame("events", {"date": pl.Date, "time": pl.Time, "code": pl.String}, tuple)
    spans = frame("spans", {"start_date": pl.Date, "end_date": pl.Date}, lambda s: [START.date() + d * DAY for d in s])
    found = prepare(
        claims.drop("time") if step == 24 else claims,
        patients=frame("indexes", {column: pl.Datetime}, lambda index: [index]),
        enrolment=spans,
        outcome="I50", data_end=START.date() + LAST_DAY * DAY, **design,
    )  # fmt: skip
    assert found.cohort["index_date"].dtype == (pl.Date if step == 24 else pl.Datetime("us"))
    cohort = pl.concat([found.cohort, claims.select("time").clear()], how="diagonal").cast({"index_date": pl.Datetime})
    actual = {
        example: (rows["label"][0], set(rows.drop_nulls("code").select("date", "time", "code").rows()))
        for example, rows in cohort.partition_by("patient_id", "index_date", as_dict=True).items()
    }
    expected = {
        (who, index): slowly(person, index, design, column == "prediction_time")
        for who, person in people.items()
        for index in person["indexes"]
    }
    assert actual == {example: kept for example, kept in expected.items() if kept}
    assert found.flow.filter(step="Events kept")["count"].item() == cohort["code"].count()
    assert_frame_equal(prepare(found.cohort).cohort, found.cohort)


STAY = table(
    "patient_id,date,code a,2020-01-01T08:00,I10 a,2020-01-01T12:00,E11.9 a,2020-01-01T15:00,I10 "
    "a,2020-01-01T20:00,I50.9 a,2019-12-31,J44.9"
)


def codes_by_index(cohort):
    return dict(cohort.group_by(pl.col("index_date").cast(pl.String).str.head(16)).agg("code").rows())


def test_an_index_time_for_everyone_leaves_out_its_own_moment():
    assert codes_by_index(prepare(STAY, index_date="2020-01-01 12:00").cohort) == {"2020-01-01 12:00": ["J44.9", "I10"]}


def test_an_index_event_sets_the_next_day_or_with_hours_its_own_moment():
    study = {"index_codes": "I10", "index_every": True}
    assert list(codes_by_index(prepare(STAY, **study).cohort)) == ["2020-01-02"]
    found = prepare(STAY, **study, lookback="4h", outcome="I50", horizon="5h").cohort
    assert codes_by_index(found) == {"2020-01-01 08:00": ["I10"], "2020-01-01 15:00": ["E11.9", "I10"]}
    assert found.unique("index_date", maintain_order=True)["label"].to_list() == [0, 1]


def test_the_time_before_the_index_is_exact_and_survives_saving(tmp_path):
    read = Claims(STAY).read(resolve({"index_date": "2020-01-01 18:00"}), Flow())
    read.save(tmp_path)
    rows = Rows.of(histories(STAY, index_date="2020-01-01 18:00")[0].to_pandas())
    for cohort in (read, Cohort.load(tmp_path, [], True), rows.cohort()):
        (part,) = cohort.parts()
        assert (windows.time_before(part.events, part.examples) * 24).to_list() == pytest.approx([18, 10, 6, 3])
        assert windows.days_before(part.events, part.examples).to_list() == [1, 0, 0, 0]


def test_a_cohort_of_format_2_opens_with_its_prediction_times_and_its_events_in_order(tmp_path):
    read = Claims(STAY, table("patient_id,prediction_time a,2020-01-01T15:00")).read(resolve({}), Flow())
    read.save(tmp_path)
    read.examples.with_columns(index_date=dt.date(2020, 1, 2)).write_parquet(tmp_path / "examples.parquet")
    read.shards[0].sort("date", "code_id", "time").sink_parquet(tmp_path / "events-0000.parquet")
    (part,) = Cohort.load(tmp_path, [], True).parts()
    assert (windows.time_before(part.events, part.examples) * 24).to_list() == pytest.approx([15, 7, 3, 0])
    assert windows.days_before(part.events, part.examples).to_list() == [2, 1, 1, 1]


@pytest.mark.parametrize(("given", "days"), [("12h", 0.5), ("48 hours", 2.0), ("30", 30), (30.0, 30), ("7d", 7)])
def test_a_window_is_saved_as_it_was_given(given, days):
    design = Settings.model_validate_json(resolve({"lookback": given}).model_dump_json()).design
    assert (design.lookback, design.has_hours) == (days, isinstance(days, float))


@pytest.mark.parametrize(
    "bad", [{"gap": "2w"}, {"gap": "-1h"}, {"lookback": "0h"}, {"index_date": "2020-01-01T12:00Z"}]
)
def test_a_time_that_could_be_misread_is_refused(bad):
    with pytest.raises(InputError, match="Bad setting"):
        resolve(bad)
