"""Code vectors from unlabelled histories."""

import numpy as np
import polars as pl
import pytest

from ehr_rationale import InputError, pretrain
from ehr_rationale.pretraining import vectors
from ehr_rationale.pretraining.vectors import FILE, CodeVectors
from ehr_rationale.study import building

HEART = ["I50.9", "I48.91", "N18.3", "J81.1", "R60.0"]
BIRTH = ["O80", "Z37.0", "D64.9", "K21.9", "F32.9"]


def claims(*more):
    """Two kinds of patient, each with three of their kind's five codes."""
    random = np.random.default_rng(0)
    rows = [
        (f"person{n}", str(code), "ICD10CM", "train")
        for n in range(200)
        for code in random.choice(HEART if n % 2 else BIRTH, 3, replace=False)
    ]
    return pl.DataFrame([*rows, *more], schema=["patient_id", "code", "code_system", "split"], orient="row")


def learned(cohort, out="vectors", **options):
    found = CodeVectors.load(pretrain(cohort, out=out, **options))
    return dict(zip(found.codes["code"], found.vectors, strict=True))


def test_codes_of_like_patients_are_close_and_sums_have_unit_spread():
    found = learned(claims())
    unit = {code: vector / np.linalg.norm(vector) for code, vector in found.items()}
    within = min(unit[HEART[0]] @ unit[code] for code in HEART)
    between = max(unit[HEART[0]] @ unit[code] for code in BIRTH)
    assert within > between + 0.1
    sums = [sum(found[code] for code in codes) for _, codes in claims().group_by("patient_id").agg("code").rows()]
    assert np.var(sums, axis=0).mean() == pytest.approx(1, abs=1e-3)


def test_no_patient_and_no_rare_code_is_named(tmp_path):
    rare = [(f"person{n}", "E84.0", "ICD10CM", "train") for n in range(10)]
    found = learned(claims(*rare, ("person10", "E84.9", "ICD10CM", "train")))
    assert "E84" in found
    saved = b"".join(path.read_bytes() for path in (tmp_path / "vectors").iterdir())
    assert b"E84.0" not in saved
    assert b"person" not in saved
    assert [path.name for path in tmp_path.iterdir()] == ["vectors"]


def test_one_patient_at_many_index_dates_is_one_patient():
    cohort = claims(("person0", "E84.0", "ICD10CM", "train")).with_columns(date=pl.date(2019, 1, 1))
    dates = pl.DataFrame({"index_date": [f"2020-{month:02}-01" for month in range(1, 13)]})
    assert "E84.0" not in learned(cohort, patients=cohort.select("patient_id").unique().join(dates, how="cross"))


def test_only_marked_test_patients_are_left_out(caplog):
    held_out = [(f"other{n}", code, "ICD10CM", "test") for n in range(20) for code in ("E84.0", "I50.9")]
    found, plain = learned(claims(*held_out)), learned(claims().drop("split"), out="plain")
    assert "20 patients marked split=test" in caplog.text
    assert found.keys() == plain.keys()
    np.testing.assert_allclose(found["I50.9"] @ found["N18.3"], plain["I50.9"] @ plain["N18.3"], atol=1e-4)
    assert CodeVectors.load("plain").about["patients"] == 200


def test_both_eras_count_towards_one_code():
    earlier = [(f"person{n}", "401.9", "ICD9CM", "train") for n in range(6)]
    later = [(f"person{n}", "I10", "ICD10CM", "train") for n in range(6, 12)]
    assert "I10" in learned(claims(*earlier, *later))


def test_shards_do_not_change_the_result(monkeypatch):
    whole = learned(claims())
    monkeypatch.setattr(building, "SHARD_ENTRIES", 200)
    np.testing.assert_allclose(learned(claims(), out="sharded")["I50.9"], whole["I50.9"], atol=1e-5)


def test_too_few_patients_leave_nothing_behind(tmp_path):
    with pytest.raises(InputError, match="nothing to learn from these 4 patients"):
        pretrain(claims().head(12), out="vectors")
    assert not list(tmp_path.iterdir())


def test_a_study_config_may_be_given(write, caplog):
    config = write('outcome = ["I50"]\nhorizon = 30\nexclude_codes = ["I48"]\n', "study.toml")
    assert "I48.91" not in learned(claims(), config=config)
    assert "do not apply to pretraining: horizon, outcome" in caplog.text


def test_saved_vectors_are_never_overwritten_and_damage_is_seen(monkeypatch):
    folder = pretrain(claims(), out="vectors")
    with pytest.raises(InputError, match="not an empty folder"):
        pretrain(claims(), out=folder)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Upgrade"):
        patch.setattr(vectors, "FORMAT", 0)
        CodeVectors.load(folder)
    saved = (folder / FILE).read_bytes()
    for damaged in (saved.replace(b"I50.9", b"I50.1"), saved[:-10]):
        (folder / FILE).write_bytes(damaged)
        with pytest.raises(InputError, match="not as it was saved"):
            CodeVectors.load(folder)


def test_the_command_says_what_it_saved(ehr_rat):
    claims().write_csv("claims.csv")
    said = " ".join(ehr_rat("pretrain --cohort claims.csv --out vectors").output.split())
    assert f"{len(CodeVectors.load('vectors').codes)} codes and ancestors, from 200 patients" in said
