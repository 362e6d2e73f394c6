"""Run under torchrun: saves the gradient of every stage of every method, on batches that divide unevenly."""

import sys

import numpy as np
from safetensors.torch import save_file

from ehr_rationale.networks.batch import collate
from ehr_rationale.networks.training.step import Objective, batch_loss, synchronised
from ehr_rationale.networks.training.team import Team
from tests.model import toys

BATCHES = {"odd": [30, 2, 11, 0, 25], "single": [12]}


def gradients():
    team, found = Team.launched(), {}
    for recipe, options in toys.RECIPES.items():
        method = toys.method(**options)
        for stage in method.stages():
            objective = synchronised(Objective(stage), method.settings, team)
            for name, lengths in BATCHES.items():
                objective.zero_grad()
                batch_loss(objective, collate(toys.examples(lengths), np.random.default_rng(0)), team).backward()
                trained = [weights.grad.flatten() for weights in objective.parameters() if weights.requires_grad]
                found |= {f"{recipe}/{stage.name}/{name}/{n}": gradient.clone() for n, gradient in enumerate(trained)}
            del objective
    return team, found


if __name__ == "__main__":
    team, found = gradients()
    save_file(found, f"{sys.argv[1]}/{team.rank}.safetensors")
