"""The models that a recipe puts forward, best first. `fit` keeps the first that does not fail its audit."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ehr_rationale.facts.review import Review
from ehr_rationale.metrics.discrimination import auc
from ehr_rationale.model.card import Network
from ehr_rationale.model.correcting import corrected
from ehr_rationale.observer import Observer, log
from ehr_rationale.scorecard.fitting import Fitted
from ehr_rationale.scorecard.pricing import priced
from ehr_rationale.scorecard.scorecard import Scorecard
from ehr_rationale.settings.training import Training
from ehr_rationale.tokens.examples import ID, MARK, UNKNOWN, Examples, Splits, TokenSpace
from ehr_rationale.tokens.rationalizer import Rationalizer

if TYPE_CHECKING:
    from ehr_rationale.networks.training.fitting import FitMethod

MARKS_MAY_COST = 0.005  # of AUC


@dataclass(frozen=True)
class Candidate:
    method: Rationalizer
    scorecard: Scorecard | None
    network: Network
    history: list[dict[str, Any]] = field(default_factory=list)
    encoder_gain: float | None = None


def _priced(fitted: Fitted, splits: Splits, settings: Training) -> Scorecard:
    chosen = settings.scorecard
    return priced(fitted.scorecard, splits.train, chosen.code_price, settings.budget, chosen.raising_only)


def _for_networks(fitted: Fitted, examples: Examples) -> Examples:
    """A network starts from each site's own rate, so that it need not learn that from the site's habits."""
    applied = fitted.scorecard.applied(examples)
    return replace(applied, offsets=applied.offsets + fitted.site_shifts(applied))


def scorecards(
    fitted: Fitted,
    review: Review,
    splits: Splits,
    space: TokenSpace,
    settings: Training,
    fit_method: "FitMethod",
    observer: Observer,
) -> Iterator[Candidate]:
    """The default recipe. The scorecard alone stands behind the one that the encoder corrects."""
    scorecard = _priced(fitted, splits, settings)
    # What a review says of a fact's direction holds only if the encoder never reads that fact.
    applied, unread = partial(_for_networks, fitted), review.raises | review.lowers
    model, gain, history = corrected(scorecard, splits, applied, unread, space, settings, fit_method, observer)
    if model is not None:
        yield Candidate(model, model.scorecard, "encoder", list(history), gain)
        log.warning("The encoder's pages failed the audit, so it is not kept.")
    yield Candidate(scorecard, scorecard, "none", list(history), gain)


def _with_needed_marks(scorecard: Scorecard, splits: Splits) -> Splits:
    """Marks say what must be shown. Where they leave out what the risk needs, the scorecard's own picks join them."""
    val = splits.val.sample(20_000)
    kept = scorecard.select(val).kept
    on_all, on_marked = (
        auc(val.labels, scorecard.log_odds(val.keep(shown)), val.weights) or 0.5
        for shown in (kept, kept & scorecard.marked[val.column(ID)])
    )
    if on_all - on_marked <= MARKS_MAY_COST:
        return splits
    log.info("The marks alone would cost %.3f of AUC, so other reasons are learned beside them.", on_all - on_marked)

    def widened(part: Examples) -> Examples:
        picks = np.concatenate([scorecard.select(block).kept for block in part.blocks()])
        marks = part.column(MARK)
        return part.with_columns(**{MARK: np.where(picks & (marks != UNKNOWN), 1, marks).astype(np.int8)})

    return Splits(*map(widened, splits))


def networks(
    fitted: Fitted | None,
    splits: Splits,
    space: TokenSpace,
    settings: Training,
    fit_method: "FitMethod",
    observer: Observer,
) -> Iterator[Candidate]:
    """The papers' methods, which select and predict with networks."""
    from ehr_rationale.networks.blueprint import Blueprint, rows_with_signal
    from ehr_rationale.networks.training.fitting import TrainingInput

    blueprint, scorecard = Blueprint.new(settings, space), None
    if fitted is not None:
        scorecard, applied = fitted.scorecard, Splits(*(_for_networks(fitted, part) for part in splits))
        if scorecard.marked.any():
            applied = _with_needed_marks(_priced(fitted, splits, settings), applied)
        rows = rows_with_signal(space, applied.train)
        splits, blueprint = applied, Blueprint.new(settings, space, rows, scorecard.interactions)
    method, history = fit_method(TrainingInput(splits, blueprint), observer)
    yield Candidate(method, scorecard, "method", history)
