"""Options given to a verb that trains nothing: which take effect, and what is said of the rest."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.settings import SECTION_OF, Settings, chosen_settings, resolve
from ehr_rationale.settings.base import validated
from ehr_rationale.settings.design import Design

if TYPE_CHECKING:
    from ehr_rationale.runs.run import Run

ALLOW_UNFAMILIAR = "allow_unfamiliar"
FOR_CLAIMS = "it is for claims, not text"
# These describe the files that are scored. The rest of the design is the model's own.
_ABOUT_THE_FILES = ("index_date", "data_end", "only_listed")
_SHAPE_THE_HISTORY = ("lookback", "gap", "exclude_codes")
_FOR_EVALUATION = ("groups", "site_column", "incumbent_column", "data_end")


def warn_of_unused(given: Mapping[str, object], because: str) -> None:
    for name, value in given.items():
        is_absent = value is None or value is False or (isinstance(value, tuple | list) and not value)
        if not is_absent:
            log.warning("The option %s does not apply: %s.", name, because)


def warn_without_cohort(run: "Run", files: Mapping[str, object], options: Mapping[str, Any]) -> None:
    """A run's own patients have been read already, so nothing that says how to read can take effect."""
    asked = scoring_settings(options, run.card.settings)
    reading = asked.reading.model_dump(exclude_unset=True) | asked.design.model_dump(exclude_unset=True)
    given = {**files, **reading, ALLOW_UNFAMILIAR: options.get(ALLOW_UNFAMILIAR)}
    warn_of_unused(given, "it is for the files given with --cohort")


def warn_without_outcomes(options: Mapping[str, Any]) -> None:
    warn_of_unused(
        {name: options.get(name) for name in _FOR_EVALUATION}, "it takes effect only where outcomes are known"
    )


def allows_unfamiliar(options: Mapping[str, Any]) -> bool:
    allowed = chosen_settings(options, options.get("config")).get(ALLOW_UNFAMILIAR, False)
    if allowed not in (True, False):
        raise InputError(f"{ALLOW_UNFAMILIAR} is true or false, not {allowed!r}.")
    return bool(allowed)


def warn_of_training_settings(options: Mapping[str, Any]) -> None:
    """For keywords and flags only: a config file that also serves `train` is no mistake."""
    for name in chosen_settings(options):
        if SECTION_OF.get(name) == "training":
            log.warning("The setting %s does not apply: it takes effect only in training.", name)


def scoring_settings(options: Mapping[str, Any], trained: Settings) -> Settings:
    """The settings among `options`, and in their `config` file, that bear on scoring."""
    keywords = {name: value for name, value in options.items() if name != "config"}
    chosen = chosen_settings(keywords, options.get("config"))
    chosen.pop(ALLOW_UNFAMILIAR, None)
    covariates = resolve({"covariates": chosen.pop("covariates", ())}).reading.covariates
    if covariates and set(covariates) != set(trained.reading.covariates):
        log.warning("The setting covariates does not apply: the model keeps its own. To change them, train again.")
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
    wanted = own | ({"index_date": None} if "index_codes" in asked else {}) | {**asked}
    # What does not make a valid design is not the model's own, which is all that matters here.
    with suppress(InputError):
        wanted = validated(Design, wanted).model_dump()
    for name in asked:
        if wanted[name] == own[name]:
            continue
        if name in _SHAPE_THE_HISTORY:
            raise InputError("The look-back, gap and excluded codes are the model's own. To change them, train again.")
        log.warning("The setting %s does not apply: the model keeps its own. To change it, train again.", name)
