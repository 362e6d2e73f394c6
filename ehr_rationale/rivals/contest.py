"""Fitting the rivals on a second core, while the first fits the model."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from threadpoolctl import threadpool_limits

from ehr_rationale.rivals.fitted import Rivals
from ehr_rationale.settings.training import Training
from ehr_rationale.tokens.examples import Splits, TokenSpace


@contextmanager
def in_background(splits: Splits, space: TokenSpace, settings: Training) -> Iterator[Callable[[], Rivals]]:
    """Yields a function that waits for the rivals. Leaving early, as on Ctrl-C, ends their fit at its next step."""
    is_closed = Event()

    def checkpoint() -> None:
        if is_closed.is_set():
            raise CancelledError

    # BLAS's own threads would only spin, on the core that the rivals need.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1, thread_name_prefix="rivals") as thread:
        try:
            yield thread.submit(Rivals.fit, splits, space, settings, checkpoint).result
        finally:
            is_closed.set()
