"""The smuggling audit: does the predictor make more of a rationale than its facts mean to an outsider?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from scipy import sparse

from ehr_rationale.arrays import Array
from ehr_rationale.facts.courses import Course
from ehr_rationale.metrics.discrimination import Bootstrap, Interval, auc
from ehr_rationale.metrics.logistic import Logistic
from ehr_rationale.tokens.examples import Examples, TokenSpace

if TYPE_CHECKING:
    from ehr_rationale.rivals.fitted import Rivals

SMUGGLING_GAP = 0.02  # a lead of this much AUC over the auditor is large
MIN_CLASS = 11  # with fewer cases or controls, a bootstrap's interval is far too narrow


def _course_columns(courses: Sequence[Course], examples: Examples) -> sparse.csr_array:
    """Where each course holds, and where each of its facts occurs."""
    owners, columns = examples.owners(), [np.ones(len(examples), bool)]
    for found in (course.find(examples) for course in courses):
        columns += [
            found.holds,
            *(np.isin(np.arange(len(examples)), owners[own]) for own in (found.firsts, found.thens)),
        ]
    return sparse.csr_array(np.column_stack(columns).astype(float))


@dataclass(frozen=True)
class Auditor:
    """The rich regression, told of the model's courses. All its weights are its own, and from whole histories."""

    rivals: "Rivals"
    space: TokenSpace
    courses: Sequence[Course]
    weights: Array  # of the courses' columns

    @classmethod
    def of(cls, rivals: "Rivals", space: TokenSpace, courses: Sequence[Course], val: Examples) -> "Auditor":
        if not courses:
            return cls(rivals, space, courses, np.zeros(1))
        columns = _course_columns(courses, val)
        precisions = np.r_[1e-3, np.ones(columns.shape[1] - 1)]
        return cls(
            rivals,
            space,
            courses,
            Logistic(columns, val.labels, val.weights, precisions, rivals.read(val, space)).fit(),
        )

    def read(self, examples: Examples) -> Array:
        return np.asarray(
            self.rivals.read(examples, self.space) + _course_columns(self.courses, examples) @ self.weights
        )


class Smuggling(NamedTuple):
    auditor_auc: float | None
    gap: float | None  # the model's AUC, less the auditor's
    gap_interval: Interval
    fires: bool
    verdict: Literal["failed", "passed", "inconclusive"]
    auditor_whole_auc: float | None  # on whole histories


def judged(on_rationales: float | None, on_whole: float | None, gap: float | None, interval: Interval) -> Smuggling:
    """From the auditor's two AUCs, and the predictor's lead over the first.

    To pass, a large lead must be ruled out; that none was shown is not enough. To fail, the auditor must also read the
    rationales worse than it reads whole histories, or it may only be the weaker model.
    """
    found = Smuggling(on_rationales, gap, interval, False, "inconclusive", on_whole)
    if on_rationales is None or on_whole is None or gap is None or interval is None:
        return found
    low, high = interval
    if low > 0 and min(gap, on_whole - on_rationales) > SMUGGLING_GAP:
        return found._replace(fires=True, verdict="failed")
    return found._replace(verdict="passed") if max(gap, high) < SMUGGLING_GAP else found


def _smaller_class(examples: Examples) -> int:
    is_seen = examples.weights > 0
    return min(len(np.unique(examples.patients[is_seen & (examples.labels == label)])) for label in (0, 1))


def smuggling(examples: Examples, kept: Array, risks: Array, auditor: Callable[[Examples], Array]) -> Smuggling:
    """`kept` marks the tokens of the rationales, from which the predictor gave `risks`."""
    scores = {"model": risks, "auditor": auditor(examples.keep(kept))}
    draws = Bootstrap(examples.labels, scores, examples.patients, examples.weights)
    gap, interval = draws.difference("model", "auditor")
    on_whole = auc(examples.labels, auditor(examples), examples.weights)
    found = judged(draws.areas("auditor").auc, on_whole, gap, interval)
    return found if _smaller_class(examples) >= MIN_CLASS else found._replace(fires=False, verdict="inconclusive")
