"""A prior for which sentences are marked, from how their words match the query's.

An encoder needs tens of thousands of examples to learn what counting shared words gives at once. The explainer
therefore starts from this prior and corrects it, and need read only the sentences that the prior finds likely.
"""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from ehr_rationale.arrays import Array
from ehr_rationale.networks.heads import PRIOR
from ehr_rationale.settings.training import TextSettings
from ehr_rationale.text.matching import CUES, LIKENESS_CUES, sentence_cues
from ehr_rationale.tokens.examples import MARK, UNKNOWN, Examples
from ehr_rationale.tokens.ranking import top_tokens

CUTS = np.arange(-3, 3.1, 0.25)
FEWEST = (1, 2, 3)
# Added to the score of a sentence that was not read, so that it ranks below those that were and is never selected.
UNREAD = -20.0


class Shortlist(nn.Module):
    weights: Tensor  # of each cue, then the intercept
    cut: Tensor  # the score above which a sentence is selected
    fewest: Tensor  # so many of the best are selected whatever their scores

    def __init__(self, settings: TextSettings) -> None:
        super().__init__()
        self._size = settings.shortlist
        self.register_buffer("weights", torch.zeros(CUES + (LIKENESS_CUES if settings.matcher else 0) + 1))
        self.register_buffer("cut", torch.tensor(0.0))
        self.register_buffer("fewest", torch.tensor(1))

    def fit(self, train: Examples) -> None:
        from sklearn.linear_model import LogisticRegression

        marked = train.take(train.is_marked())
        marks = marked.column(MARK)[marked.unit_starts()]
        if len(np.unique(marks)) > 1:
            fitted = LogisticRegression(max_iter=1000).fit(sentence_cues(marked), marks)
            self.weights.copy_(torch.from_numpy(np.append(fitted.coef_, fitted.intercept_)))

    def prior(self, examples: Examples) -> Array:
        """[tokens]: the log odds that each token's sentence is marked."""
        weights = self.weights.cpu().numpy()
        by_sentence = sentence_cues(examples) @ weights[:-1] + weights[-1]
        return np.asarray(by_sentence[np.cumsum(examples.unit_starts()) - 1], np.float32)

    def listed(self, examples: Examples) -> tuple[Examples, Array, Array]:
        """What the explainer reads; and for each token of `examples`, whether it is read, and its prior."""
        prior = self.prior(examples)
        is_read = np.ones(len(prior), bool) if self._size is None else top_tokens(examples, prior, self._size)
        return examples.keep(is_read).with_columns(**{PRIOR: prior[is_read]}), is_read, prior

    def kept(self, examples: Examples, scores: Array) -> Array:
        """[tokens]"""
        return np.asarray((scores > float(self.cut)) | self._best(examples, scores, int(self.fewest)))

    def _best(self, examples: Examples, scores: Array, count: int) -> Array:
        return top_tokens(examples, scores, min(count, self._size or count))

    def choose_cut(self, val: Examples, scores: Array) -> None:
        """The rule that agrees best with the marks on validation. Of equals, the fewest and the nearest to zero."""
        from ehr_rationale.metrics.rationales import overlap

        known = val.column(MARK) != UNKNOWN
        owners, marked, known_scores = val.owners()[known], val.column(MARK)[known] == 1, scores[known]
        best = {fewest: self._best(val, scores, fewest)[known] for fewest in FEWEST}

        def agreement(rule: tuple[int, float]) -> float:
            fewest, cut = rule
            return overlap(owners, (known_scores > cut) | best[fewest], marked, len(val)).f1

        fewest, cut = max(itertools.product(FEWEST, sorted(CUTS, key=abs)), key=agreement)
        self.fewest.fill_(fewest)
        self.cut.fill_(cut)
