"""What `predict` says, in the form that an exported query gives it."""

import polars as pl

KEY = ["patient_id", "index_date"]


def _words(rationale):
    told, entries = set(), []
    for reason in rationale:
        code, description, course = reason["code"], reason["description"], reason["course"]
        words = code if description in ("", None, code) else f"{description} ({code})"
        if reason["values"] and reason["typical"] is not None:
            words += f" {round(reason['values'][-1], 4):.12g} {reason['unit'] or ''}".rstrip()
        words += f": {course}" if course and course not in told else ""
        entries.append(words + ", which lowers the risk" * (reason["contribution"] < -1e-9))
        told.add(course)
    return "; ".join(entry.replace("; ", ", ") for entry in entries)


def beside(predicted, queried):
    """One row for each prediction, with the query's columns and those that were `wanted`."""
    codes = pl.col("rationale").list.eval(pl.element().struct.field("code")).list.join("; ")
    words = pl.Series([_words(rationale) for rationale in predicted["rationale"].to_list()], dtype=pl.String)
    wanted = predicted.select(*KEY, wanted_risk="risk", wanted_codes=codes, wanted_reasons=words)
    index = pl.col("index_date").cast(pl.String).str.to_datetime(time_unit="us", strict=False)
    both = wanted.with_columns(index).join(queried.with_columns(index), on=KEY, nulls_equal=True, validate="1:1")
    assert len(both) == len(predicted) == len(queried)
    return both


def assert_same(predicted, queried, unlisted="428.01"):
    """A code that no table lists is described by the fact that it is read as."""
    is_same = (pl.col("risk") - pl.col("wanted_risk")).abs() < 1e-5
    is_same &= pl.col("reason_codes") == pl.col("wanted_codes")
    is_same &= (pl.col("reasons") == pl.col("wanted_reasons")) | pl.col("reason_codes").str.contains(unlisted)
    wrong = beside(predicted, queried).filter(~is_same.fill_null(False))
    assert wrong.is_empty(), f"{len(wrong)} differ: " + "\n".join(map(str, wrong.row(0, named=True).items()))
