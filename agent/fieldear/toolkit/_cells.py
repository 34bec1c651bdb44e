"""Numbers and times as people and spreadsheets spell them. Each ValueError ends a message."""

import math
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime

ISO_EXAMPLE = "2024-03-31T18:05:00Z"
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
UNIX_TIMES = (1e8, 1e10)
"""The seconds from 1973 to 2286. A smaller number is a spreadsheet's day count, or an offset."""

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_WHOLE = re.compile(rf"[+-]?\d+{_EXPONENT}")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:[{mark}]\d*)?{_EXPONENT}"
    )
    for mark, group in (".,", ",.")
}
_CLOCK = re.compile(
    r"(?P<date>.{6,30}?)(?:(?:t|,? +|[_/])(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>am|pm)?)?"
    r" ?(?:z|utc?|gmt)? ?(?P<offset>[+-]\d\d:?\d\d)?"
)

is_plain_number = re.compile(r"-?(?:\d{1,20}(?:\.(?:\d\d?|\d{4,20}))?|0\.\d{3})").fullmatch
"""The quick test for what `float` reads rightly, as it does nearly every sample of a recording."""


def plain(text: str) -> str:
    """With full-width characters, no-break spaces and the typographic minus made ordinary."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def decimal_mark_of(text: str) -> str | None:
    """The decimal mark that this number proves, as 12,5 does and 1,250 does not."""
    text = plain(text)
    marks = [mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(text)]
    return marks[0] if len(marks) == 1 else None


def parse_number(text: str, decimal_mark: Callable[[], str | None]) -> float:
    """`decimal_mark` is asked only about a number such as 1,250."""
    text = plain(text)
    if _WHOLE.fullmatch(text):
        mark: str | None = "."
    elif either := _EITHER_WAY.fullmatch(text):
        mark = decimal_mark()
        if mark is None and either[1] == ",":
            point, bare = text.replace(",", "."), text.replace(",", "")
            raise ValueError(f"is ambiguous: write {point} or {bare}")
        mark = mark or "."
    else:
        mark = next((mark for mark, form in _WITH_MARK.items() if form.fullmatch(text)), None)
    try:
        value = float(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", ".") if mark else "")
    except ValueError:
        raise ValueError("is not a number: write it like -12.5") from None
    if not math.isfinite(value):
        raise ValueError("is too large")
    return value


def day_first_in(text: str) -> bool | None:
    """The order that this date proves, as 31/01/2024 does and 02/01/2024 does not."""
    match = re.match(r"(\d\d?)[/-](\d\d?)[/-]\d{4}", plain(text))
    if not match or max(int(match[1]), int(match[2])) <= 12:
        return None
    return int(match[1]) > 12


def parse_time(text: str, day_first: Callable[[], bool | None]) -> float:
    """Unix time; UTC unless the text has an offset. `day_first` is asked only about 02/01/2024."""
    text = plain(text)
    if re.fullmatch(r"(19|20)\d{12}", text):
        text = f"{text[:8]}T{text[8:]}"
    elif re.fullmatch(r"\d+([.,]\d+)?", text) and not re.fullmatch(r"(19|20)\d{6}", text):
        return _unix_time(float(text.replace(",", ".")))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return _spelled_time(text.lower(), day_first)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _unix_time(number: float) -> float:
    for per_second in (1, 1e3, 1e6, 1e9):
        if UNIX_TIMES[0] <= number / per_second < UNIX_TIMES[1]:
            return number / per_second
    raise ValueError(f"is a bare number, not a time: write it like {ISO_EXAMPLE}")


def _spelled_time(text: str, day_first: Callable[[], bool | None]) -> float:
    unreadable = ValueError(f"is not a date and time: write it like {ISO_EXAMPLE}")
    match = _CLOCK.fullmatch(text)
    if not match or not (date := _date(match["date"], day_first)):
        raise unreadable
    hour = int(match["hour"] or 0)
    if match["half"]:
        if not 1 <= hour <= 12:
            raise unreadable
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    clock = f"{hour:02}:{match['minute'] or '00'}:{match['second'] or '00'}{match['offset'] or 'Z'}"
    try:
        return datetime.fromisoformat("{:04}-{:02}-{:02}T".format(*date) + clock).timestamp()
    except ValueError:
        raise unreadable from None


def _date(text: str, day_first: Callable[[], bool | None]) -> tuple[int, int, int] | None:
    """(year, month, day), or None if the text is no date with a four-digit year."""
    parts = re.split(r"[ ,./-]+", text.strip(" ."))
    numbers = [part for part in parts if re.fullmatch("[0-9]+", part)]
    years = [part for part in numbers if len(part) == 4]
    if len(parts) != 3 or len(years) != 1:
        return None
    year, rest = int(years[0]), [int(part) for part in numbers if len(part) != 4]
    if len(rest) == 1:
        word = next(part for part in parts if part not in numbers)
        months = [n for n, name in enumerate(MONTHS, 1) if len(word) > 2 and name.startswith(word)]
        return (year, months[0], rest[0]) if months else None
    if len(rest) != 2 or parts[1] == years[0]:
        return None
    first, second = rest
    if parts[0] == years[0]:
        return year, first, second
    # Nobody writes the month first with dots.
    order = True if "." in text or first == second else day_first_in(text)
    if order is None and (order := day_first()) is None:
        raise ValueError(f"could have the day or the month first: write it like {ISO_EXAMPLE}")
    return (year, second, first) if order else (year, first, second)
