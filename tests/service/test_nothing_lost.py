"""No command destroys what it reads, trusts a changed model, or leaves patient data behind."""

import json
import os
import random
import re
import shutil
import signal
from pathlib import Path

import polars as pl
import pytest

from ehr_rationale import RunError, predict, worklist
from ehr_rationale.drafts import LOCK, draft_folder
from ehr_rationale.exports import write_frames
from ehr_rationale.manifest import seal, unseal
from tests.service.conftest import FORMAT_1, first

METHODS = FORMAT_1.with_name("format-1-methods")
resource = pytest.importorskip("resource", reason="needs POSIX signals, links and limits")


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def desk(write):
    shutil.copytree(FORMAT_1 / "run", "run")
    write("code I50", "codes.csv")
    write('[definitions]\nfailure = [{ codes = ["codes.csv"] }]\n', "study.toml")
    write("patient_id,risk,rationale", "earlier.csv")
    Path("in").mkdir()
    pl.read_parquet(FORMAT_1 / "cohort.parquet").write_csv("in/claims.csv")
    Path("link.csv").symlink_to("in/claims.csv")
    Path("twin.csv").hardlink_to("in/claims.csv")


@pytest.mark.parametrize(
    "command",
    [
        *(f"{verb} --cohort in --out in/claims.csv" for verb in ("predict", "worklist", "prepare", "drivers")),
        *(f"predict --cohort in/claims.csv --out {out}" for out in ("link.csv", "twin.csv", "in/../in/claims.csv")),
        "prepare --cohort in --out in/clean.csv",
        "train --cohort in --out in/run",
        "predict --cohort in --patients earlier.csv --out earlier.csv",
        "predict --cohort in --enrolment earlier.csv --out earlier.csv",
        "predict --cohort in --vocabulary codes.csv --out codes.csv",
        "prepare --cohort in --config study.toml --out codes.csv",
        "prepare --cohort in --outcome codes.csv --out codes.csv",
        "worklist --since earlier.csv --out earlier.csv",
        *(
            f"{verb} --out run/predictions.parquet"
            for verb in ("predict --cohort in", "worklist", "drivers", "simulate")
        ),
        "predict --cohort in --out run/model/vocabulary.parquet",
        "prepare --cohort in --out run/cohort/events-0001.parquet",
        "plan --cohort in --out run/run.json",
    ],
)
def test_an_output_never_replaces_an_input_or_a_runs_file(desk, ehr_rat, command):
    before = everything()
    assert re.search("an input|files of the run", ehr_rat(command, fails=True).stderr)
    assert everything() == before


def test_an_earlier_output_is_replaced_and_may_be_kept_in_the_run(desk, ehr_rat):
    for top in (1, 2):
        ehr_rat(f"worklist --top {top} --out run/list.csv")
    assert len(pl.read_csv("run/list.csv")) == 2


@pytest.mark.parametrize("name", ["model.json", "profile.json", "rivals.json"])
@pytest.mark.parametrize("opened", ["run", "run/model"])
def test_one_changed_digit_in_a_model_is_refused(small, small_run, name, opened):
    file = Path(shutil.copytree(small_run, "run")) / "model" / name
    file.write_text(re.sub(r'(": ?-?)0\.', r"\g<1>1.", file.read_text(), count=1))
    with pytest.raises(RunError, match=f"{name} is not as it was saved"):
        predict(first(small.cohort, 3), run=opened)


@pytest.mark.parametrize("size", [1, 33 << 20])
def test_one_flipped_bit_is_found_in_a_file_of_any_size(size):
    file, content, rng = Path("predictions.parquet"), bytearray(size), random.Random(0)
    file.write_bytes(content)
    seal(Path("run.json"), [file], {})
    unseal(Path("run.json"))
    content[rng.randrange(size)] ^= 1 << rng.randrange(8)
    file.write_bytes(content)
    with pytest.raises(RunError, match="not as it was saved"):
        unseal(Path("run.json"))


def test_no_control_character_reaches_a_csv_and_no_two_ids_become_one():
    texts = [f"{chr(number)}[31m" for number in (0, 7, 8, 0x1B, 0x7F, 0x9B, 0x202E)]
    frame = pl.DataFrame(
        {"id\x1b": texts, "kind": pl.Series(texts, dtype=pl.Categorical), "list": [[t] for t in texts]}
    )
    write_frames([frame], Path("out.csv"))
    assert Path("out.csv").read_text(encoding="utf-8").replace("\n", "").isprintable()
    written = pl.read_csv("out.csv")
    assert written[:, 0].n_unique() == len(texts)
    assert [json.loads(cell)[0] for cell in written["list"]] == texts


@pytest.mark.parametrize("pair", [("new", "other"), ("new", "vib"), ("vib", "new"), ("vib", "full"), ("vib", "study")])
def test_another_runs_model_is_refused(small_run, measured_run, pair):
    own, other = ({"new": small_run, "other": measured_run}.get(name, METHODS / name) for name in pair)
    shutil.copytree(own, "run", ignore=shutil.ignore_patterns("model"))
    shutil.copytree(other / "model", "run/model")
    with pytest.raises(RunError, match=r"damaged.*model"):
        worklist("run")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("command", ["predict --out out.csv", "prepare --out out.csv", "recalibrate --out site"])
def test_a_signal_while_writing_leaves_no_draft(desk, ehr_rat, monkeypatch, name, command):
    def stop(_):
        assert signal.getsignal(signal.Signals[name]) != signal.SIG_DFL
        signal.raise_signal(signal.Signals[name])

    before, inherited = everything(), signal.signal(signal.Signals[name], signal.SIG_DFL)
    monkeypatch.setattr(os, "fsync", stop)
    try:
        assert ehr_rat(f"{command} --cohort in", fails=True).exit_code == 128 + signal.Signals[name]
    finally:
        signal.signal(signal.Signals[name], inherited)
    assert everything() == before


def test_a_killed_writers_draft_is_swept_by_the_next_and_a_live_one_is_not(write):
    write("", f".draft-killed/{LOCK}")
    dead = write("patient_id P1", ".draft-killed/claims.csv")
    with draft_folder(Path("one.csv")) as live, draft_folder(Path("two.csv")):
        assert live.exists()
        assert not dead.parent.exists()


@pytest.mark.parametrize(
    "command",
    ["predict --out earlier.csv", "predict --out x.parquet", "prepare --out x.csv", "recalibrate --out x", "train"],
)
def test_a_full_disk_is_named_as_the_cause_and_nothing_is_lost(desk, ehr_rat, command):
    before, limits = everything(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        result = ehr_rat(f"{command} --cohort in", fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.search("Cannot write .*Free some space", result.stderr)
    assert everything() == before
