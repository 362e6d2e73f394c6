"""Options given to a verb that trains nothing: which take effect, and what is said of the rest."""

from collections.abc import Mapping
from typing import Any

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.settings import SECTION_OF, Settings, chosen_settings, resolve
from ehr_rationale.settings.base import validated
from ehr_rationale.settings.design import Design

# These describe the files that are scored. The rest of the design is the model's own.
_ABOUT_THE_FILES = ("index_date", "data_end", "only_listed")
_SHAPE_THE_HISTORY = ("lookback", "gap", "exclude_codes")


def warn_of_training_settings(options: Mapping[str, Any]) -> None:
    """For keywords and flags only: a config file that also serves `train` is no mistake."""
    for name in chosen_settings(options):
        if SECTION_OF.get(name) == "training":
            log.warning("The setting %s does not apply: it takes effect only in training.", name)


def scoring_settings(options: Mapping[str, Any], trained: Settings) -> Settings:
    """The settings among `options`, and in their `config` file, that bear on scoring."""
    keywords = {name: value for name, value in options.items() if name != "config"}
    chosen = chosen_settings(keywords, options.get("config"))
    training = {name: value for name, value in chosen.items() if SECTION_OF.get(name) == "training"}
    design = {
        name: value for name, value in chosen.items() if name in Design.model_fields and name not in _ABOUT_THE_FILES
    }
    asked = resolve({name: value for name, value in chosen.items() if name not in training | design})
    _check_design(design, trained.design)
    warn_of_training_settings(keywords)
    wanted, own = resolve(training).training.flat(), trained.training.flat()
    for name in training.keys() - chosen_settings(keywords).keys():
        if wanted.get(name) != own.get(name):
            log.warning("The config file's %s does not apply: the model keeps the one it was trained with.", name)
    return asked


def _check_design(asked: Mapping[str, Any], trained: Design) -> None:
    own = trained.model_dump()
    # Asked-for index codes would clash with the model's index date before they could be compared.
    wanted = validated(Design, own | ({"index_date": None} if "index_codes" in asked else {}) | {**asked}).model_dump()
    for name in asked:
        if wanted[name] == own[name]:
            continue
        if name in _SHAPE_THE_HISTORY:
            raise InputError("The look-back, gap and excluded codes are the model's own. To change them, train again.")
        log.warning("The setting %s does not apply: the model keeps its own. To change it, train again.", name)
