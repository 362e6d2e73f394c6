"""A saved model's screen, read without torch."""

from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import load_file

from ehr_rationale.model.prior.screen import Screen
from ehr_rationale.runs import format_1
from ehr_rationale.runs.cards import is_format_1

_WEIGHTS, _THRESHOLD = "weights.safetensors", "method.threshold"


def read_screen(folder: Path) -> tuple[Screen, float]:
    """With the size, in log odds, from which the default recipe shows a fact. For a model of that recipe."""
    if is_format_1(folder):
        arrays = format_1.weights(load_file(folder / _WEIGHTS), has_facts=True, has_screen=True, is_pretrained=False)
    else:
        with safe_open(folder / _WEIGHTS, "np") as file:
            names = [name for name in list(file.keys()) if name.startswith(("screen.", _THRESHOLD))]
            arrays = {name: file.get_tensor(name) for name in names}
    screen = Screen.of({name.removeprefix("screen."): arrays[name] for name in arrays if name.startswith("screen.")})
    return screen, float(arrays[_THRESHOLD].item())
