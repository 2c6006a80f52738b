"""Numbering the values of a column of categories, in the same way however the table was stored or loaded."""

import re
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrow import to_vector
from kmrt.data.prepare.preparation import GAP, UNSEEN
from kmrt.errors import InputError
from kmrt.rows import Array

MOST_CATEGORIES = 1000  # in one column: each takes 8 bytes in every row
LONGEST_CATEGORY = 1000  # characters
# pandas reads these as gaps, and a frame must get the labels that its file gets.
GAP_WORDS = frozenset(["NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-nan", "null", "NULL", "None"])
NUMERAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
ANY_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")


def category_of(value: object) -> str:
    """Return a cell's category. Spaces around it make no difference, nor does 2.0 for 2, or TRUE for true."""
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    text = "" if value is None else str(value).strip().removesuffix(" 00:00:00")  # a frame's dates have a time
    if "." in text and NUMERAL.fullmatch(text):
        return text.rstrip("0").removesuffix(".")
    return GAP if text in GAP_WORDS else text.lower() if text.lower() in ("true", "false") else text


def _order(value: str) -> tuple[bool, float, str]:
    return value == GAP, float(value) if NUMERAL.fullmatch(value) else np.inf, value


class Encoder:
    """It gives each category a code. With no `known` values it learns them, and numbers them as they come."""

    def __init__(self, place: str, known: list[str] | None = None) -> None:
        self._place, self._learns = place, known is None
        self._codes = {value: code for code, value in enumerate(known or [])}
        self._n_unseen, self._first_unseen = 0, ""
        # Another format or library may have spelt a known number otherwise, as 7 for 007, or 1e-05 for 0.00001.
        numbers = {code: Decimal(value) for value, code in self._codes.items() if ANY_NUMERAL.fullmatch(value)}
        counts = Counter(numbers.values())
        self._number_codes = {number: code for code, number in numbers.items() if counts[number] == 1}

    def encode(self, column: Any) -> Array:
        """Return the code of each cell of a pyarrow array."""
        if pa.types.is_nested(column.type):
            raise InputError(f"{self._place}: a category is one value, not a list or a record")
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        found = column.dictionary
        found = found.cast(pa.string()) if pa.types.is_float32(found.type) else found  # or 0.1 would gain digits
        values = [*map(category_of, found.to_pylist()), GAP]
        places = np.nan_to_num(to_vector(column.indices), nan=len(values) - 1).astype(np.intp)
        counts, codes = np.bincount(places), np.full(len(values), UNSEEN, np.int16)
        for at in np.flatnonzero(counts).tolist():
            codes[at] = self._code(values[at], int(counts[at]))
        return codes.take(places)

    def _code(self, value: str, count: int) -> int:
        if value in self._codes:
            return self._codes[value]
        if not self._learns:
            if ANY_NUMERAL.fullmatch(value) and Decimal(value) in self._number_codes:
                return self._number_codes[Decimal(value)]
            self._first_unseen = self._first_unseen if self._n_unseen else value
            self._n_unseen += count
            return UNSEEN
        if len(self._codes) == MOST_CATEGORIES or len(value) > LONGEST_CATEGORY:
            has = f"a value of over {LONGEST_CATEGORY:,} characters"
            has = has if len(value) > LONGEST_CATEGORY else f"over {MOST_CATEGORIES:,} different values"
            advice = "Leave it out of --categorical; --keep carries a column to the results without clustering it"
            raise InputError(f"{self._place}: it has {has}, too many for categories. {advice}")
        return self._codes.setdefault(value, len(self._codes))

    def warning(self, column: str | int) -> str | None:
        """Tell of the cells so far whose categories are not among the known ones."""
        if not self._n_unseen:
            return None
        rows = f"{self._n_unseen:,} {'rows have' if self._n_unseen > 1 else 'row has'}"
        example = repr(self._first_unseen[:30]) if self._first_unseen else "a gap"
        return (
            f"In column {column!r}, {rows} a category that the model never met, such as {example}. "
            "It counts as none of the known ones; a new fit would learn it."
        )

    def values(self) -> tuple[list[str], Array]:
        """Return the categories in their final order, and the place there of each code, with UNSEEN last."""
        values = sorted(self._codes, key=_order) if self._learns else list(self._codes)
        places = {value: place for place, value in enumerate(values)}
        return values, np.array([*map(places.__getitem__, self._codes), UNSEEN], np.int16)
