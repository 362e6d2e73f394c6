"""Validated, frozen settings: how files are read, how the study is laid out, and how the model is trained."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ehr_rationale.errors import InputError
from ehr_rationale.settings.base import Frozen, validated
from ehr_rationale.settings.design import Design
from ehr_rationale.settings.reading import Reading
from ehr_rationale.settings.training import Training

NO_CAP = 1_000_000


class Settings(Frozen):
    reading: Reading = Reading()
    design: Design = Design()
    training: Training = Training()


SECTIONS: dict[str, type[Frozen]] = {"reading": Reading, "design": Design, "training": Training}
_SECTION_OF = {name: section for section, model in SECTIONS.items() for name in model.model_fields}

_TEXT = {
    "encoder": "sentence-transformers/all-MiniLM-L6-v2", "window": 128, "screen": False, "epochs": 3, "batch_size": 4,
    "learning_rate": 1e-3, "weight_decay": 0.01, "objective": "equation3", "budget": 0.1, "max_flips": 4,
    "refit_unfiltered": False, "averaging": 0.1, "explainer_epochs": 1,
}  # fmt: skip
_PAPERS = {
    "token_per": "event", "keep_positions": True, "screen": False, "hierarchy": False, "objective": "equation3",
    "budget": 0.1, "epochs": 10, "max_flips": None, "dropout": 0.1, "weight_decay": 0.0, "refit_unfiltered": False,
    "learning_rate": 5e-4, "batch_size": 256, "averaging": 0.0, "explainer_epochs": None,
}  # fmt: skip
_EXPRED_PAPER = {"wildcards": True, "batch_size": 16, "pretrained_learning_rate": 1e-5}


def _defaults(chosen: Mapping[str, Any], text: bool) -> dict[str, Any]:
    method = chosen.get("method", "causal")
    defaults: dict[str, Any] = {}
    if method == "vib" or (method == "causal" and chosen.get("objective", "necessity") != "necessity"):
        defaults |= {"budget": 0.1}
    if text:
        defaults |= _TEXT | {"keep_positions": method != "expred"}
    if chosen.get("preset") == "paper":
        defaults |= _PAPERS | (_EXPRED_PAPER if method == "expred" else {}) | ({"window": 512} if text else {})
    if method == "expred" and (text or chosen.get("preset") == "paper"):
        defaults |= {"budget": NO_CAP}
    return defaults


def read_config(path: Path) -> dict[str, Any]:
    """A TOML file's options, by the names of the flags. Section headings are optional."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the config file {path}: {error}. It must be TOML in UTF-8.") from error
    sections = [document.pop(name) for name in SECTIONS if isinstance(document.get(name), dict)]
    return {name.replace("-", "_"): value for section in (document, *sections) for name, value in section.items()}


def resolve(options: Mapping[str, Any], config: Path | str | None = None, *, text: bool = False) -> Settings:
    """Options beat the config file, which beats the preset, which beats the defaults."""
    given = {name: value for name, value in options.items() if value is not None and value != ()}
    chosen = (read_config(Path(config)) if config else {}) | given
    if isinstance(chosen.get("mark_weight"), int | float):
        chosen["mark_weight"] = (chosen["mark_weight"],)
    sections: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    for name, value in (_defaults(chosen, text) | chosen).items():
        if name not in _SECTION_OF:
            near = difflib.get_close_matches(name, _SECTION_OF, n=1)
            raise InputError(f"There is no setting '{name}'. " + (f"Did you mean '{near[0]}'?" if near else ""))
        sections[_SECTION_OF[name]][name] = value
    settings = validated(Settings, sections)
    if text and settings.training.screen:
        raise InputError("The screen and the necessity objective are for codes. For text use --objective equation3.")
    return settings
