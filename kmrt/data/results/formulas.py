"""Text that a spreadsheet would run as a formula gets an apostrophe before it, the spreadsheets' mark of text."""

import re
from typing import Any

_FORMULA = r"^(\s*[-=+@]|[\t\r])"  # unless it is a number
_NUMBER = r"^\s*[-+][$€£]?[\d.,]*([eE][-+]?\d+)?\s?[%€]?\s*$"


def harmless_name(name: str) -> str:
    return "'" + name if re.match(_FORMULA, name) and not re.match(_NUMBER, name) else name


def harmless_cells(cells: Any) -> Any:
    """Do the same for an Arrow array of text."""
    from pyarrow import compute

    runs = compute.and_not(*(compute.match_substring_regex(cells, pattern) for pattern in (_FORMULA, _NUMBER)))
    return compute.if_else(runs, compute.replace_substring_regex(cells, "(?s)^(.)", r"'\1", max_replacements=1), cells)
