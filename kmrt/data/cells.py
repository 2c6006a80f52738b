"""What one cell of text means: a number in one of its spellings, a gap, or text."""

import re
from functools import lru_cache
from math import inf, isfinite, nan

GAP = re.compile(r"|n/?a|<na>|\\N|[+-]?(nan|inf|infinity)|null|none|[?.]|--?|##+|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
LONGEST_NUMBER = 400  # characters, so that the cache holds no long text
BOOLEAN = "true or false"  # as a unit
TRUTH = {"true": "1", "false": "0"}
UNIT = r"(?:US|[ACR])?[$€£¥₹₩₽₺]|%|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr|zł|Kč"
WITH_UNIT = re.compile(rf"([-+(]?)\s?({UNIT})\s*(.+)|(.*[\d)-])\s?({UNIT})(\)?)")
NEGATIVE = re.compile(r"\((\d[^()]*)\)|(\d.*)-")  # as accountants write it
GROUP_MARKS = " '\u2019\u00a0\u202f"
NUMERAL = {
    point: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}(?P<mark>[{group}{GROUP_MARKS}])\d{{3}}((?P=mark)\d{{3}})*)([{point}]\d+)?"
        rf"|[{point}]\d+)([eE][+-]?\d+|D[+-]\d+)?"  # Fortran writes 1.5D+03
    )
    for point, group in (".,", ",.")
}
TO_PLAIN = {point: str.maketrans(point + "D", ".e", group + GROUP_MARKS) for point, group in (".,", ",.")}
VECTOR_MARKS = "[]{}(), \t\r\n"
BRACKETED = re.compile(r"[\[{(]+([^\[\]{}]*)[\]})]+")
NUMPY_SCALAR = re.compile(r"np\.\w+\(|\)")
FOREIGN_LETTER = re.compile(r"[a-df-jl-qs-y]")  # no exponent and no unit has one
TO_ASCII = str.maketrans("\u2212\uff0d\uff0e", "--.")  # `float` itself reads full-width digits


def split_unit(cell: str) -> tuple[str, str]:
    """Return the cell without its currency or percent sign, and that sign. True and false become 1 and 0."""
    if found := WITH_UNIT.fullmatch(cell := cell.strip().translate(TO_ASCII)):
        return (found[1] + found[3], found[2]) if found[2] else (found[4] + found[6], found[5])
    return (TRUTH[cell.lower()], BOOLEAN) if cell.lower() in TRUTH else (cell, "")


def number(cell: str, decimal: str, unit: str = "") -> float | None:
    """Return the cell's value, if it is a number in the unit of its column."""
    if decimal == "." and unit != "%" and "_" not in cell:
        try:
            return value if isfinite(value := float(cell)) else None
        except ValueError:
            pass
    cell, own_unit = split_unit(cell)
    if cell == "-" and own_unit not in ("", "%"):  # a spreadsheet's accounting format writes zero so
        cell = "0"
    if negative := NEGATIVE.fullmatch(cell):
        cell = "-" + (negative[1] or negative[2])
    if not NUMERAL[decimal].fullmatch(cell) or (cell.count(" ") > 1 and decimal not in cell):  # or a vector
        return None
    value = float(cell.translate(TO_PLAIN[decimal]))
    return value if own_unit == unit or (not own_unit and (unit != "%" or not value)) else None  # 0.26 may be 26%


def unreadable(cell: str) -> float:
    """Return what stands for a cell that is no number when gaps are filled: NaN for a gap, and else infinity."""
    return nan if GAP.fullmatch(cell.strip()) and "inf" not in cell.lower() else inf


def is_number(cell: str) -> bool:
    """Tell whether the cell is a number with either decimal mark and in any unit."""
    return len(cell) <= LONGEST_NUMBER and _is_number(cell)


@lru_cache(1 << 14)
def _is_number(cell: str) -> bool:
    if FOREIGN_LETTER.search(cell):
        return cell.strip().lower() in TRUTH
    if number(cell, ".") is not None:
        return True
    unit = split_unit(cell)[1]
    return any(number(cell, decimal, unit) is not None for decimal in ".,")


def is_text(cell: str) -> bool:
    return not is_number(cell) and not GAP.fullmatch(cell)


def vector_length(cell: str) -> int:
    """Return the count of numbers in a cell such as `[0.5, 2]`, `[0.5 2]` or `{0.5,2}`, and 0 for any other cell."""
    if not (found := BRACKETED.fullmatch(cell)) or cell[0] + cell[-1] in ("(]", "[)"):  # an interval is a category
        return 0
    parts = NUMPY_SCALAR.sub("", found[1]).split("," if "," in cell else None)
    try:
        return len(list(map(float, parts)))
    except ValueError:
        return 0
