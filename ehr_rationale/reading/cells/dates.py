"""Dates in any usual spelling. Where a spelling could mean two days, the user is asked, never guessed for."""

import calendar
import datetime as dt
import re
from collections.abc import Iterable
from functools import lru_cache

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.cells.values import whole

EPOCHS = {"sas": dt.date(1960, 1, 1), "excel": dt.date(1899, 12, 30), "unix": dt.date(1970, 1, 1)}
DAY_SECONDS = 86_400
# Offsets, as from an admission, count from a nominal day.
OFFSETS, ORIGIN = {"minutes": 60, "hours": 3_600, "days": DAY_SECONDS}, dt.datetime(2000, 1, 1)
PREGNANCY_DAYS = 300  # a claim may come this long before a birth
_LAST_REAL_YEAR = 2049  # fixed, so that a file reads the same on any day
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
_NEVER = r"^(999\d|8888)|(0101|1231|20790606|22620411)$"  # any other day so far ahead is a slip of the hand
_NUMERIC = re.compile(r"(\d{1,2}) (\d{1,2}) (\d{4}|\d{2})")
_SERIAL = re.compile(r"-?\d{1,13}(\.\d+)?")
_COMPACT = re.compile(r"(18|19|2[0-3]|99|00)\d{6}")
_DATELIKE = re.compile(r"(19|2[0-3])\d{6}|(?=.*\d\d)\w{1,9}([-/., ]+\w{1,9}){2,3}|\d{1,2}[A-Za-z]{3}\d{2,4}")
_UNAMBIGUOUS = (
    "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y", "%Y %b %d",
    "%d %b %y", "%d%b%y", "%b %d %y", "%A %B %d %Y", "%a %d %b %Y", "%A %d %B %Y",
)  # fmt: skip
_MONTHS = {
    r"\d{4} \d\d?": "%Y %m", r"\d\d? \d{4}": "%m %Y", r"[A-Za-z]{3} \d{4}": "%b %Y", r"[A-Za-z]{3}\d{4}": "%b%Y",
    r"[A-Za-z]+ \d{4}": "%B %Y", r"(19|20|99)\d\d[01]\d": "%Y%m",
}  # fmt: skip
_UNKNOWN_PARTS = r"(?i)^((un|unk|uk|xx) )+|( (00|un|unk|uk|xx))+$"
_YEAR = re.compile(r"(19|20)\d\d")


def _plain(text: str) -> str:
    spaced = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)
    return re.sub(r"[\s/.,\-\u2010-\u2015]+", " ", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", spaced)).strip()


def _attempt(text: str, formats: Iterable[str]) -> dt.datetime | None:
    for spelling in formats:
        try:
            day = dt.datetime.strptime(text, spelling)
        except ValueError:
            continue
        return day.replace(year=day.year - 100) if "%y" in spelling and day.year > _LAST_REAL_YEAR else day
    return None


@lru_cache(maxsize=4096)
def any_day(text: str) -> dt.datetime | None:
    """A day that the text could be, for telling columns of dates from others."""
    text = re.sub(_TIME, "", text)
    if not _DATELIKE.fullmatch(text):
        return None
    return _attempt(_plain(text), (*_UNAMBIGUOUS, "%m %d %Y", "%d %m %Y", "%m %d %y", "%d %m %y"))


def _known_part(text: str) -> str:
    return re.sub(_UNKNOWN_PARTS, "", _plain(text))


def month_of(text: str) -> dt.datetime | None:
    """The first day, if the text names a month and no day."""
    plain = _known_part(text)
    return _attempt(plain, [spelling for shape, spelling in _MONTHS.items() if re.fullmatch(shape, plain)])


def is_slip(days: pl.Expr, since: pl.Expr) -> pl.Expr:
    """Decades ahead, as 2201 is for 2021. It is none if it stands for 'never', or if `since` is as far ahead."""
    is_never = days.dt.strftime("%Y%m%d").str.contains(_NEVER)
    return ((days.dt.year() > _LAST_REAL_YEAR) & ~is_never & (since.dt.year() <= _LAST_REAL_YEAR)).fill_null(False)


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


def _order(texts: list[str], where: str) -> str | None:
    """The pattern of dates such as 01/02/2020, going by those that can only be read one way. None if there are none."""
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
        return "%d/%m/%Y" if day_first else "%m/%d/%Y" if month_first else None
    raise InputError(f"{where} {cause}. Give --date-format, such as %m/%d/%Y or %d/%m/%Y.")


class DateReader:
    """Reads every date column of one file by the same rule, settled from all of them together.

    `date_format` is the user's, and `own_format` what the plan or the kind of file says. 202001 is a month only
    `with_months`, since it could as well be a day.
    """

    def __init__(
        self, columns: list[pl.Series], where: str, date_format: str | None, own_format: str | None,
        with_months: bool = False,
    ) -> None:  # fmt: skip
        given = [name if "%" in name else name.lower() for name in (date_format, own_format) if name]
        self._where, self._with_months = where, with_months
        self._count = next((name for name in given if name in EPOCHS or name in OFFSETS), None)
        self._pattern = next((name for name in given if name not in EPOCHS and name not in OFFSETS), None)
        spelled = [self._texts(column).drop_nulls().unique() for column in columns if not column.dtype.is_temporal()]
        texts = sorted({text for column in spelled for text in column})
        numeric = self._pattern or _order(texts, where)
        self.format = numeric or (self._count if texts else None)  # None where the dates can be read only one way
        order = re.match(r"%([dm])\W%([dm])\W%[yY]", numeric or "%m/%d/%Y")
        self._formats = (*_UNAMBIGUOUS, *(f"%{order[1]} %{order[2]} %{year}" for year in "Yy" if order))
        has_counts = any(_SERIAL.fullmatch(t) and not _COMPACT.fullmatch(t) and not _YEAR.fullmatch(t) for t in texts)
        self._with_years = self._count in (None, "excel") and (not has_counts or self._count == "excel")
        periods = {text: period for text in texts if (period := self._period(text))}
        self._first = {text: periods[text][0] if text in periods else self._parse(text) for text in texts}
        self._last = self._first | {text: last for text, (_, last) in periods.items()}
        self._refuse_unread(texts)

    def _refuse_unread(self, texts: list[str]) -> None:
        unread = [text for text, day in self._first.items() if day is None]
        serials = [t for t in unread if _SERIAL.fullmatch(t) and not _COMPACT.fullmatch(t) and abs(float(t)) > 99]
        if len(serials) > len(texts) / 2:
            raise InputError(
                f"{self._where} has dates like {serials[0]}, which could count from 1960 (SAS), 1900 (Excel) or 1970. "
                "Give --date-format sas, excel or unix; minutes, hours or days for offsets; or a pattern such as %Y%m."
            )
        if len(unread) > max(1, len(texts) / 2) or (unread and len(texts) == 1):
            raise InputError(
                f"{self._where} has dates like '{unread[0]}' that cannot be read. Give their --date-format."
            )

    def _texts(self, column: pl.Series) -> pl.Series:
        return whole(column, self._where).str.replace(_TIME, "")

    def _period(self, text: str) -> tuple[dt.datetime, dt.datetime] | None:
        """The first and last day, if the text is only a year or a month."""
        pattern = self._pattern or ""
        if _YEAR.fullmatch(year := _known_part(text)) and self._with_years:
            return dt.datetime(int(year), 1, 1), dt.datetime(int(year), 12, 31)
        first = _attempt(text, [pattern]) if re.search("%[mbB]", pattern) and "%d" not in pattern else None
        is_number = _SERIAL.fullmatch(text) and not _COMPACT.fullmatch(text)
        if first is None and (not is_number or (self._with_months and "%y" not in pattern)):
            first = month_of(text)
        return (first, first.replace(day=calendar.monthrange(first.year, first.month)[1])) if first else None

    def _parse(self, text: str) -> dt.datetime | None:
        if self._pattern and (day := _attempt(text, [self._pattern, re.sub(r"[T ]?%[HI].*", "", self._pattern)])):
            return day
        if not _SERIAL.fullmatch(text) or _COMPACT.fullmatch(text):
            return _attempt(_plain(text), self._formats)
        if self._count in OFFSETS:
            seconds = round(float(text) * OFFSETS[self._count])
            return ORIGIN + dt.timedelta(seconds=seconds) if abs(seconds) < 1e10 else None
        return _counted(float(text), EPOCHS[self._count]) if self._count else None

    def _moments(self, column: pl.Series, is_late: bool = False) -> pl.Series:
        days = self._last if is_late else self._first
        return self._texts(column).replace_strict(days, default=None, return_dtype=pl.Datetime("us"))

    def _read(self, column: pl.Series, is_late: bool = False) -> pl.Series:
        return (column if column.dtype.is_temporal() else self._moments(column, is_late)).dt.date()

    def times(self, column: pl.Series) -> pl.Series:
        """Null where only a day is given."""
        if column.dtype.is_temporal():
            return pl.Series(dtype=pl.Time).clear(len(column)) if column.dtype == pl.Date else column.dt.time()
        counted = self._moments(column).dt.time()
        if self._count not in ("minutes", "hours"):
            counted = counted.set(counted.eq_missing(dt.time()), None)
        return times_of_day(column).fill_null(counted)

    def __call__(self, column: pl.Series, is_late: bool = True) -> pl.Series:
        """Null where the date is missing or impossible. A year or a month is its last day, or else its first."""
        return pl.select(self.within_range(pl.lit(self._read(column, is_late)))).to_series()

    def lacks_century(self, column: pl.Series) -> pl.Series:
        if column.dtype.is_temporal():
            return pl.repeat(False, len(column), eager=True)
        whole_year = r"\d{7}|\d{4}\D|\D\d{4}" if "%y" in (self._pattern or "") else r"\d{4}"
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
