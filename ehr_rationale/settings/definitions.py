"""Lists of codes, and the named definitions that they may refer to."""

import csv
import operator
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ehr_rationale.settings.base import Days, Frozen, Names

DEATH, ANY_CODE = "@death", "*"
ONE_ERA = "@one_era"  # in a list, says that the other ICD era's codes are left out on purpose
LIMITS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}
CODE_LIST_SUFFIXES = (".csv", ".tsv", ".txt")


_YES, _NO = ("true", "t", "yes", "y", "1", "x"), ("false", "f", "no", "n", "0", "")


def is_code_list(item: str) -> bool:
    return item.lower().endswith(CODE_LIST_SUFFIXES)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error


def _is_excluded(row: Mapping[str, str], path: Path) -> bool:
    """By a flag such as `exclude` or `is_included`, or by a cell that says so."""
    for column, cell in row.items():
        if column != "code" and re.fullmatch(r"exclu(ded?|sion)", cell.lower()):
            return True
        if flag := re.fullmatch(r"(?:is|to)?[ _]?(excl|incl|keep)(?:uded?|usion)?(?:[ _]?flag)?", column):
            if cell.lower() not in (*_YES, *_NO, "include", "included"):
                raise ValueError(f"{path} has '{cell}' under {column}, which says neither to include nor to exclude")
            if cell.lower() in (_YES if flag[1] == "excl" else _NO):
                return True
    return False


def _without_excluded(table: list[dict[str, str]], path: Path) -> list[dict[str, str]]:
    kept = [row for row in table if not _is_excluded(row, path)]
    starts = tuple(
        row["code"].replace(".", "").upper() for row in kept if not row["code"].isdigit() or len(row["code"]) < 6
    )
    for row in table:
        if _is_excluded(row, path) and row["code"].replace(".", "").upper().startswith(starts):
            raise ValueError(f"{path} excludes {row['code']} from under a code that it includes; list the wanted codes")
    return kept


def _code_list(path: Path) -> list[str]:
    """One code on each line, or a table with a `code` column and perhaps a `code_system`."""
    lines = [line for line in _read_text(path).splitlines() if line.strip(" ,\t") and not line.startswith("#")]
    delimiter = "\t" if lines and "\t" in lines[0] else ","
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    header = [cell.lower() for cell in rows[0]] if rows else []
    if "code" in header:
        table = [dict(zip(header, row, strict=False)) for row in rows[1:]]
    elif all(len(row) == 1 for row in rows):
        table = [{"code": code} for (code,) in rows]
    else:
        raise ValueError(f"{path} has several columns, so head the one with the codes 'code'")
    table = _without_excluded([row for row in table if row.get("code")], path)
    codes = [f"{row.get('code_system', '')}:{row['code']}".removeprefix(":") for row in table]
    if not codes or any(is_code_list(code) or "," in code for code in codes):
        raise ValueError(f"{path} must list codes, one on each line")
    return codes


def _as_text(value: Any) -> Any:
    """Concept ids may come as whole numbers, and files as paths."""
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if type(item) is int or isinstance(item, Path) else item for item in items]


def _with_files_read(items: tuple[str, ...]) -> tuple[str, ...]:
    """The codes take the file's place, so that a saved run does not need it."""
    lists = [_code_list(Path(item)) if is_code_list(item) else [item] for item in items]
    return tuple(dict.fromkeys(code for codes in lists for code in codes))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_position(value: Any) -> Any:
    return {"principal": 1, "primary": 1, "any": None}.get(value, value) if isinstance(value, str) else value


Codes = Annotated[Names, BeforeValidator(_as_text), AfterValidator(_with_files_read)]


class Rule(Frozen):
    """Met by a claim that has one of the codes and everything else asked for, if it completes a `count` of them."""

    codes: Annotated[Codes, Field(min_length=1)] = (ANY_CODE,)
    setting: Annotated[tuple[Literal["inpatient", "outpatient", "emergency"], ...], BeforeValidator(_as_list)] = ()
    position: Annotated[Annotated[int, Field(ge=1, le=1000)] | None, BeforeValidator(_as_position)] = None
    count: Annotated[int, Field(ge=1, le=100)] = 1
    apart: Days = 0
    within: Days | None = None
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    unit: str | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("a rule needs codes")
        if (self.apart or self.within is not None) and self.count == 1:
            raise ValueError("apart and within are days between counted claims, so the rule needs a count of 2 or more")
        if self.within is not None and self.within < max(self.apart, 1) * (self.count - 1):
            raise ValueError("so many claims, so far apart, do not fit within these days")
        lower = [self.limits[side] for side in ("above", "at_least") if side in self.limits]
        upper = [self.limits[side] for side in ("below", "at_most") if side in self.limits]
        if lower and upper and max(lower) >= min(upper):
            raise ValueError("no value is both above and below these limits; for either, write two rules")
        return self

    @property
    def limits(self) -> dict[str, float]:
        return {side: limit for side in LIMITS if (limit := getattr(self, side)) is not None}


def _as_rules(value: Any) -> Any:
    """One rule may stand alone, and a list of codes stands for a rule with those codes."""
    items = _as_list(value)
    return [{"codes": items}] if items and all(isinstance(item, str | int | Path) for item in items) else items


def _from_file(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    document = tomllib.loads(_read_text(Path(value)))
    return document.get("definitions", document)


Rules = Annotated[tuple[Rule, ...], BeforeValidator(_as_rules), Field(min_length=1)]
Definitions = Annotated[dict[str, Rules], BeforeValidator(_from_file)]


def plain_codes(items: Sequence[str]) -> tuple[str, ...]:
    return tuple(item for item in items if not item.startswith("@"))


def named(items: Sequence[str]) -> list[str]:
    """The definitions that a list names, without the built-in ones."""
    return [item[1:] for item in items if item.startswith("@") and item not in (DEATH, ONE_ERA)]


def rules_under(
    items: Sequence[str], definitions: Mapping[str, Sequence[Rule]], within: tuple[str, ...] = ()
) -> Iterator[tuple[str, int, Rule]]:
    """Each rule that a list leads to, with its definition's name and its number there."""
    for name in named(items):
        if name not in definitions:
            known = ", ".join(f"@{other}" for other in (*definitions, "death"))
            raise ValueError(f"@{name} is not among the definitions ({known})")
        if name in within:
            raise ValueError(f"@{name} is defined by itself")
        for number, rule in enumerate(definitions[name], 1):
            yield name, number, rule
            yield from rules_under(rule.codes, definitions, (*within, name))


def beside_config(value: Any, folder: Path) -> Any:
    """A config file's setting, with the code lists that it names looked for in the config file's folder first."""
    if isinstance(value, dict):
        return {name: beside_config(item, folder) for name, item in value.items()}
    if isinstance(value, list):
        return [beside_config(item, folder) for item in value]
    is_file = isinstance(value, str) and (is_code_list(value) or value.endswith(".toml"))
    return str(folder / value) if is_file and (folder / value).is_file() else value
