"""What the text of a cell means: a number, a name or nothing."""

import numpy as np
import polars as pl

from beltwise.detectors.arrays import Floats

# Loose on purpose: `1,234.5` is meant as a number, so it must be refused rather than pass for text.
NUMBER_LIKE = r"^([+\-\u2212] *)?[.,]?\d[\d.,'\s]*([eE][+-]?\d+)?$"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_OR_CLOCK = (
    rf"^([A-Z][a-z]+,? )?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[-/ ]?{MONTH}\.?[-/ ]?\d\d"
    rf"|{MONTH}\.?[-/ ]+\d\d?[-/, ]+\d\d)|^\d\d?:\d\d"
)
UNIT = (
    r"[°º] ?[CFK]?|%\w*|[\wµ°³²]{1,4}/[\w³²]{1,4}|[pnuµμmckMG]?(?:[VAWNJKCFgmslL]|Hz|Pa|bar|Wh|Nm|VA|Ω)[23²³]?"
    r"|(?i:deg ?[CF]?|(?:volt|amp|ampere|watt|second|sec|ohm|degree)s?|celsius|percent"
    r"|rpm|psi[ag]?|bar[ag]|ppm|gpm|mm|dB|min)"
)
UNIT_AFTER_A_NUMBER = rf" (?:{UNIT})|%|°[CF]?"
NO_TEXT = ["", "?", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
DOUBTFUL_TEXT = ["na", "n/a", "#n/a", "<na>", "nan", "null"]
NO_NUMBER = [*map(str.lower, NO_TEXT), *DOUBTFUL_TEXT, "none"]

# Apostrophes already there count as part of a formula, so that removing the guard is an exact inverse.
_FORMULA = r"['\s]*[=+\-@]"
_PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_SWAP_MARKS = {",": ".", ".": ","}


def guarded(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_PLAIN_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text)


def unguarded(text: pl.Series) -> pl.Series:
    return text.str.replace(rf"^\s*'({_FORMULA})", "$1")


def trimmed(text: pl.Series) -> pl.Series:
    return text.str.strip_chars("\0").str.strip_chars().str.replace_all("\xa0", " ", literal=True).str.normalize("NFC")


def is_among(text: pl.Series, words: list[str]) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in(words)


def with_marks_swapped(text: pl.Series) -> pl.Series:
    return text.str.replace_many(_SWAP_MARKS)


def as_numbers(text: pl.Series, decimal_mark: str) -> pl.Series:
    """Null where the text is no number. The other mark may group thousands, so it never parses."""
    if decimal_mark == ",":
        text = with_marks_swapped(text)
    return text.str.strip_chars().cast(pl.Float64, strict=False)


def all_numbers(text: pl.Series, decimal_mark: str = ".") -> Floats | None:
    """If each cell is a finite number just as it stands. Such a column needs no search for words, units or dates."""
    values: Floats = text.cast(pl.Float64, strict=False).to_numpy()
    return values if decimal_mark == "." and np.isfinite(values).all() else None


def plain_numbers(text: pl.Series, decimal_mark: str, is_stated: bool) -> pl.Series:
    """Without typographic signs or thousands separators. `1,234` could be either, unless the mark `is_stated`."""
    text = (
        text.str.strip_chars()
        .str.replace("\u2212", "-")
        .str.replace(r"^([+-]) +", "$1")
        .str.replace(r"(\d)[Dd]([+-]\d+)$", "${1}e${2}")
    )
    other = _SWAP_MARKS[decimal_mark]
    group = f"[{other}' \u2019\xa0\u202f]"
    is_grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal_mark}]\d*)?$")
    is_clear = is_stated | ~text.str.contains(rf"^[+-]?\d+[{other}]\d+$")
    return text.str.replace_all(group, "").zip_with(is_grouped & is_clear, text)


def unit_of(text: pl.Series) -> str:
    """What most of the cells have after a number, as dashboards write `50.2 °C`."""
    units = text.str.extract(rf"^[+\-\u2212]?\d[\d.,]*({UNIT_AFTER_A_NUMBER})$").drop_nulls()
    return str(units.mode().min()) if 2 * len(units) > len(text) else ""


def one_spelling(text: pl.Series, decimal_mark: str) -> pl.Series:
    """One spelling for each value. Only numbers with a decimal mark are respelt: `007` and `12E3` may be ids."""
    is_decimal = text.str.contains(rf"^-?(0|[1-9][0-9]*)[{decimal_mark}][0-9]+([eE][+-]?[0-9]+)?$")
    shortest = as_numbers(text, decimal_mark).cast(pl.String).str.strip_suffix(".0")
    return shortest.zip_with(is_decimal, text)
