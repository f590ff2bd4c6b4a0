"""Dates and times in their usual spellings, as seconds since 1970. A time with a zone is taken in UTC."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ensemblekit import UsageError
from ensemblekit_tables.missing import filled_text
from ensemblekit_tables.table import Table, as_mask, distinct

DAY = 86_400

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_BETWEEN = r"(?:st|nd|rd|th)?(?:[-/]|[.,] ?| of | )"
_DATE = rf"(?P<first>\d{{4}}|\d\d?|{_MONTH}){_BETWEEN}(?P<second>\d\d?|{_MONTH}){_BETWEEN}(?P<third>\d{{4}}|\d\d?)"
_TIME = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = r"(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
_PATTERN = rf"^{_WEEKDAY}(?:{_DATE})?(?:(?:^|t|,? +| at ){_TIME} ?{_ZONE})?$"
_WHOLE_MONTHS = {
    r"^((?:19|20)\d\d)[-/](\d\d)$": r"\1-\2-01",
    r"^(\d\d?)/((?:19|20)\d\d)$": r"\2-\1-01",
    rf"^({_MONTH})[ -](\d{{4}})$": r"1 \1 \2",
}
# Such as 1.2.10 and 1-2-3, which are no dates.
_VERSION_OR_CODE = r"^(\d\.\d+|\d\d?\.\d)\.\d\d$|^\d\d?\D\d\d?\D\d$"
_SHARE_OF_DATES = 0.9
_FIRST_LOOK = 1000


class DateReadings(NamedTuple):
    """Seconds for each row if 1/2/2024 is in February, and if it is in January. NaN where that gives no date."""

    day_first: np.ndarray
    month_first: np.ndarray
    filled: np.ndarray


def date_readings(column: pa.Array) -> DateReadings:
    if not pa.types.is_timestamp(column.type):
        text = filled_text(column)
        if (iso := _parse_iso(text)) is None:
            cells, places = distinct(text)
            day_first, month_first = _parse_spelled(cells)
            return DateReadings(day_first[places], month_first[places], as_mask(text.is_valid()))
        column = iso
    seconds = column.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    return DateReadings(seconds, seconds, ~np.isnan(seconds))


def find_dates(column: pa.Array) -> DateReadings | None:
    """The column's readings, if nearly all of its filled cells are dates. The others are then mistakes to report."""
    if not pa.types.is_timestamp(column.type):
        filled = filled_text(column[:_FIRST_LOOK]).drop_null() or filled_text(column).drop_null()
        first = date_readings(filled[:_FIRST_LOOK])
        if np.isnan(first.day_first).all() and np.isnan(first.month_first).all():
            return None
    readings = date_readings(column)
    dates = ~(np.isnan(readings.day_first) & np.isnan(readings.month_first))
    return readings if dates.sum() >= _SHARE_OF_DATES * readings.filled.sum() else None


def find_day_first(readings: DateReadings) -> bool | None:
    """What the first cell that can be read in only one order says, if there is one."""
    decisive = np.isnan(readings.day_first) != np.isnan(readings.month_first)
    return bool(np.isnan(readings.month_first[decisive.argmax()])) if decisive.any() else None


def read_dates(table: Table, name: str, day_first: bool | None, readings: DateReadings | None = None) -> np.ndarray:
    """One column as seconds, with NaN where a cell is missing. With no order given, each cell must tell its own."""
    readings = readings or date_readings(table.columns[name])
    if day_first is None:
        if (differs := np.abs(readings.day_first - readings.month_first) > 0).any():
            raise UsageError(
                f"{table.source}: in the column {name!r}, {table.describe_cell(name, int(differs.argmax()))}, whose "
                "day and month are ambiguous. Set data.day_first to true or false, or write dates as 2024-12-31."
            )
        seconds = np.where(np.isnan(readings.day_first), readings.month_first, readings.day_first)
    else:
        seconds = readings.day_first if day_first else readings.month_first
    if (wrong := readings.filled & np.isnan(seconds)).any():
        order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
        raise UsageError(
            f"{table.source}: the column {name!r} holds dates{order}, but "
            f"{table.describe_cell(name, int(wrong.argmax()))}. Mend it, or add the column to data.categorical."
        )
    return seconds


def _parse_iso(text: pa.Array) -> pa.Array | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            text[:_FIRST_LOOK].cast(kind)
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _parse_spelled(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Seconds with the day first, and with the month first. A time alone is on the first day of 1970."""
    cells = pc.replace_substring_regex(pc.utf8_lower(cells), r"[\s\p{Zs}]+", " ")
    for pattern, whole_date in _WHOLE_MONTHS.items():
        cells = pc.replace_substring_regex(cells, pattern, whole_date)
    matches = pc.extract_regex(cells, _PATTERN)
    parts = dict(zip(matches.type.names, matches.flatten(), strict=True))

    first, second, third = (_number(parts[name]) for name in ("first", "second", "third"))
    first_month, second_month = _month(parts["first"]), _month(parts["second"])
    first = np.where(np.isnan(first_month), first, first_month)
    second = np.where(np.isnan(second_month), second, second_month)
    year = np.where(third >= 100, third, np.where(third < 69, 2000 + third, 1900 + third))
    day_first, month_first = _days(year, second, first), _days(year, first, second)

    # Each rule that leaves only one reading, with the days of that reading. The first that holds counts.
    rules = [
        (as_mask(pc.match_substring_regex(cells, _VERSION_OR_CODE)), np.full(len(cells), np.nan)),
        (first >= 1000, _days(first, second, third)),
        (~np.isnan(first_month), month_first),
        (~np.isnan(second_month), day_first),
        (np.isnan(first) & ~np.isnan(_number(parts["hour"])), np.zeros(len(cells))),
    ]
    certain, only = zip(*rules, strict=True)
    clock = _clock(parts)
    return np.select(certain, only, day_first) * DAY + clock, np.select(certain, only, month_first) * DAY + clock


def _clock(parts: dict[str, pa.Array]) -> np.ndarray:
    """Seconds from midnight in UTC."""
    hour, minute, seconds, zone_hour, zone_minute = (
        np.nan_to_num(_number(parts[name])) for name in ("hour", "minute", "seconds", "zone_hour", "zone_minute")
    )
    valid = (hour <= 24) & (minute < 60) & (seconds < 61)
    hour = np.where(as_mask(pc.equal(parts["half"], "am")), hour % 12, hour)
    hour = np.where(as_mask(pc.equal(parts["half"], "pm")), hour % 12 + 12, hour)
    zone = np.where(as_mask(pc.equal(parts["sign"], "-")), -1, 1) * (3600 * zone_hour + 60 * zone_minute)
    return np.where(valid, 3600 * hour + 60 * minute + seconds - zone, np.nan)


def _days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Days since 1970, or NaN where the calendar has no such day."""
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]")
    start = months.astype("datetime64[D]").astype(np.int64)
    length = (months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(np.int64) - start
    valid = ~np.isnan(year) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= length)
    return np.where(valid, start + day - 1, np.nan)


def _number(part: pa.Array) -> np.ndarray:
    digits = pc.if_else(pc.ascii_is_decimal(pc.utf8_slice_codeunits(part, 0, 1)), part, pa.scalar(None, part.type))
    return np.asarray(digits.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _month(part: pa.Array) -> np.ndarray:
    places = pc.index_in(pc.utf8_slice_codeunits(part, 0, 3), pa.array(_MONTHS, part.type))
    return np.asarray(places.cast(pa.float64()).to_numpy(zero_copy_only=False) + 1)
