"""The predictor on everything: the baseline that a rationale has to match."""

from torch import Tensor

from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.blueprint import Blueprint
from ehr_rationale.networks.heads import Predictor
from ehr_rationale.networks.methods.base import Method, Stage
from ehr_rationale.tokens.examples import Examples
from ehr_rationale.tokens.rationalizer import Selection


class Full(Method):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.predictor = Predictor(blueprint)

    def stages(self) -> list[Stage]:
        return [self.predictor_stage("Predictor", self.predictor, self.settings.optimiser.epochs)]

    def select(self, examples: Examples) -> Selection:
        return Selection.everything(examples)

    def classify(self, batch: Batch) -> Tensor:
        return self.predictor(batch)  # type: ignore[no-any-return]
