"""One file for each method: its stages, its losses and its rule for selecting."""

from ehr_rationale.model.methods.base import Method
from ehr_rationale.model.methods.causal import CausalRationalization
from ehr_rationale.model.methods.expred import ExPred
from ehr_rationale.model.methods.full import Full
from ehr_rationale.model.methods.necessity import Necessity
from ehr_rationale.model.methods.vib import Vib
from ehr_rationale.model.networks.blueprint import Blueprint

RECIPES: dict[str, type[Method]] = {
    "necessity": Necessity,
    "equation3": CausalRationalization,
    "bounded": CausalRationalization,
    "vib": Vib,
    "expred": ExPred,
    "full": Full,
}


def build_method(blueprint: Blueprint) -> Method:
    return RECIPES[blueprint.settings.recipe](blueprint)
