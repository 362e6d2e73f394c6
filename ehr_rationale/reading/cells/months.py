"""Enrolment that is given in months, such as 202001, as the days that they cover."""

import calendar
import datetime as dt
import re

import polars as pl

_SPELLINGS = {
    r"(19|20|99)\d\d[01]\d": "%Y%m",
    r"\d{4} \d\d?": "%Y %m",
    r"\d\d? \d{4}": "%m %Y",
    r"[A-Za-z]{3} \d{4}": "%b %Y",
    r"[A-Za-z]{3}\d{4}": "%b%Y",
    r"[A-Za-z]+ \d{4}": "%B %Y",
}


def month_of(text: str, date_format: str | None = None) -> dt.date | None:
    """The first day, if the text names a month and no day. 200112 is a day under a format such as %y%m%d."""
    plain = re.sub(r"[-/]", " ", text)
    tried = [(plain, spelling) for shape, spelling in _SPELLINGS.items() if re.fullmatch(shape, plain)]
    if date_format and "%d" in date_format and text.isdigit() and "%y" in date_format:
        return None
    if date_format and "%d" not in date_format and re.search("%[mbB]", date_format):
        tried.insert(0, (text, date_format))
    for written, spelling in tried:
        try:
            return dt.datetime.strptime(written, spelling).date()
        except ValueError:
            continue
    return None


def as_days(texts: pl.Series, date_format: str | None, is_end: bool) -> pl.Series:
    """Each month as its first or last day. Other text stays as it is."""
    days = {}
    for text in texts.drop_nulls().unique():
        if first := month_of(text, date_format):
            days[text] = str(first.replace(day=calendar.monthrange(first.year, first.month)[1]) if is_end else first)
    return texts.replace(days)
