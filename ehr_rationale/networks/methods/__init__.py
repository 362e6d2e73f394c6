"""One file for each method: its stages, its losses and its rule for selecting."""

from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.methods.base import Method
from ehr_rationale.networks.methods.causal import CausalRationalization
from ehr_rationale.networks.methods.corrector import Corrector
from ehr_rationale.networks.methods.expred import ExPred
from ehr_rationale.networks.methods.full import Full
from ehr_rationale.networks.methods.vib import Vib

RECIPES: dict[str, type[Method]] = {
    "necessity": Corrector,
    "equation3": CausalRationalization,
    "bounded": CausalRationalization,
    "vib": Vib,
    "expred": ExPred,
    "full": Full,
}


def build_method(blueprint: Blueprint) -> Method:
    return RECIPES[blueprint.settings.recipe](blueprint)
