"""Work that the main process leads, and that the others join only where a network is trained or run."""

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ehr_rationale.errors import EhrRatError
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.training.fitting import FitMethod, History, TrainingInput, fit_as
from ehr_rationale.networks.training.team import Outcome, Team
from ehr_rationale.observer import Observer

T = TypeVar("T")
Job = TypeVar("Job")
Result = TypeVar("Result")


def _lead(team: Team, work: Callable[[], T], join: Callable[[Any], object]) -> T:
    """The others `join` each job that `work` broadcasts, until they are told how it ended."""
    if team.is_main:
        message = team.broadcast(Outcome.of(work))
    else:
        while not isinstance(message := team.broadcast(), Outcome):
            # A job's error reaches the main process too, which decides what comes of it.
            with suppress(EhrRatError):
                join(message)
            # Windows cannot delete the token files while any process has them mapped.
            message = None
            gc.collect()
    result: T = message.unwrapped()
    return result


def led(work: Callable[[FitMethod], T]) -> T:
    """Run `work` on the main process, with a `fit_method` that enlists the others. All get its result or its error."""
    team = Team.launched()

    def fit(given: TrainingInput, observer: Observer, checkpoint: Path | None = None) -> tuple[Method, History]:
        team.broadcast(given)
        return fit_as(team, given, observer, checkpoint)

    return _lead(team, lambda: work(fit), lambda given: fit_as(team, given, Observer()))


def shared(team: Team, do: Callable[[Job], Result], work: Callable[[Callable[[list[Job]], list[Result]]], T]) -> T:
    """Run `work` on the main process, with a function that has each process `do` one of up to `team.size` jobs."""

    def join(jobs: list[Job]) -> list[Result]:
        outcomes = team.gathered(Outcome.of(lambda: [do(job) for job in jobs[team.share]]))
        return [result for outcome in outcomes for result in outcome.unwrapped()]

    return _lead(team, lambda: work(lambda jobs: join(team.broadcast(jobs))), join)
