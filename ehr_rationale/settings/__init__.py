"""Validated, frozen settings: how files are read, how the study is laid out, and how the model is trained."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.settings import training
from ehr_rationale.settings.base import Frozen, validated
from ehr_rationale.settings.definitions import beside_config
from ehr_rationale.settings.design import Design
from ehr_rationale.settings.presets import defaults_for
from ehr_rationale.settings.reading import Reading
from ehr_rationale.settings.scope import idle_settings
from ehr_rationale.settings.training import ScorecardSettings, Training


class Settings(Frozen):
    reading: Reading = Reading()
    design: Design = Design()
    training: Training = Training()

    def flat(self) -> dict[str, Any]:
        """Every setting, by the name that a user gives it."""
        return self.reading.model_dump() | self.design.model_dump() | self.training.flat()


SECTIONS = {
    "reading": tuple(Reading.model_fields),
    "design": tuple(Design.model_fields),
    "training": training.NAMES,
}
SECTION_OF = {name: section for section, names in SECTIONS.items() for name in names}


def read_config(path: Path) -> dict[str, Any]:
    """A TOML file's options, by the names of the flags. Section headings are optional."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the config file {path}: {error}. It must be TOML in UTF-8.") from error
    sections = [document.pop(name) for name in SECTIONS if isinstance(document.get(name), dict)]
    options = {name.replace("-", "_"): value for section in (document, *sections) for name, value in section.items()}
    for table in ("concepts", "definitions"):
        if isinstance(options.get(table), dict) and (
            strays := set(options[table]) & set(ScorecardSettings.model_fields)
        ):
            raise InputError(f"In {path}, {min(strays)} stands below [{table}], so it is part of that. Move it above.")
    naming_files = {*Design.model_fields, *ScorecardSettings.model_fields} & set(options)
    return options | {name: beside_config(options[name], path.parent) for name in naming_files}


def chosen_settings(options: Mapping[str, Any], config: Path | str | None = None) -> dict[str, Any]:
    """What the user asked for. Options beat the config file."""
    given = {name: value for name, value in options.items() if value is not None and value != ()}
    return (read_config(Path(config)) if config else {}) | given


def resolve(options: Mapping[str, Any], config: Path | str | None = None, *, text: bool = False) -> Settings:
    """What the user asked for beats the preset, which beats the defaults."""
    chosen = chosen_settings(options, config)
    sections: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    for name, value in (defaults_for(chosen, text) | chosen).items():
        if name not in SECTION_OF:
            near = difflib.get_close_matches(name, SECTION_OF, n=1)
            raise InputError(f"There is no setting '{name}'. " + (f"Did you mean '{near[0]}'?" if near else ""))
        sections[SECTION_OF[name]][name] = value
    settings = validated(Settings, sections | {"training": training.grouped(sections["training"])})
    if text and settings.training.screen:
        raise InputError("The scorecard and the necessity objective are for codes. For text use --objective equation3.")
    return settings


_FOR_TEXT_TOO = ("encoding", "separator", "sheet", "label_column", "split_seed")


def warn_of_idle_settings(chosen: Mapping[str, Any], settings: Settings, *, text: bool = False) -> None:
    """Before training: every setting either takes effect or is named here."""
    idle = idle_settings(settings.training, text)
    if text:
        for_claims = {*SECTIONS["reading"], *SECTIONS["design"]} - {*_FOR_TEXT_TOO}
        idle |= dict.fromkeys(for_claims, "it is for claims, not text")
    for name in chosen:
        if name in idle:
            log.warning("The setting %s does not apply: %s.", name, idle[name])
