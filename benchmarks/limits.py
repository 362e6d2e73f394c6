"""What `prepare` costs on small files that reach a stated limit, beside a plain three-row file."""

import datetime as dt
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.results import Results
from benchmarks.scale import command

EVENTS, INDEX_DATES, CODES_A_DAY, COLUMNS = 199_000, 500, 50, 5_000
FIRST_DAY = dt.date(2010, 1, 1)
Arguments = list[object]


def _saved(path: Path, lines: list[str]) -> Path:
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def _three_rows(folder: Path, extra: dict[str, str]) -> Arguments:
    header = ",".join(["patient_id", "date", "code", *extra])
    rows = [",".join([patient, "2020-01-14", "I10", *extra.values()]) for patient in "abc"]
    return ["--cohort", _saved(folder / "claims.csv", [header, *rows])]


def _long_record(folder: Path, *options: object) -> Arguments:
    def day(number: int) -> dt.date:
        return FIRST_DAY + dt.timedelta(number)

    claims = [f"a,{day(n // CODES_A_DAY)},LOCAL,X{n % CODES_A_DAY}" for n in range(EVENTS)]
    step = EVENTS // CODES_A_DAY // INDEX_DATES
    dates = [f"a,{day(step * (n + 1))},{n % 2}" for n in range(INDEX_DATES)]
    return [
        *("--cohort", _saved(folder / "claims.csv", ["patient_id,date,code_system,code", *claims])),
        *("--patients", _saved(folder / "patients.csv", ["patient_id,index_date,label", *dates])),
        *options,
    ]


FILES: dict[str, Callable[[Path], Arguments]] = {
    "three rows": lambda folder: _three_rows(folder, {}),
    "5,000 columns, unused": lambda folder: _three_rows(folder, {f"x{n}": "7" for n in range(COLUMNS - 3)}),
    "5,000 columns of codes": lambda folder: _three_rows(folder, {f"dx{n + 1}": "E119" for n in range(COLUMNS - 3)}),
    "notes of 1 MB": lambda folder: _three_rows(folder, {"note": '"' + "Seen, and well.\n" * 62_500 + '"'}),
    "199,000 events, 500 index dates, 30 days": lambda folder: _long_record(folder, "--lookback", 30),
    "199,000 events, 500 index dates, no look-back": _long_record,
}


def main() -> None:
    results = Results()
    for name, arguments in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            cost = command("prepare", *arguments(Path(folder)), "--out", Path(folder) / "cohort.parquet")
        results.add({"File": name, "CPU seconds": f"{cost.cpu_seconds:.1f}", "Peak GB": f"{cost.gigabytes:.2f}"})


if __name__ == "__main__":
    main()
