"""One file per method: its stages, its losses and its rule for selecting."""

from ehr_rationale.model.methods.base import Method
from ehr_rationale.model.methods.causal import Causal
from ehr_rationale.model.methods.expred import ExPred
from ehr_rationale.model.methods.full import Full
from ehr_rationale.model.methods.necessity import Necessity
from ehr_rationale.model.methods.vib import Vib
from ehr_rationale.model.networks.encoder import Blueprint


def build_method(blueprint: Blueprint) -> Method:
    settings = blueprint.settings
    causal = Necessity if settings.objective == "necessity" else Causal
    methods: dict[str, type[Method]] = {"causal": causal, "vib": Vib, "expred": ExPred, "full": Full}
    return methods[settings.method](blueprint)
