"""How long work reports on itself without printing. The command line draws what this base class ignores."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

log = logging.getLogger("ehr_rationale")
T = TypeVar("T")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Observer:
    def begin(self, task: str, total: int | None = None, done: int = 0) -> None:
        """A new task starts, of `total` steps if that is known."""

    def advance(self) -> None:
        """One step of the current task is done."""

    def flow(self, steps: list[dict[str, Any]]) -> None:
        """The claims have been read, and this is what became of them."""

    def counting(self, steps: Iterable[T]) -> Iterator[T]:
        for step in steps:
            yield step
            self.advance()
