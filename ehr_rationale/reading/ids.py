"""Ids that may be one person's, spelled in two ways or merged into one."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.entries import Source
from ehr_rationale.reading.plan.columns import derived
from ehr_rationale.reading.plan.stated import Stated

_ID = pl.col("patient_id")
_LOOSE = _ID.str.strip_chars_start("0").str.to_lowercase().alias("loose")


def with_dependants(stated: Stated) -> Stated:
    """A subscriber's id and a number within the family make one id."""
    table, roles = stated.table, dict(stated.columns.roles)
    if "dependant" not in roles or "patient_id" not in roles:
        return stated
    own, number = (
        pl.col(name).cast(pl.String).str.strip_chars() for name in (roles["patient_id"], roles.pop("dependant"))
    )
    person = own.replace("", None) + "-" + number.fill_null("").str.replace(r"^0+(.)", "${1}")
    roles["patient_id"] = derived("patient_id")
    table = replace(table, frame=table.frame.with_columns(person.alias(roles["patient_id"])))
    return replace(stated, table=table, columns=replace(stated.columns, roles=roles))


def join_merged(sources: Sequence[Source]) -> None:
    """Gives each person the id that their others were merged into, in every table."""
    links = [source.people.select(_ID, "merged_into") for source in sources if source.has("merged_into")]
    if not links:
        return
    pairs = pl.concat(links).filter(pl.col("merged_into") != _ID).unique()
    for patient in pairs.filter(_ID.is_duplicated())["patient_id"].sort().head(1):
        raise InputError(f"Patient {patient} is said to be merged into two others. Keep the id that is still in use.")
    successor, survivor = dict(pairs.rows()), {}
    for patient in successor:
        chain = [patient]
        while chain[-1] in successor and successor[chain[-1]] not in chain:
            chain.append(successor[chain[-1]])
        is_circle = chain[-1] in successor
        survivor[patient] = min(chain[chain.index(successor[chain[-1]]) :]) if is_circle else chain[-1]
    for source in sources if survivor else ():
        source.people = source.people.with_columns(_ID.replace(survivor))
    if survivor:
        log.info("Ids that were merged into another, and count as that person: %s.", f"{len(survivor):,}")


def _check_spellings(sources: Sequence[Source]) -> None:
    """One file that lost its ids' leading zeros would otherwise split each person in two.

    Spellings that one file has side by side may well be different people, so they get only a warning.
    """
    ids = pl.concat(source.people.select(_ID.unique()) for source in sources).unique()
    alike = ids.with_columns(_LOOSE).filter(pl.col("loose").is_duplicated())
    if alike.is_empty():
        return
    held = pl.concat(
        alike.join(source.people, on="patient_id", how="semi").with_columns(file=pl.lit(source.name))
        for source in sources
    ).unique(maintain_order=True)
    held = held.with_columns(beside=pl.len().over("loose", "file")).sort("loose", "patient_id", maintain_order=True)
    apart = held.filter(pl.col("beside").max().over("loose") == 1).unique("patient_id", maintain_order=True)
    if len(apart):
        (one, here), (other, there) = apart.select("patient_id", "file").head(2).rows()
        raise InputError(
            f"{here} has ids such as {one} that differ only by leading zeros or letter case from those of {there} "
            f"({other}). Export the ids as text, spelled the same in both."
        )
    together = held.filter(pl.col("beside") > 1)
    together = together.filter(file=together["file"][0])
    log.warning(
        "%s has ids that differ only by leading zeros or letter case, such as %s and %s. They count as two people.",
        together["file"][0], *together["patient_id"].head(2),
    )  # fmt: skip


def _ids(sources: Sequence[Source]) -> pl.Series:
    return pl.concat([source.people["patient_id"] for source in sources]).unique().sort()


def check_ids_meet(sources: Sequence[Source], claims: Sequence[Source], patients: Sequence[Source]) -> None:
    """Files with the same columns are parts of one list, and one part may well have nobody with a claim."""
    _check_spellings(sources)
    if not patients or not claims or not len(claimed := _ids(claims)):
        return
    lists: dict[frozenset[str], list[Source]] = {}
    for source in patients:
        lists.setdefault(frozenset(source.people.columns), []).append(source)
    some_have_claims = _ids(patients).is_in(claimed.implode()).any()
    for parts in lists.values():
        ids = _ids(parts)
        if len(ids) and not ids.is_in(claimed.implode()).any():
            problem = f"No id in {parts[0].name} (such as {ids[0]}) is in the claims (such as {claimed[0]})."
            if not some_have_claims:
                raise InputError(problem)
            log.warning("%s Its patients have empty histories.", problem)
