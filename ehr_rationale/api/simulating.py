"""`simulate`: a cohort whose causes are known."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.exports import check_output, write_frames
from ehr_rationale.files import write_json
from ehr_rationale.settings.base import validated
from ehr_rationale.simulation.recipe import Recipe
from ehr_rationale.simulation.simulator import Sample, Simulator


def _simulator(options: Mapping[str, Any]) -> Simulator:
    return Simulator(validated(Recipe, {name: value for name, value in options.items() if value is not None}))


def simulate(patients: int = 4000, *, shifted: bool = False, **options: Any) -> Sample:
    """The `cohort`, the `causes` that set each label, and the `patients` with their true risk.

    Options are `case_rate`, `events`, `signal`, `disease` and `seed`; `courses`, `shuffle_dates`, `measurements` and
    `sites`; and `time_to_event` with `horizon`, `censored`, `censoring_by_illness` and `death_rate`. With `shifted`,
    a test set a fifth of the size in which proxies no longer follow their causes.
    """
    chunks = _simulator(options | {"patients": patients}).chunks(shifted)
    return Sample(*(pl.concat(frames) for frames in zip(*chunks, strict=True)))


def simulate_to(out: Path, options: Mapping[str, Any]) -> list[Path]:
    """As `simulate`, to files named after `out`, at any size. Returns what was written."""
    check_output(out)
    simulator, written = _simulator(options), []
    stem = Path(out.name.removesuffix(".gz")).stem
    for shifted in (False, True):
        truths: list[tuple[pl.DataFrame, pl.DataFrame]] = []
        name = f"{stem}_shifted" if shifted else stem
        paths = [out.with_name(name + part + out.name.removeprefix(stem)) for part in ("", "_causes", "_patients")]
        write_frames(_cohorts(simulator.chunks(shifted), truths), paths[0])
        for path, frames in zip(paths[1:], zip(*truths, strict=True), strict=True):
            write_frames(frames, path)
        written += paths
    written.append(out.with_name(f"{stem}_roles.json"))
    write_json(written[-1], simulator.roles)
    return written


def _cohorts(chunks: Iterator[Sample], truths: list[tuple[pl.DataFrame, pl.DataFrame]]) -> Iterator[pl.DataFrame]:
    """The large table streams to disk, while the two small ones are set aside."""
    for chunk in chunks:
        truths.append((chunk.causes, chunk.patients))
        yield chunk.cohort
