"""A saved model's screen, read without torch."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open
from safetensors.numpy import load_file

from ehr_rationale.arrays import Array
from ehr_rationale.runs import format_1
from ehr_rationale.runs.cards import is_format_1
from ehr_rationale.scorecard.screen import Screen

_WEIGHTS = "weights.safetensors"


class Cutoffs(NamedTuple):
    """What the default recipe asks of a fact, as `Necessity` keeps them."""

    threshold: float
    floor: float
    focus: float


def _arrays(folder: Path, prefix: str, names: Collection[str] | None = None) -> dict[str, Array]:
    def wanted(keys: Iterable[str]) -> dict[str, str]:
        found = {key.removeprefix(prefix): key for key in keys if key.startswith(prefix)}
        return found if names is None else {name: found[name] for name in names}

    if is_format_1(folder):
        arrays = format_1.weights(load_file(folder / _WEIGHTS), has_facts=True, has_screen=True, is_pretrained=False)
        return {name: arrays[key] for name, key in wanted(arrays).items()}
    with safe_open(folder / _WEIGHTS, "np") as file:
        return {name: file.get_tensor(key) for name, key in wanted(file.keys()).items()}


def read_screen(folder: Path) -> Screen:
    return Screen.of(_arrays(folder, "screen."))


def read_cutoffs(folder: Path) -> Cutoffs:
    return Cutoffs(**{name: value.item() for name, value in _arrays(folder, "method.", Cutoffs._fields).items()})
