"""The predictor on everything: the baseline that a rationale has to match."""

import numpy as np
from torch import Tensor

from ehr_rationale.examples import Examples
from ehr_rationale.methods.base import Method, Selection, Stage, task_loss
from ehr_rationale.networks.batch import Batch
from ehr_rationale.networks.encoder import Blueprint
from ehr_rationale.networks.heads import Predictor


class Full(Method):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.predictor = Predictor(blueprint, self.screen)

    def stages(self) -> list[Stage]:
        return [Stage("Predictor", [self.predictor], self.loss, self.settings.epochs)]

    def loss(self, batch: Batch) -> Tensor:
        return task_loss(self.classify(batch), batch)

    def select(self, examples: Examples) -> Selection:
        count = examples.lengths.sum()
        return Selection(np.ones(count, bool), np.ones(count, np.float32))

    def classify(self, batch: Batch) -> Tensor:
        return self.predictor(batch)  # type: ignore[no-any-return]
