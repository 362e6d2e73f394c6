"""Facts whose effect differs between sites: a local coding habit, and no reason that would hold at the next one."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, expit, logit

from ehr_rationale.arrays import Array
from ehr_rationale.scorecard.design import Columns
from ehr_rationale.tokens.examples import Examples, TokenSpace

ERROR_RATE = 0.05  # of dropping any fact that works alike everywhere
# With many patients every real effect differs a little. To be dropped, it must vary by this share of its size.
MIN_VARIATION = 0.35
MIN_TERM = 0.1  # log odds; a smaller one is never shown


class Shortcut(NamedTuple):
    node: int
    effects: Array  # [sites] log odds of its typical term; NaN where a site says too little
    carriers: Array  # [sites]


class Verdicts(NamedTuple):
    shortcuts: list[Shortcut]
    steady: list[int]  # nodes with an effect of their own that is alike at every site

    def dropped(self, lineage: Array) -> Array:
        """[ids]: the nearest verdict decides, so a steady code outlives its category."""
        is_shortcut = np.isin(lineage, [shortcut.node for shortcut in self.shortcuts])
        nearest = (is_shortcut | np.isin(lineage, self.steady)).argmax(1)
        return np.asarray(is_shortcut[np.arange(len(lineage)), nearest])


def _multipliers(terms: Array, rows: Array, sample: Examples, risks: Array) -> tuple[Array, Array]:
    """[sites]: the multiple of the pooled term that fits each site best, and its precision."""
    count, sites, weights = sample.sites.max() + 1, sample.sites[rows], sample.weights[rows]
    site_curvature = np.bincount(sample.sites, sample.weights * risks * (1 - risks), count) + 1e-9
    change, start = np.zeros(count), logit(risks[rows].clip(1e-9, 1 - 1e-9))
    for _ in range(6):
        fitted = expit(start + change[sites] * terms)
        curvature = weights * fitted * (1 - fitted)
        information = np.bincount(sites, curvature * terms**2, count)
        slope = np.bincount(sites, weights * (sample.labels[rows] - fitted) * terms, count)
        change += ((slope - 0.1 * change) / (information + 0.1)).clip(-1, 1)
    # The site's own intercept takes part of what a common fact could tell.
    shared = np.bincount(sites, curvature * terms, count) ** 2 / site_curvature
    free = (1 - shared / np.maximum(information, 1e-9)).clip(0.05, 1)
    return 1 + change / free, information * free


def _heterogeneity(multipliers: Array, precisions: Array) -> tuple[float, float]:
    """Cochran's test's p-value, and DerSimonian and Laird's spread between sites."""
    mean = np.average(multipliers, weights=precisions)
    q, freedom = float(precisions @ (multipliers - mean) ** 2), len(multipliers) - 1
    variance = (q - freedom) / (precisions.sum() - precisions @ precisions / precisions.sum())
    return float(chdtrc(freedom, q)), float(np.sqrt(max(variance, 0)) / max(abs(mean), 1e-9))


def find_shortcuts(
    design: Columns, weights: Array, sample: Examples, risks: Array, space: TokenSpace, spared: Array
) -> Verdicts:
    """`weights` has one value for each of the design's columns, and `risks` are the pooled fit's."""
    assert space.lineage is not None
    tested = []
    # Every fact is a kind of the unknown one, so to drop that would be to drop them all.
    for node in np.setdiff1d(design.nodes[weights != 0], [space.unknown, *np.flatnonzero(spared)]):
        columns = np.flatnonzero((design.nodes == node) & (weights != 0))
        terms = design.matrix[:, columns] @ weights[columns]
        rows = np.flatnonzero(terms)
        size = float(np.sqrt(np.mean(terms[rows] ** 2)))
        multipliers, precisions = _multipliers(terms[rows], rows, sample, risks)
        is_told = precisions > 0.5
        if size >= MIN_TERM and is_told.sum() > 1:
            typical = size * (-1 if design.is_shared[columns].all() and terms.sum() < 0 else 1)
            carriers = np.bincount(sample.sites[rows], minlength=len(is_told))
            shortcut = Shortcut(int(node), np.where(is_told, multipliers * typical, np.nan), carriers)
            tested.append((shortcut, *_heterogeneity(multipliers[is_told], precisions[is_told])))
    found = [one for one, chance, spread in tested if chance < ERROR_RATE / len(tested) and spread > MIN_VARIATION]
    # A category may vary only because of one code in it, which the next round shows.
    above = {int(ancestor) for one in found for ancestor in space.lineage[one.node, 1:]}
    varying = {one.node for one in found}
    steady = [one.node for one, _, _ in tested if one.node not in varying]
    return Verdicts([one for one in found if one.node not in above], steady)
