import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ehr_rationale import RunError, drivers, evaluate, explain, predict, report, train

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("saved", sorted(FIXTURES.glob("format-?")), ids=lambda path: path.name)
def test_a_run_and_a_cohort_saved_by_an_earlier_release_open_whole(saved):
    expected = pl.read_parquet(saved / "run/predictions.parquet")
    found = predict(saved / "cohort.parquet", run=saved / "run")
    np.testing.assert_allclose(found["risk"], expected["risk"], atol=1e-5)
    assert explain("P000003", run=saved / "run").risk == expected["risk"][3]
    assert evaluate(saved / "run")["auc"] > 0.6
    assert len(drivers(saved / "run"))
    assert report("report.html", run=saved / "run").exists()


def test_patient_files_are_for_their_owner_only(planted, run, ehr_rat):
    planted.cohort.head(300).write_csv("new.csv")
    for verb in (f"predict --run {run}", "prepare", f"worklist --run {run}"):
        ehr_rat(f"{verb} --cohort new.csv --out out/{verb.split()[0]}.csv")
    files = [path for path in (*run.rglob("*"), *Path("out").iterdir()) if path.is_file()]
    assert len(files) > 10
    assert {path.stat().st_mode & 0o077 for path in (run, *files)} == {0}


def test_the_model_holds_no_patient_id_and_no_rare_code(small):
    rare = pl.when(pl.col("patient_id") == "P000001").then(pl.lit("B55.0")).otherwise("code")
    cohort = small.cohort.with_columns(code=rare, split=pl.col("split").replace("test", "train"))
    model = train(cohort, epochs=1, audit=False) / "model"
    for path in model.iterdir():
        content = pl.read_parquet(path).write_json().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"B55.0" not in content
        assert not any(patient.encode() in content for patient in small.patients["patient_id"])


def test_the_model_folder_serves_alone(planted, run, predicted):
    alone, patient = shutil.copytree(run / "model", "elsewhere"), predicted["patient_id"][0]
    page = explain(patient, run=alone, cohort=planted.cohort.filter(patient_id=patient).drop("label"))
    assert page.risk == pytest.approx(predicted["risk"][0], abs=1e-5)
    with pytest.raises(RunError, match="model on its own"):
        explain(patient, run=alone)


@pytest.mark.parametrize("name", ["model/weights.safetensors", "predictions.parquet", "run.json", "model/model.json"])
def test_a_damaged_run_is_refused(run, name):
    file = Path(shutil.copytree(run, "copy")) / name
    file.write_bytes(file.read_bytes()[:-40] + b"x" * 40)
    with pytest.raises(RunError, match="damaged"):
        explain("P000003")


def test_a_newer_format_is_refused(run):
    manifest = Path(shutil.copytree(run, "copy")) / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(RunError, match="Upgrade"):
        evaluate()
