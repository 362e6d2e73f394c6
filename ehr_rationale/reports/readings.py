"""A measurement's readings in words: `68 mg/dL and rising`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

SPARK_POINTS = 12


def amount(value: float) -> str:
    """Three significant digits, and every digit of a whole number."""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    text = f"{value:z,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


@dataclass(frozen=True)
class Readings:
    values: Sequence[float]  # in time order
    unit: str
    typical: float | None

    @property
    def _centre(self) -> float:
        return self.values[0] if self.typical is None else self.typical

    @property
    def _farthest(self) -> float:
        return max(self.values, key=lambda value: abs(value - self._centre))

    def _is_marked(self, change: float, share: float) -> bool:
        """Tests differ too much for a fixed step, so a change is set against how far from typical the patient got."""
        return abs(change) > max(share * abs(self._farthest - self._centre), abs(self._centre) / 100)

    @property
    def trend(self) -> str | None:
        change = self.values[-1] - self.values[0]
        if abs(change) < (max(self.values) - min(self.values)) / 2 or not self._is_marked(change, 1 / 4):
            return None
        return "rising" if change > 0 else "falling"

    @property
    def extreme(self) -> str | None:
        """An earlier reading that was much further from typical than the last, and may be what the model went by."""
        change = self._farthest - self.values[-1]
        if not self._is_marked(change, 1 / 2):
            return None
        return f"{'highest' if change > 0 else 'lowest'} {amount(self._farthest)}"

    @property
    def summary(self) -> str:
        """A return towards typical is said so that it cannot be taken for what is wrong: `GCS 9, up from 7`."""
        first, last = self.values[0], self.values[-1]
        words, extreme = f"{amount(last)} {self.unit}".strip(), self.extreme
        has_settled = len(self.values) > 2 and last == self.values[-2]
        if self.trend and (has_settled or abs(last - self._centre) < abs(first - self._centre)):
            words += f", {'up' if last > first else 'down'} from {amount(first)}"
            extreme = None if first == self._farthest else extreme
        elif self.trend:
            words += f" and {self.trend}"
        return f"{words} ({extreme})" if extreme else words

    @property
    def details(self) -> list[str]:
        low, high = amount(min(self.values)), amount(max(self.values))
        typical = [] if self.typical is None else [f"typical {amount(self.typical)}"]
        return typical + ([] if low == high else [f"this patient: {low} to {high}"])

    def _scaled(self, values: Sequence[float]) -> list[float]:
        """From 0 to 1, on a scale that takes in the typical value."""
        low, high = min(*self.values, self._centre), max(*self.values, self._centre)
        return [(value - low) / (high - low) for value in values] if len(values) > 1 and low < high else []

    @property
    def heights(self) -> list[float]:
        return self._scaled(self.values)

    @property
    def outline(self) -> list[float]:
        """The heights of a sparkline. A long series keeps its ends and its peaks."""
        if len(self.values) <= SPARK_POINTS:
            return self.heights
        inner, count = self.values[1:-1], SPARK_POINTS - 2
        stretches = (inner[n * len(inner) // count : (n + 1) * len(inner) // count] for n in range(count))
        peaks = (max(stretch, key=lambda value: abs(value - self._centre)) for stretch in stretches)
        return self._scaled([self.values[0], *peaks, self.values[-1]])
