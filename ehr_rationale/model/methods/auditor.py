"""An independent predictor trained on random subsets (Jethani et al., 2021, EVAL-X).

It has never seen the selector's choices, so it cannot read a message hidden in them. If it scores the
rationales clearly worse than the model's own predictor does, the selector is smuggling the label.
"""

from dataclasses import replace

import numpy as np

from ehr_rationale.model.methods.base import Method, Stage
from ehr_rationale.model.methods.full import Full
from ehr_rationale.tokens.examples import Examples, Splits

MAX_EXAMPLES = 50_000
DRAWS = 2
# A code with this screen score is kept half the time. The bounds leave every subset possible.
EVEN_STRENGTH, EXPONENTS = 0.2, (0.1, 20.0)


class Auditor(Full):
    survey_name = "Setting up the audit"

    def __init__(self, audited: Method) -> None:
        settings = audited.settings.model_copy(update={"keep_positions": False})
        super().__init__(replace(audited.blueprint, settings=settings))
        self._audited = (audited,)

    def survey(self, splits: Splits) -> None:
        # The screen is a fit to the labels that knows nothing of any selection, so it can be shared.
        self.screen.load_state_dict(self._audited[0].screen.state_dict())
        self.start_from_screen(self)

    def stages(self) -> list[Stage]:
        epochs = -(-self.settings.epochs // (2 * DRAWS))
        return [self.predictor_stage("Auditor", self.predictor, epochs, data=self._subsets)]

    def _subsets(self, splits: Splits) -> Splits:
        return Splits(*map(self._random_subsets, splits))

    def _random_subsets(self, examples: Examples) -> Examples:
        """Each example `DRAWS` times, at a rate of its own. A code's chance never depends on the other codes.

        Strong codes are kept more often. On uniform subsets the auditor would learn that a short input hides most
        of its causes, read honest rationales badly, and raise false alarms.
        """
        rng, copies = np.random.default_rng(self.settings.seed), examples.sample(MAX_EXAMPLES)
        copies = copies.take(np.tile(np.arange(len(copies)), DRAWS))
        rates = np.repeat(rng.random(len(copies)), copies.lengths)
        if self.settings.screen:
            strengths = np.concatenate([self.screen.strength(block.tokens()) for block in copies.blocks()])
            rates **= np.clip(EVEN_STRENGTH / (strengths + 1e-9), *EXPONENTS)
        return copies.keep(rng.random(len(rates)) < rates)
