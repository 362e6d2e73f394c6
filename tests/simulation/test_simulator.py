"""What the simulator says it planted is there."""

import hashlib
import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.special import logit

from ehr_rationale import InputError, simulate
from ehr_rationale.cli.commands import simulate as command
from ehr_rationale.simulation.sites import SHORTCUTS


def test_a_seed_gives_the_cohort_that_it_always_gave():
    frames = (frame.with_columns(pl.col("^true_risk$").round(9)) for frame in simulate(300, events=20))
    digest = hashlib.sha256("".join(frame.write_csv() for frame in frames).encode())
    assert digest.hexdigest().startswith("9f89fe2e3692c818")


def test_labs_move_the_risk_in_the_shapes_stated():
    plain, sample = simulate(3000, events=10), simulate(3000, events=10, measurements=True)
    added = logit(sample.patients["true_risk"].to_numpy()) - logit(plain.patients["true_risk"].to_numpy())
    people = sample.patients.select("patient_id", added=added)
    courses = sample.cohort.drop_nulls("value").group_by("patient_id", "code")
    courses = courses.agg(
        last=pl.col("value").last(), rise=pl.col("value").log().last() - pl.col("value").log().first()
    )

    def by_fifth(code, feature):
        lab = courses.filter(code=code).join(people, on="patient_id").sort(feature)["added"].to_numpy()
        means = np.array([fifth.mean() for fifth in np.array_split(lab, 5)])
        return means - means[2]

    assert by_fifth("sodium", "last")[[0, 4]].min() > 0.8
    for code, feature in [("creatinine", "rise"), ("hba1c", "last")]:
        assert (np.diff(by_fifth(code, feature)) > 0.2).all()
    for code, feature in [("creatinine", "last"), ("albumin", "last")]:
        assert abs(by_fifth(code, feature)).max() < 0.3
    assert set(sample.causes["code"]) - set(plain.causes["code"]) == {"sodium", "creatinine", "hba1c"}


def courses_of(days):
    """By the sentences in the roles file. `days` has each code's days, as numbers."""

    def gaps(first, second):
        return [later - earlier for earlier in days.get(first, []) for later in days.get(second, [])]

    return [
        any(gap > 0 for gap in gaps("H43.13", "Z79.01")),
        any(0 < gap <= 60 for gap in gaps("H35.63", "H54.7")),
        "R94.111" in days and not any(gap > 0 for gap in gaps("R94.111", "Z09")),
        len(days.get("H57.13", [])) == 3 and max(gaps("H57.13", "H57.13")) <= 90,
    ]


def planted_courses(sample):
    by_code = sample.cohort.group_by("patient_id", "code").agg(pl.col("date").cast(int))
    days = {who: dict(rows) for who, rows in by_code.rows_by_key("patient_id").items()}
    return np.array([courses_of(days.get(who, {})) for who in sample.patients["patient_id"]])


def test_courses_add_exactly_their_effects_and_shuffled_dates_hide_them():
    plain, sample = simulate(2000, events=20), simulate(2000, events=20, courses=True)
    added = logit(sample.patients["true_risk"].to_numpy()) - logit(plain.patients["true_risk"].to_numpy())
    holds = planted_courses(sample)
    assert np.ptp(added - holds @ [1.8, 2.2, 1.8, 1.8]) < 1e-6
    assert sample.causes.filter(code="H54.7")["patient_id"].n_unique() == holds[:, 1].sum() > 200
    shuffled = simulate(2000, events=20, courses=True, shuffle_dates=True)
    assert shuffled.patients.equals(sample.patients)
    assert planted_courses(shuffled)[holds[:, 0], 0].mean() == pytest.approx(0.5, abs=0.1)


def test_shortcuts_follow_the_label_except_at_the_new_site():
    cohort, causes, patients = simulate(5000, events=10, sites=6)
    known, new = patients.filter(pl.col("split") != "test"), patients.filter(split="test")
    assert (known["site"].n_unique(), set(new["site"])) == (6, {"hospital 7"})
    for code in SHORTCUTS.values():
        has = pl.col("patient_id").is_in(cohort.filter(code=code)["patient_id"].implode())
        gap = has.filter(label=1).mean() - has.filter(label=0).mean()
        assert known.select(gap).item() > 0.1
        assert abs(new.select(gap).item()) < 0.07
        assert code not in causes["code"]


def test_follow_up_has_the_shares_asked_for_and_the_ill_leave_sooner():
    cohort, _, patients = simulate(8000, events=10, censored=0.5, horizon=100)
    is_early = pl.col("followup_days") < 100
    lost = is_early & (pl.col("event") == 0)
    assert patients.select(lost.mean()).item() == pytest.approx(0.5, abs=0.02)
    risks = patients.select(lost=pl.col("true_risk").filter(lost).mean(), kept=pl.col("true_risk").filter(~lost).mean())
    assert risks["lost"].item() > risks["kept"].item() + 0.02
    assert "label" not in cohort.columns


def test_with_nobody_lost_the_outcomes_by_the_horizon_are_the_labels():
    patients = simulate(8000, events=10, censored=0, death_rate=0.2).patients
    early = patients.select(event=pl.col("event") * (pl.col("followup_days") < 365))["event"]
    assert ((early == 1) == (patients["label"] == 1)).all()
    assert (early == 2).mean() == pytest.approx(0.2, abs=0.02)
    assert patients["label"].mean() == pytest.approx(patients["true_risk"].mean(), abs=0.015)


def test_rates_that_cannot_both_hold_are_refused():
    with pytest.raises(InputError, match="--death-rate"):
        simulate(10, events=10, case_rate=0.6, death_rate=0.5)


def test_the_roles_file_names_everything_planted(tmp_path):
    flags = "--patients 50 --events 10 --disease random --courses --measurements --sites 3 --censored 20%"
    assert CliRunner().invoke(command.simulate, [*flags.split(), "--out", str(tmp_path / "all.csv")]).exit_code == 0
    roles = json.loads((tmp_path / "all_roles.json").read_text())
    assert set(roles["measurements"].values()) < set(roles["causes"])
    assert {code for codes in roles["patterns"].values() for code in codes} < set(roles["causes"])
    assert set(roles["shortcuts"].values()) < set(roles["proxies"])
