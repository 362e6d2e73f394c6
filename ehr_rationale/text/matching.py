"""The words that sentences share with a query, and what that says of each sentence."""

import re
from collections.abc import Callable

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.tokens.examples import UNKNOWN, Examples

# Features of a token: which of the query's terms its word matches, or UNKNOWN, and what a match is worth.
MATCH, MATCH_WEIGHT = "match", "match_weight"
# With a matcher, also: which of the query's words it is nearest to in meaning, and how near, times that word's worth.
LIKENESS = NEAREST, NEARNESS = "nearest", "nearness"
STEM_LETTERS = 5
CUES, LIKENESS_CUES = 13, 10
_LETTERS = re.compile(r"\w+")


def _stems(text: str) -> list[str]:
    """First letters stand in for a stemmer, which would serve one language only."""
    return [word[:STEM_LETTERS] for word in _LETTERS.findall(text.casefold())]


def worth_of(word: str) -> float:
    """Short words are mostly grammar, and are worth less. Punctuation is worth nothing."""
    return max(map(len, _stems(word)), default=0) / STEM_LETTERS


def matches(words: list[str], query: str) -> dict[str, Array]:
    """MATCH and MATCH_WEIGHT for each word."""
    terms = {stem: number for number, stem in enumerate(dict.fromkeys(_stems(query)))}
    found = {word: max((stem for stem in _stems(word) if stem in terms), key=len, default="") for word in set(words)}
    return {
        MATCH: np.array([terms.get(found[word], UNKNOWN) for word in words]),
        MATCH_WEIGHT: np.array([len(found[word]) / STEM_LETTERS for word in words]),
    }


def _shared_word_cues(sentences: Array, terms: Array, weights: Array) -> Array:
    """[sentences, CUES] of one document, from three values for each token."""
    count, is_match = sentences[-1] + 1, terms != UNKNOWN
    holds = np.zeros((count, terms.max() + 1))
    holds[sentences[is_match], terms[is_match]] = weights[is_match]
    # A term that is in few of the document's sentences says more about them.
    worth = holds * np.log((count + 1) / ((holds > 0).sum(0) + 0.5))
    worth /= max(worth.max(0).sum(), 1e-9)
    share, places = worth.sum(1), np.arange(count)
    best = share.argmax()
    relative = np.pad(share / max(share[best], 1e-9), 1)
    cues = [
        share,
        worth[:, holds[best] == 0].sum(1),  # what it adds to the best sentence
        *(relative[start : start + count] for start in range(3)),  # the one before, itself and the one after
        *(places == best + step for step in (-1, 0, 1)),
        np.log1p(abs(places - best)),
        places == 0,
        np.log1p(places),
        np.log(np.bincount(sentences)),
        np.full(count, np.log(count)),
    ]
    return np.column_stack(cues)


def _standing(shares: Array) -> list[Array]:
    """Each sentence's share, how far it trails the best, and how the one before, itself and the one after compare."""
    relative = np.pad((shares / max(shares.max(), 1e-9)) ** 2, 1)
    return [shares, shares - shares.max(), *(relative[start : start + len(shares)] for start in range(3))]


def _likeness_cues(sentences: Array, nearest: Array, nearness: Array) -> Array:
    """[sentences, LIKENESS_CUES] of one document, from three values for each token."""
    near = np.zeros((sentences[-1] + 1, nearest.max() + 1))
    np.maximum.at(near, (sentences, nearest), nearness)
    # Every sentence has some word that is fairly near, so only the lead over the usual sentence counts.
    leads = (near - near.mean(0)).clip(min=0)
    leads /= max(leads.max(0).sum(), 1e-9)
    shares = leads.sum(1)
    added_to_best = (leads - leads[shares.argmax()]).clip(min=0).sum(1)
    return np.column_stack([*_standing(shares), *_standing(added_to_best)])


def _by_document(examples: Examples, cues: Callable[..., Array], width: int, term: str, weight: str) -> Array:
    columns = np.cumsum(examples.unit_starts()), examples.column(term).astype(int), examples.column(weight)
    documents = zip(*(np.split(column, np.cumsum(examples.lengths)[:-1]) for column in columns), strict=True)
    found = [cues(units - units[0], terms, weights) for units, terms, weights in documents if len(units)]
    return np.concatenate([np.zeros((0, width)), *found])


def sentence_cues(examples: Examples) -> Array:
    """[units, cues], from the sentences that are there, so that one which was removed leaves no trace."""
    shared = _by_document(examples, _shared_word_cues, CUES, MATCH, MATCH_WEIGHT)
    if NEAREST not in examples.features:
        return shared
    return np.hstack([shared, _by_document(examples, _likeness_cues, LIKENESS_CUES, NEAREST, NEARNESS)])
