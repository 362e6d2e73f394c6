"""The study design, against a slow day-by-day version."""

import datetime as dt

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from ehr_rationale import InputError, prepare, simulate
from ehr_rationale.study import building

OUTCOME, LAST = "I50.9", 30
days = st.integers(0, LAST)
people = st.fixed_dictionaries(
    {
        "events": st.lists(st.tuples(days, st.sampled_from(["I10", "I10", "E11.9", "J44.9", OUTCOME])), max_size=6),
        "index": st.integers(8, 25),
        "spans": st.lists(st.tuples(st.integers(-15, 20), st.integers(0, 45)), min_size=1, max_size=3),
    }
)
designs = st.fixed_dictionaries(
    {
        "lookback": st.none() | st.integers(4, 10),
        "gap": st.integers(0, 3),
        "horizon": st.integers(1, 10),
        "washout": st.none() | st.integers(0, 6),
        "enrolment_gap": st.integers(0, 3),
        "exclude_codes": st.sampled_from([(), ("J44",)]),
    }
)
# Someone whom every design keeps, and someone with the outcome, so that no draw is refused outright.
ANCHORS = [
    {"events": [(9, "I10")], "index": 10, "spans": [(-20, 80)]},
    {"events": [(10, OUTCOME)], "index": 10, "spans": [(-20, 80)]},
]


def day(number):
    return dt.date(2020, 1, 1) + dt.timedelta(number)


def slowly(person, design):
    """The label and history, or None for someone who is left out."""
    index, events = person["index"], person["events"]
    enrolled = {number for start, length in person["spans"] for number in range(start, start + length + 1)}
    for number in sorted(enrolled):
        later = [other for other in enrolled if number < other <= number + design["enrolment_gap"] + 1]
        enrolled |= set(range(number, max(later, default=number)))
    if not enrolled.issuperset(range(index - (design["lookback"] or 0), index + 1)):
        return None
    outcomes, washout = [number for number, code in events if code == OUTCOME], design["washout"]
    if any(number < index and (washout is None or index - number <= washout) for number in outcomes):
        return None
    horizon = range(index, index + design["horizon"])
    is_case = any(number in horizon for number in outcomes)
    if not is_case and not all(number in enrolled and number <= LAST for number in horizon):
        return None
    window = range(index - (design["lookback"] or 1000), index - design["gap"])
    history = {(day(n), code) for n, code in events if n in window and not code.startswith(design["exclude_codes"])}
    return int(is_case), history


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(people, min_size=4, max_size=12), designs)
def test_windows_agree_with_a_row_loop(drawn, design):
    everyone = {f"p{number}": person for number, person in enumerate([*ANCHORS, *drawn])}
    claims = [
        {"patient_id": who, "date": day(n), "code": code} for who, p in everyone.items() for n, code in p["events"]
    ]
    indexes = [{"patient_id": who, "index_date": day(p["index"])} for who, p in everyone.items()]
    spans = [
        {"patient_id": who, "start_date": day(start), "end_date": day(start + length)}
        for who, p in everyone.items()
        for start, length in p["spans"]
    ]
    found = prepare(
        pl.DataFrame(claims), patients=pl.DataFrame(indexes), enrolment=pl.DataFrame(spans), outcome="I50",
        data_end=day(LAST), **design,
    )  # fmt: skip
    actual = {
        who: (rows["label"][0], set(rows.drop_nulls("code").select("date", "code").rows()))
        for (who,), rows in found.cohort.partition_by("patient_id", as_dict=True).items()
    }
    assert actual == {who: kept for who, person in everyone.items() if (kept := slowly(person, design))}
    assert len(found.lost_rows) + found.cohort["code"].count() == len(claims)
    assert found.flow.filter(step="Events kept")["count"].item() == found.cohort["code"].count()


@pytest.fixture(scope="module")
def claims():
    return simulate(200, events=15).cohort.drop("split")


def test_neither_row_order_nor_sharding_changes_the_cohort(claims, monkeypatch):
    whole = prepare(claims, gap=30)
    monkeypatch.setattr(building, "SHARD_ENTRIES", 500)
    sharded = prepare(claims.sample(fraction=1, shuffle=True, seed=0), gap=30)
    assert_frame_equal(sharded.cohort, whole.cohort)
    assert_frame_equal(sharded.flow, whole.flow)


def test_a_prepared_cohort_prepares_to_itself(claims):
    once = prepare(claims, lookback=100).cohort
    assert once["code"].has_nulls()
    assert_frame_equal(prepare(once).cohort, once)


def test_the_index_date_can_follow_a_code(write):
    path = write("patient_id,code,date a,E119,2020-01-05 a,E119,2020-03-01 a,I10,2020-02-01 b,I10,2020-01-01")
    assert prepare(path, index_codes="E11").cohort.select("code", "index_date").rows() == [
        ("E11.9", dt.date(2020, 1, 6))
    ]


def test_a_patient_with_two_index_dates_is_in_one_split(claims):
    twice = pl.concat([claims, claims.with_columns(pl.col("index_date").dt.offset_by("100d"))])
    for how in ("patient", "time"):
        cohort = prepare(twice, split_by=how).cohort
        assert (cohort.n_unique(["patient_id", "index_date"]), cohort.n_unique(["patient_id", "split"])) == (400, 200)


def test_a_patient_given_in_two_splits_is_refused(write):
    with pytest.raises(InputError, match="Patient a has rows in two splits"):
        prepare(write("patient_id,code,split a,I10,train a,E119,test"))


def test_a_split_depends_on_the_id_and_split_seed_alone(claims):
    def splits(frame, **options):
        return dict(prepare(frame, **options).cohort.select("patient_id", "split").rows())

    everyone = splits(claims)
    assert splits(claims.head(500), seed=3).items() <= everyone.items()
    assert splits(claims, split_seed=1) != everyone


def test_splits_by_time_and_by_site(claims):
    periods = prepare(claims, split_by="time").cohort.sort("index_date")["split"].rle().struct.field("value")
    assert periods.to_list() == ["train", "val", "test"]
    by_site = prepare(claims.with_columns(clinic=pl.col("patient_id").str.tail(1)), split_by="clinic").cohort
    assert (by_site.n_unique(["clinic", "split"]), by_site["split"].n_unique()) == (10, 3)
