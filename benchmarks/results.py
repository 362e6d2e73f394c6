"""Printing results as the Markdown tables that the docs hold."""

import statistics
from collections.abc import Iterable, Mapping, Sequence


class Results:
    """Each row is printed as soon as it is known, since some take minutes."""

    def __init__(self) -> None:
        self._columns: list[str] = []

    def add(self, row: Mapping[str, object]) -> None:
        if not self._columns:
            self._columns = list(row)
            _line(self._columns)
            _line(["---"] * len(row))
        _line(row.get(name, "") for name in self._columns)


def _line(cells: Iterable[object]) -> None:
    print("| " + " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def mean_and_sd(runs: Sequence[Mapping[str, float]]) -> dict[str, str]:
    def cell(values: list[float]) -> str:
        return f"{statistics.mean(values):.3f}" + (f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else "")

    return {name: cell([run[name] for run in runs]) for name in runs[0]}
