import datetime as dt

import polars as pl
import pytest

from ehr_rationale import prepare
from ehr_rationale.errors import InputError
from tests.layouts.cohorts import by_patient, rows

NOON = dt.datetime(2020, 1, 14, 12)
HOUR = dt.timedelta(hours=1)


def save(name, **columns):
    pl.DataFrame(columns).with_columns(subject_id=1).write_parquet(f"m/{name}.parquet", mkdir=True)


@pytest.fixture(autouse=True)
def events(in_own_folder):
    codes = ["EYES//BROWN", "ICD10CM//E119", "LAB//7//mg/dL", "LAB//7//mg/dL"]
    values = pl.Series([None, None, 1.1, 2.2], dtype=pl.Float32)
    save("data/train/0", time=[None, NOON - HOUR, NOON, NOON + HOUR], code=codes, numeric_value=values)


def test_values_and_static_facts_with_no_birth():
    assert rows(prepare("m"), "value", "unit", "time")[:2] == [(1.1, "mg/dL", "12:00:00"), (2.2, "mg/dL", "13:00:00")]
    assert by_patient(prepare("m", covariates="EYES"), "EYES") == {"1": "BROWN"}


def test_each_example_sees_up_to_its_own_prediction_time(write):
    labels = write("subject_id,prediction_time,boolean_value 1,2020-01-14T12:00:00,true 1,2020-01-20T08:00:00,false")
    found = rows(prepare("m", patients=labels), "label", "value", "date")
    assert [(label, value) for label, value, _ in found if value] == [(0, 1.1), (0, 2.2), (1, 1.1)]
    assert {date for *_, date in found} == {"2020-01-14"}


@pytest.mark.parametrize("shape", ["labels/{}/0", "task_labels/{}/train/0", "labels/{}"])
def test_tasks_are_never_pooled(shape):
    save(shape.format("death"), prediction_time=[NOON], boolean_value=[False])
    save(shape.format("readmission"), prediction_time=[NOON + 48 * HOUR], boolean_value=[True])
    with pytest.raises(InputError, match="death, readmission"):
        prepare("m")
    assert by_patient(prepare("m", task="readmission"), "label") == {"1": 1}


@pytest.mark.parametrize("shard", ["held_out/labels_B", "labels_B.parquet", "part-00001.snappy"])
def test_shards_of_one_task_are_one_task(shard):
    save("labels/train/0", prediction_time=[NOON], boolean_value=[False])
    save(f"labels/{shard}", prediction_time=[NOON + 48 * HOUR], boolean_value=[True])
    assert set(prepare("m").cohort["label"]) == {0, 1}


def test_code_metadata_gives_parents():
    codes = pl.DataFrame({"code": ["LAB//7//mg/dL", "EYES//BROWN"], "parent_codes": [["LOINC/2160-0"], []]})
    codes.write_parquet("m/metadata/codes.parquet", mkdir=True)
    assert rows(prepare("m", exclude_codes="LOINC:2160-0"), "code") == [("E11.9",)]
