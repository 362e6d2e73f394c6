"""Dates in any usual spelling. Where a spelling could mean two days, the user is asked, never guessed for."""

import datetime as dt
import re
from collections.abc import Iterable
from functools import lru_cache

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells.values import whole

EPOCHS = {"sas": dt.date(1960, 1, 1), "excel": dt.date(1899, 12, 30), "unix": dt.date(1970, 1, 1)}
DAY_SECONDS = 86_400
PREGNANCY_DAYS = 300  # a claim may come this long before a birth
_YEARS_AHEAD = 5
# MIMIC shifts its dates into the 2100s and 2200s. Anything later is a placeholder such as 9999-12-31.
FIRST_DAY, LAST_DAY = dt.date(1880, 1, 1), dt.date(2400, 1, 1)
# What databases, spreadsheets and UK Biobank write where a date is unknown.
PLACEHOLDERS = [
    dt.date(1899, 12, 30), dt.date(1899, 12, 31), dt.date(1900, 1, 1), dt.date(1901, 1, 1), dt.date(1902, 2, 2),
    dt.date(1903, 3, 3), dt.date(1904, 1, 1),
]  # fmt: skip
_TIME = r"(?i)[T :]\s*\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)?\s*([AP]M)?\s*(Z|UTC|[+-]\d{2}(:?\d{2})?)?$"
_CLOCK = (
    r"(?i)(?:^|[T\s]|\d{4}:|[a-z]\d\d:)"
    r"(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))?\s*(?<half>[AP]M)?"
)
_NEVER = r"^(999\d|8888)|(0101|1231|20790606)$"  # any other day so far ahead is a slip of the hand
_NUMERIC = re.compile(r"(\d{1,2}) (\d{1,2}) (\d{4}|\d{2})")
_SERIAL = re.compile(r"-?\d{1,13}(\.\d+)?")
_COMPACT = re.compile(r"(18|19|2[0-3]|99|00)\d{6}")
_DATELIKE = re.compile(r"(19|2[0-3])\d{6}|(?=.*\d\d)\w{1,9}([-/., ]+\w{1,9}){2,3}|\d{1,2}[A-Za-z]{3}\d{2,4}")
_UNAMBIGUOUS = (
    "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y", "%Y %b %d",
    "%d %b %y", "%d%b%y", "%b %d %y", "%A %B %d %Y", "%a %d %b %Y", "%A %d %B %Y",
)  # fmt: skip


def _plain(text: str) -> str:
    spaced = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)
    return re.sub(r"[\s/.,\-\u2010-\u2015]+", " ", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", spaced)).strip()


def _attempt(text: str, formats: Iterable[str]) -> dt.datetime | None:
    for spelling in formats:
        try:
            day = dt.datetime.strptime(text, spelling)
        except ValueError:
            continue
        # A two-digit year is never far in the future: 42 is a birth in 1942.
        return day.replace(year=day.year - 100) if "%y" in spelling and day.year > dt.date.today().year + 1 else day
    return None


@lru_cache(maxsize=4096)
def any_day(text: str) -> dt.datetime | None:
    """A day that the text could be, for telling columns of dates from others."""
    text = re.sub(_TIME, "", text)
    if not _DATELIKE.fullmatch(text):
        return None
    return _attempt(_plain(text), (*_UNAMBIGUOUS, "%m %d %Y", "%d %m %Y", "%m %d %y", "%d %m %y"))


def is_slip(days: pl.Expr, since: pl.Expr) -> pl.Expr:
    """Years ahead, as 2201 is for 2021. It is none if it stands for 'never', or if `since` too is in the future."""
    today = dt.date.today()
    is_never = days.dt.strftime("%Y%m%d").str.contains(_NEVER)
    return ((days.dt.year() > today.year + _YEARS_AHEAD) & ~is_never & (since <= today)).fill_null(False)


def _counted(number: float, epoch: dt.date) -> dt.datetime | None:
    """A count from an epoch. Its size shows whether it is of days, seconds or milliseconds."""
    seconds = number * DAY_SECONDS if abs(number) < 1e5 else number if abs(number) < 2e10 else number / 1000
    if abs(number) >= 1e5 and (epoch == EPOCHS["excel"] or abs(seconds) >= 2e5 * DAY_SECONDS):
        return None
    return dt.datetime.combine(epoch, dt.time()) + dt.timedelta(seconds=round(seconds))


def times_of_day(spelled: pl.Series) -> pl.Series:
    """From a time or a timestamp in text. Null where it has none."""
    clock = spelled.cast(pl.String).str.extract_groups(_CLOCK).struct.unnest()
    hour, minute, second = (pl.col(name).cast(pl.Float64) for name in ("hour", "minute", "second"))
    half = pl.col("half").str.to_uppercase()
    hour = pl.when(half == "PM").then(hour % 12 + 12).when(half == "AM").then(hour % 12).otherwise(hour)
    seconds = hour * 3600 + minute * 60 + second.fill_null(0)
    nanoseconds = (seconds * 1e6).round().cast(pl.Int64) * 1000
    return clock.select(pl.when(seconds < DAY_SECONDS).then(nanoseconds).cast(pl.Time)).to_series()


def at_time(day: pl.Expr, time: pl.Expr) -> pl.Expr:
    """Midnight, where the time is null."""
    return day.dt.combine(time.fill_null(dt.time()), "us")


def _day_first(texts: list[str], where: str) -> bool:
    """Whether 01/02/2020 is 1 February, going by the dates that can only be read one way."""
    parts = [(text, int(m[1]), int(m[2]), int(m[3])) for text in texts if (m := _NUMERIC.fullmatch(_plain(text)))]
    day_first = [(text, year) for text, one, two, year in parts if 12 < one <= 31 and two <= 12]
    month_first = [text for text, one, two, _ in parts if 12 < two <= 31 and one <= 12]
    if day_first and month_first:
        cause = f"has both {day_first[0][0]} and {month_first[0]}, so day and month come in both orders"
    elif day_first and all(year <= 31 for _, year in day_first):
        cause = f"has dates like {day_first[0][0]}, where the year could come first or last"
    elif not day_first and not month_first and (unsure := [text for text, one, two, _ in parts if one != two]):
        cause = f"has dates like {unsure[0]} and no day above 12, so day and month cannot be told apart"
    else:
        return bool(day_first)
    raise InputError(f"{where} {cause}. Give --date-format, such as %m/%d/%Y or %d/%m/%Y.")


class DateReader:
    """Reads every date column of one file by the same rule, settled from all of them together."""

    def __init__(self, columns: list[pl.Series], where: str, date_format: str | None, serial: str | None) -> None:
        self._where, self._epoch = where, EPOCHS.get((date_format or "").lower()) or EPOCHS.get(serial or "")
        self._format = None if (date_format or "").lower() in EPOCHS else date_format
        spelled = [self._texts(column).drop_nulls().unique() for column in columns if not column.dtype.is_temporal()]
        texts = sorted({text for column in spelled for text in column})
        order = "%d %m" if not self._format and _day_first(texts, where) else "%m %d"
        self._formats = (*_UNAMBIGUOUS, *(() if self._format else (f"{order} %Y", f"{order} %y")))
        self._parsed = {text: self._parse(text) for text in texts}
        unread = [text for text, day in self._parsed.items() if day is None]
        serials = [
            text
            for text in unread
            if _SERIAL.fullmatch(text) and not _COMPACT.fullmatch(text) and abs(float(text)) > 99
        ]
        if len(serials) > len(texts) / 2:
            raise InputError(
                f"{where} has dates like {serials[0]}, which could count from 1960 (SAS), 1900 (Excel) or 1970. "
                "Give --date-format sas, excel or unix, or a pattern such as %Y."
            )
        if len(unread) > max(1, len(texts) / 2) or (unread and len(texts) == 1):
            raise InputError(f"{where} has dates like '{unread[0]}' that cannot be read. Give their --date-format.")

    def _texts(self, column: pl.Series) -> pl.Series:
        return whole(column, self._where).str.replace(_TIME, "")

    def _parse(self, text: str) -> dt.datetime | None:
        if self._format and (day := _attempt(text, [self._format, re.sub(r"[T ]?%[HI].*", "", self._format)])):
            return day
        if _SERIAL.fullmatch(text) and not _COMPACT.fullmatch(text):
            return _counted(float(text), self._epoch) if self._epoch else None
        return _attempt(_plain(text), self._formats)

    def _moments(self, column: pl.Series) -> pl.Series:
        return self._texts(column).replace_strict(self._parsed, default=None, return_dtype=pl.Datetime("us"))

    def _read(self, column: pl.Series) -> pl.Series:
        return (column if column.dtype.is_temporal() else self._moments(column)).dt.date()

    def times(self, column: pl.Series) -> pl.Series:
        """Null where only a day is given."""
        if column.dtype.is_temporal():
            return pl.Series(dtype=pl.Time).clear(len(column)) if column.dtype == pl.Date else column.dt.time()
        counted = self._moments(column).dt.time()
        return times_of_day(column).fill_null(counted.set(counted.eq_missing(dt.time()), None))

    def __call__(self, column: pl.Series) -> pl.Series:
        """Null where the date is missing or impossible."""
        return pl.select(self.within_range(pl.lit(self._read(column)))).to_series()

    def lacks_century(self, column: pl.Series) -> pl.Series:
        if column.dtype.is_temporal():
            return pl.repeat(False, len(column), eager=True)
        whole_year = r"\d{7}|\d{4}\D|\D\d{4}" if "%y" in (self._format or "") else r"\d{4}"
        return ~self._texts(column).str.contains(whole_year).fill_null(True)

    def is_unreadable(self, column: pl.Series) -> pl.Series:
        """Filled in, but no day. A placeholder far in the future, such as 9999-12-31, is read as 'never'."""
        is_filled = column.is_not_null() if column.dtype.is_temporal() else self._texts(column).is_not_null()
        days = self._read(column)
        is_never = days.dt.strftime("%Y%m%d").str.contains(_NEVER)
        return is_filled & ((days < FIRST_DAY) | ((days > LAST_DAY) & ~is_never)).fill_null(True)

    @staticmethod
    def within_range(days: pl.Expr) -> pl.Expr:
        return pl.when(days.is_between(FIRST_DAY, LAST_DAY)).then(days)
