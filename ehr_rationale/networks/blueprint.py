"""All that is needed to build a method's networks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.scorecard.interactions import Interactions
from ehr_rationale.settings.training import Training
from ehr_rationale.tokens.examples import ID, STRENGTH, Examples, TokenSpace

# Behind a scorecard, a fact or ancestor gets a vector once this many training tokens under it have this strength.
FREQUENT, NOTICEABLE = 20, 0.03
SURVEYED_EXAMPLES = 50_000


def rows_with_signal(space: TokenSpace, screened: Examples) -> Array:
    """Facts in which the scorecard sees nothing get no vector, so that rare ones cannot be memorised."""
    lineage = space.lineage
    assert lineage is not None
    counts = np.zeros(len(lineage))
    for block in screened.sample(SURVEYED_EXAMPLES).blocks():
        noticed = block.column(ID)[block.column(STRENGTH) >= NOTICEABLE]
        counts += np.bincount(lineage[noticed].ravel(), minlength=len(counts))
    has_vector = counts >= FREQUENT
    has_vector[: max(space.start, space.wildcard, space.unknown) + 1] = True
    return np.asarray(((np.cumsum(has_vector) - 1) * has_vector)[lineage])


@dataclass(frozen=True)
class Blueprint:
    settings: Training
    space: TokenSpace
    # For facts, [ids, depth]: the rows of the embedding that add up to each id's vector. Row 0 counts for nothing.
    vector_rows: Array | None = None
    config: Any = None  # a pretrained encoder's
    pretrained: str | None = None  # where starting weights come from; None when a saved run will supply them
    interactions: Interactions | None = None  # the scorecard's, for the predictor to start from

    @classmethod
    def new(
        cls,
        settings: Training,
        space: TokenSpace,
        rows: Array | None = None,
        interactions: Interactions | None = None,
    ) -> "Blueprint":
        """Without `rows`, every fact and ancestor has a vector."""
        rows = space.lineage if rows is None else rows
        if (encoder := settings.network.encoder) is None:
            return cls(settings, space, rows, interactions=interactions)
        from ehr_rationale.networks.configs import pretrained_config

        return cls(settings, space, rows, pretrained_config(encoder, settings.network.dropout), encoder, interactions)
