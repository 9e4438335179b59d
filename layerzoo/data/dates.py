"""Dates as people write them, as seconds since 1970 in UTC."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layerzoo.data.table import matches

DAY = 86_400
CYCLES = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = (
    "(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
# `first` and `next` are a day and a month, in an order that the whole column must settle.
_FORMS = [
    f"^{form}{_TIME}$"
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}",
        r"(?P<first>\d\d?)\. ?(?P<next>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<first>\d\d)\.(?P<next>\d\d)\.(?P<year>\d\d)",
        rf"{_WEEKDAY}{_DAY}[- /]?{_NAME}[- /,]*{_YEAR}",
        rf"{_WEEKDAY}{_NAME}[- ]{_DAY}[-, ]+{_YEAR}",
        rf"{_NAME}[- ](?P<year>\d{{4}})",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>0[1-9]|1[0-2])",
    )
]
# This is also a number, so it is a date only in a column that is known to hold dates.
_COMPACT = r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)$"
_ANY_FORM = re.compile("|".join(re.sub(r"\?P<\w+>", "?:", form) for form in _FORMS))
_FIELDS = ("year", "month", "day", "first", "next", "hour", "minute", "second")
# Years of two digits from this one on are of the 1900s, as POSIX has it.
_PIVOT_YEAR = 69


def is_date(cell: str) -> bool:
    return bool(_ANY_FORM.match(cell.lower()))


def look_like_dates(texts: pa.Array) -> np.ndarray:
    return matches(pc.utf8_lower(texts), _ANY_FORM.pattern)


@dataclass
class Dates:
    """Texts taken apart as dates, before the order of day and month is known."""

    fields: dict[str, np.ndarray]

    @classmethod
    def of(cls, texts: pa.Array) -> Dates:
        texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
        fields = {name: np.full(len(texts), np.nan) for name in _FIELDS}
        for form in (*_FORMS, _COMPACT):
            at = np.flatnonzero(matches(texts, form))
            if len(at):
                for name, values in _fields_of(pc.extract_regex(texts.take(at), form)).items():
                    fields[name][at] = values
        return cls(fields)

    def showing(self, order: str) -> np.ndarray:
        """Which texts are dates only in this order."""
        day, month = self._day_and_month(order)
        return (day > 12) & (month <= 12)

    @property
    def doubtful(self) -> np.ndarray:
        first, following = self.fields["first"], self.fields["next"]
        return (first <= 12) & (following <= 12) & (first != following)

    def seconds(self, order: str) -> np.ndarray:
        """NaN for each text that is no date, as 30 February is not."""
        day, month = (
            np.nan_to_num(np.fmax(either, self.fields[name]), nan=1)
            for either, name in zip(self._day_and_month(order), ("day", "month"), strict=True)
        )
        year, hour, minute, second = (self.fields[n] for n in ("year", "hour", "minute", "second"))
        months = ((np.nan_to_num(year) - 1970) * 12 + month - 1).astype("int64")
        start, end = ((months + n).astype("M8[M]").astype("M8[D]").astype("int64") for n in (0, 1))
        real = ~np.isnan(year) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
        clock = np.nan_to_num(hour * 3600 + minute * 60 + second)
        return np.where(real & ~(hour > 24), (start + day - 1) * DAY + clock, np.nan)

    def _day_and_month(self, order: str) -> tuple[np.ndarray, np.ndarray]:
        first, following = self.fields["first"], self.fields["next"]
        return (first, following) if order == "dmy" else (following, first)


def _fields_of(found: pa.StructArray) -> dict[str, np.ndarray]:
    parts = {field.name: found.field(field.name) for field in found.type}

    def number(name: str) -> np.ndarray:
        digits = pc.utf8_ltrim(parts[name], "+")
        return pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.float64()).to_numpy()

    fields = {name: number(name) for name in _FIELDS if name in parts}
    century = np.where(fields["year"] < _PIVOT_YEAR, 2000, 1900)
    fields["year"] = fields["year"] + century * matches(parts["year"], r"^\d\d$")
    if "name" in parts:
        names = pc.utf8_slice_codeunits(parts["name"], 0, 3)
        fields["month"] = pc.index_in(names, pa.array(_MONTHS)).to_numpy() + 1
    if "hour" in parts:
        on_a_dial = fields["hour"] % 12 + 12 * matches(parts["half"], "pm")
        fields["hour"] = np.where(matches(parts["half"], "m"), on_a_dial, fields["hour"])
        zone = number("zone") * 60 + np.copysign(number("zone_minute"), number("zone"))
        fields["minute"] = fields["minute"] - zone
    return fields
