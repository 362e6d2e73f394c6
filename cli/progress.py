"""Progress with time left on a terminal, and one line for each task in a log."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ehr_rationale.cli.console import console, notice
from ehr_rationale.cli.grids import show_table
from ehr_rationale.observer import Observer
from ehr_rationale.reports import tables


class _Display(Observer):
    def __init__(self, bars: Progress, show_flow: bool) -> None:
        self._bars, self._show_flow, self._name = bars, show_flow, ""
        self._task = bars.add_task("Starting", total=None)

    def begin(self, task: str, total: int | None = None, done: int = 0) -> None:
        if task != self._name:
            self._bars.remove_task(self._task)
            self._name, self._task = task, self._bars.add_task(task, total=total, completed=done)
            if self._bars.disable:
                notice(task, "dim")

    def advance(self) -> None:
        self._bars.advance(self._task)

    def flow(self, steps: list[dict[str, Any]]) -> None:
        if self._show_flow:
            show_table(tables.flow(steps))


@contextmanager
def progress(show_flow: bool = True) -> Iterator[Observer]:
    errors = console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    redirect = console().is_terminal
    with Progress(
        *columns, console=errors, transient=True, disable=not errors.is_terminal, redirect_stdout=redirect
    ) as bars:
        yield _Display(bars, show_flow)
