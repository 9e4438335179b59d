"""Numbers as people write them: 1,234.5 and 1.234,5, $25.00, 12%, (40) and 3 kg."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from layerzoo.data.table import matches

_GAPS = " '’\u00a0\u202f"
_CURRENCY = r"(?:US|[ACR])?[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF"
_SIGNS = re.compile(f"%|{_CURRENCY}|")


def _digits(point: str, group: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{group}{_GAPS}][0-9]{{3}})+"
    indian = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if group == "," else ""
    whole = f"(?:{grouped}{indian}|[0-9]+)"
    return rf"(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_DIGITS = {".": _digits(".", ","), ",": _digits(",", ".")}


def _pattern(units: str) -> str:
    return (
        rf"^(?P<sign>[-+−–(]?)(?:(?P<before>{_CURRENCY}) *(?P<inner>[-−(]?))?"
        rf"(?P<digits>{_DIGITS['.']}|{_DIGITS[',']})"
        rf"(?:(?P<gap> ?)(?P<after>{units}))?(?P<end>[-)]?)$"
    )


_WITH_ANY_UNIT = _pattern(rf"%|{_CURRENCY}|[A-Za-zμ°][A-Za-z°/]{{0,9}}[23]?")
_WITH_SIGNS = re.compile(_pattern(f"%|{_CURRENCY}"))


def is_number(cell: str) -> bool:
    return bool(_WITH_SIGNS.match(cell.replace("\u00a0", " ")))


def is_sign(unit: str) -> bool:
    """Whether a unit is none, a percent sign or a currency, and so not a word."""
    return bool(_SIGNS.fullmatch(unit))


@dataclass
class Numerals:
    """Texts taken apart as numbers, before it is known which mark is the decimal one.

    Attributes:
        fits: For each mark, which texts are numbers if it is the decimal mark.
        factors: -1 for a negative number, and a hundredth for a percentage.
        spaced: Which texts have a space before their unit.
    """

    digits: pa.Array
    fits: dict[str, np.ndarray]
    factors: np.ndarray
    units: np.ndarray
    spaced: np.ndarray

    @classmethod
    def of(cls, texts: pa.Array) -> Numerals:
        texts = pc.utf8_normalize(texts, "NFKC")
        truths = pc.index_in(pc.utf8_lower(texts), pa.array(["false", "true"]))
        texts = pc.coalesce(truths.cast(pa.string()), texts)
        found = pc.extract_regex(texts, _WITH_ANY_UNIT)
        sign, before, inner, digits, gap, after, end = (p.fill_null("") for p in found.flatten())
        signs = pc.binary_join_element_wise(sign, inner, end, "")
        negative = matches(signs, r"^([-−–]|\(\))$")
        valid = negative | matches(signs, r"^\+?$")
        units = pc.binary_join_element_wise(before, after, "").to_numpy(zero_copy_only=False)
        return cls(
            digits,
            {mark: valid & matches(digits, f"^{_DIGITS[mark]}$") for mark in ".,"},
            np.where(negative, -1, 1) / np.where(units == "%", 100, 1),
            units,
            matches(gap, " "),
        )

    @property
    def valid(self) -> np.ndarray:
        return self.fits["."] | self.fits[","]

    def showing(self, mark: str) -> np.ndarray:
        """Which texts are numbers only if this is the decimal mark."""
        return self.fits[mark] & ~self.fits["," if mark == "." else "."]

    def doubtful(self, mark: str) -> np.ndarray:
        """In which texts this mark could be a decimal one or could separate thousands."""
        return self.fits["."] & self.fits[","] & matches(self.digits, f"[{mark}]")

    def values(self, mark: str) -> np.ndarray:
        """Float64, with NaN for each text that is no number."""
        group = "," if mark == "." else "."
        plain = pc.replace_substring_regex(self.digits, f"[{group}{_GAPS}]", "")
        plain = pc.if_else(self.fits[mark], pc.replace_substring(plain, ",", "."), None)
        return plain.cast(pa.float64()).to_numpy(zero_copy_only=False) * self.factors
