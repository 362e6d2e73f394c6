"""The causal paper's toy example (appendix A.4): which subset of four features has the highest CPNS?

The label depends on X1 and X2 alone. The paper does not give the correlation or the maps to X3 and X4, so
those here are our own.
"""

import argparse
from itertools import combinations

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.results import Results
from ehr_rationale.arrays import Array

EXAMPLES, REPLICATIONS, CORRELATION, NOISE = 20_000, 10, 0.5, 0.5
INTERCEPT, EFFECTS = 1.0, np.array([0.5, 1.0])
SUBSETS = [subset for size in range(5) for subset in combinations(range(4), size)]
Data = tuple[Array, Array]


def draw(rng: np.random.Generator, shifted: bool = False) -> Data:
    """X3 and X4 are noisy copies of X1 and X2. After the shift they are noisy negatives."""
    causes = rng.multivariate_normal([0, 0], [[1, CORRELATION], [CORRELATION, 1]], EXAMPLES)
    copies = (-causes if shifted else causes) + rng.normal(0, NOISE, causes.shape)
    return np.hstack([causes, copies]), (INTERCEPT + causes @ EFFECTS >= 0).astype(int)


def true_label_chances(subset: tuple[int, ...], train: Data, tests: list[Data]) -> Array:
    """[tests, examples], by a regression fitted to these features alone."""

    def columns(features: Array) -> Array:
        return features[:, subset] if subset else np.zeros((len(features), 1))

    model = LogisticRegression().fit(columns(train[0]), train[1])
    return np.stack([model.predict_proba(columns(x))[np.arange(len(y)), y] for x, y in tests])


def log_ocpns(rng: np.random.Generator) -> Array:
    """[non-empty subsets, in and out of distribution]: the mean over a subset's features of log(CPNS + 1)."""
    train, tests = draw(rng), [draw(rng), draw(rng, shifted=True)]
    chances = {subset: true_label_chances(subset, train, tests) for subset in SUBSETS}

    def of(subset: tuple[int, ...]) -> Array:
        cpns = np.stack([chances[subset] - chances[fewer] for fewer in combinations(subset, len(subset) - 1)])
        return np.asarray(np.log1p(cpns.clip(min=-1 + 1e-6)).mean(axis=(0, 2)))

    return np.stack([of(subset) for subset in SUBSETS[1:]])


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    means = np.mean([log_ocpns(np.random.default_rng(seed)) for seed in range(REPLICATIONS)], axis=0)
    results = Results()
    for row in np.argsort(-means[:, 0]):
        subset, (inside, outside) = SUBSETS[1:][row], means[row]
        sums = {"Sum, in": inside * len(subset), "Sum, out": outside * len(subset)}
        name = ", ".join(f"X{feature + 1}" for feature in subset)
        results.add({"Subset": name, "Mean, in": inside, "Mean, out": outside, **sums})


if __name__ == "__main__":
    main()
