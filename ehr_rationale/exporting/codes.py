"""How a query reads a recorded code as one of the model's facts, with none of this package's tables beside it.

Each list is made by asking how the model reads every code that is known, and keeping the answers that matter and
that do not follow from a shorter code's.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import ANY_CODE, CONCEPT, Hierarchy, named_by
from ehr_rationale.vocab import systems, titles
from ehr_rationale.vocab.code_lists import matching, range_ends
from ehr_rationale.vocab.eras import equivalent
from ehr_rationale.vocab.systems import COVARIATE, DIAGNOSES, HIERARCHICAL, ICD9CM, KEY, Code
from ehr_rationale.vocab.terminology import Terminology

ITSELF, BENEATH, BOTH = "itself", "beneath", "both"
NOTHING, UNCHANGED = ("", ""), (None, None)  # what a code may be read as, besides another code
MAX_TITLES, MAX_RANGE = 2_000, 10_000
_UNLISTED = "~"  # ends a code that stands for all those beneath another
ReadAs = tuple[str | None, str | None]
Answer = TypeVar("Answer")


@dataclass
class Answers(Generic[Answer]):
    """An answer for a code, or for all codes that start with it. The longest match wins."""

    otherwise: Answer
    _own: dict[Code, Answer] = field(default_factory=dict)
    _beneath: dict[Code, Answer] = field(default_factory=dict)

    def find(self, system: str, code: str) -> Answer:
        starts = ((system, code[:size]) for size in range(len(code) - 1, 0, -1))
        inherited = next((self._beneath[start] for start in starts if start in self._beneath), self.otherwise)
        return self._own.get((system, code), inherited)

    def learn(self, answers: dict[Code, Answer], effect: Callable[[Code, Answer], object]) -> None:
        """An answer is kept if its `effect` is not that of the answer that would be found without it."""
        for system, code in sorted(answers, key=lambda key: len(key[1].rstrip(_UNLISTED))):
            answer = answers[system, code]
            if effect((system, code), answer) != effect((system, code), self.find(system, code)):
                (self._beneath if code.endswith(_UNLISTED) else self._own)[system, code.rstrip(_UNLISTED)] = answer

    def rows(self) -> Iterator[tuple[str, str, str, Answer]]:
        for key in sorted(self._own | self._beneath):
            found = {reach: held[key] for reach, held in ((ITSELF, self._own), (BENEATH, self._beneath)) if key in held}
            is_alike = len(found) == 2 and found[ITSELF] == found[BENEATH]
            for reach, answer in ({BOTH: found[ITSELF]} if is_alike else found).items():
                yield *key, reach, answer

    @property
    def longest_start(self) -> int:
        return max((len(code) for _, code in self._beneath), default=0)


def _frame(codes: Iterable[Code]) -> pl.DataFrame:
    return pl.DataFrame(list(codes), dict.fromkeys(KEY, pl.String), orient="row")


def _spelled_out(pattern: str) -> list[str]:
    """The start that a pattern names, or each number of its range."""
    text = pattern.rpartition(":")[2].strip()
    if (ends := range_ends(text.upper())) is None:
        return list(filter(None, re.split(r"[*?%]", text)[:1]))
    if not (numbers := re.fullmatch(r"([A-Z]?)(\d+) \1(\d+)", " ".join(ends))):
        return []
    letter, low, high = numbers.groups()
    return [f"{letter}{number:0{len(high)}}" for number in range(int(low), int(high) + 1)[:MAX_RANGE]]


def _with_beneath(codes: Iterable[Code]) -> list[Code]:
    return [(system, code + ending) for system, code in codes for ending in ("", _UNLISTED)]


def _category(code: Code) -> Code:
    return code[0], titles.category(*code)


@dataclass(frozen=True)
class CodeBook:
    tokenizer: CodeTokenizer
    matters: Array  # [tokens]: the fact can bear on a risk or a reason
    terminology: Terminology
    excluded: Sequence[str]  # the study's list of codes that no history has
    given: Sequence[Code]  # further codes to know by name

    @cached_property
    def _vocabulary(self) -> pl.DataFrame:
        return self.tokenizer.vocabulary.table.with_row_index("token").filter(pl.col("code_system") != "")

    @cached_property
    def _tokens(self) -> dict[Code, int]:
        """Of the facts that another code can fall back on."""
        return {(row[0], row[1]): row[2] for row in self._vocabulary.filter(unit="")[*KEY, "token"].iter_rows()}

    @cached_property
    def _mattering(self) -> set[Code]:
        return set(self._vocabulary.filter(self.matters[self._vocabulary["token"].to_numpy()])[KEY].iter_rows())

    @cached_property
    def _patterns(self) -> list[str]:
        return [*self.excluded, *(code for codes in self.tokenizer.spec.concepts.values() for code in codes)]

    @cached_property
    def _systems(self) -> list[str]:
        named = {systems.system_name(pattern.rpartition(":")[0]) for pattern in self._patterns if ":" in pattern}
        found = {*self._vocabulary["code_system"], *(system for system, _ in self.given), *named} - {CONCEPT, COVARIATE}
        return sorted(found | set(DIAGNOSES) if found & set(DIAGNOSES) else found)

    @cached_property
    def _listed(self) -> pl.DataFrame:
        """The codes of the ICD tables, each with its `category`."""
        listed = pl.scan_parquet(titles.TABLE).select(KEY).filter(pl.col("code_system").is_in(self._systems))
        listed = listed.filter(~pl.col("code").str.contains("-", literal=True))
        return listed.with_columns(category=pl.col("code").str.extract(r"^(\w{4}\b|\w{2,3})")).collect()

    @cached_property
    def categories(self) -> Answers[int]:
        """The token that a code takes if the model does not know it, or zero if that does not matter."""

        def fallback(system: str, code: str) -> int:
            node = (system, code.rstrip(_UNLISTED))
            above = [*[node] * code.endswith(_UNLISTED), *self.terminology.nearest_ancestors(*node)]
            token = next((self._tokens[one] for one in above if one in self._tokens), ANY_CODE)
            return token * bool(self.matters[token])

        starts = [code for code in self._tokens if code[0] in HIERARCHICAL and "-" not in code[1]]
        starts += self._listed.filter(pl.col("code") == pl.col("category"))[KEY].rows()
        codes = [*_with_beneath(starts), *self._vocabulary[KEY].iter_rows(), *self.given]
        found = Answers(ANY_CODE * bool(self.matters[ANY_CODE]))
        found.learn({code: fallback(*code) for code in codes}, lambda _, token: token)
        return found

    def _does_matter(self, code: Code) -> bool:
        return code in self._mattering or bool(self.categories.find(*code))

    @cached_property
    def _known(self) -> list[Code]:
        """The model's codes, the given ones, those that its lists spell out, and ICD's wherever something matters."""
        starts = {_category(code) for code in self._mattering} | {_category(row[:2]) for row in self.categories.rows()}
        listed = self._listed.with_row_index()
        read = [_category(equivalent(*code)) in starts for code in listed.filter(code_system=ICD9CM)[KEY].iter_rows()]
        touched = [
            _frame(starts).rename({"code": "category"}),
            listed.filter(code_system=ICD9CM).filter(read),
            listed.filter(named_by(listed, self._patterns, self.terminology, True)) if self._patterns else listed[:0],
        ]
        if not self.matters[ANY_CODE]:
            by = ["code_system", "category"]
            listed = listed.join(pl.concat(frame[by] for frame in touched), on=by, how="semi", maintain_order="left")
        stems = [stem for pattern in self._patterns for stem in _spelled_out(pattern)]
        spelled = [(system, systems.canonical(system, stem)) for system in self._systems for stem in stems]
        own = self._vocabulary.filter(pl.col("code_system") != CONCEPT)[KEY].iter_rows()
        codes = dict.fromkeys([*listed[KEY].iter_rows(), *own, *self.given, *spelled])
        return [(system, code) for system, code in codes if system not in HIERARCHICAL or "-" not in code]

    def _read_as(self, codes: Sequence[Code], terminology: Terminology) -> dict[Code, ReadAs]:
        # Outside ICD, a list that takes HR_MAX for HR need not take every code that starts so.
        asked = [(system, code if system in HIERARCHICAL else code.replace(_UNLISTED, "0")) for system, code in codes]
        frame, spec = _frame(asked), self.tokenizer.spec
        concept_of = Hierarchy.of(frame, terminology, spec).concept_of
        is_excluded = matching(frame, self.excluded, terminology) & (frame["code_system"] != COVARIATE)

        def answer(code: Code, is_excluded: bool) -> ReadAs:
            if is_excluded or code in concept_of:
                return NOTHING if is_excluded else (CONCEPT, concept_of[code])
            later = equivalent(*code) if spec.shares_eras else code
            return UNCHANGED if later == code else later

        return dict(zip(codes, map(answer, asked, is_excluded), strict=True))

    def _effect(self, code: Code, answer: ReadAs) -> Code:
        own = answer[0] or code[0], answer[1] or code[1]
        return own if answer != NOTHING and self._does_matter(own) else NOTHING

    @cached_property
    def equivalents(self) -> Answers[ReadAs]:
        found = Answers[ReadAs](UNCHANGED)
        codes = [code for code in self._known if self._patterns or code[0] == ICD9CM]
        found.learn(self._read_as(_with_beneath(codes), self.terminology), self._effect)
        return found

    def misread(self, codes: Sequence[Code], terminology: Terminology) -> list[Code]:
        """Those that a concept or an exclusion takes in, by their own terminology, and that the query would miss."""
        right = self._read_as(codes, terminology) if self._patterns else {}
        return [c for c in right if self._effect(c, right[c]) != self._effect(c, self.equivalents.find(*c))]

    @cached_property
    def facts(self) -> pl.DataFrame:
        """The vocabulary's rows for what matters, and for what would otherwise be taken for something that does."""
        needed = self._vocabulary.filter([self._does_matter(code) for code in self._vocabulary[KEY].iter_rows()])
        unknown = self.tokenizer.vocabulary.table.with_row_index("token")[ANY_CODE].with_columns(code=pl.lit(""))
        return pl.concat([unknown.filter(bool(self.matters[ANY_CODE])), needed])

    def titles(self) -> list[tuple[str, str, str]]:
        """For codes that are read as another. Of too many, those that are likeliest to be met."""
        named = dict(zip(self._vocabulary[KEY].iter_rows(), self._vocabulary["description"], strict=True))
        given, era = set(self.given), self.tokenizer.spec.usual_system
        codes = [code for code in self._known if code in given or not era or code[0] == era or code[0] not in DIAGNOSES]
        read = {code: self._effect(code, self.equivalents.find(*code)) for code in codes}
        codes = [c for c, own in read.items() if own != NOTHING and own[0] != CONCEPT and (own != c or c not in named)]
        codes.sort(key=lambda code: (code not in given, read[code] not in named, len(code[1])))
        chosen = sorted(codes[: MAX_TITLES + len(given.intersection(codes))])
        return [(*code, title) for code in chosen if (title := named.get(code) or self.terminology.describe(*code))]
