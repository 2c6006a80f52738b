"""A column that was left out for what its first cells hold must go on as it began."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrow import cast, text_buffers
from kmrt.data.cells import is_text, number
from kmrt.data.columns import EXCLUDED, Choice
from kmrt.data.fields import DATES, SAMPLE_ROWS, looks_numeric
from kmrt.errors import InputError

PROBED_CELLS = 32  # of the suspect cells in one piece of a column
FEW_WORDS = 8
EDGE_OF_NUMBER = np.isin(np.arange(256), list(b"0123456789+-.()% $" + "€£".encode()))
ADVICE = "cluster it with --columns, or leave it out with --exclude"
HAS_NUMBERS = f"has numbers, which it lacks at the top of the file; {ADVICE}"
STOPS_COUNTING = f"stops counting the rows; {ADVICE}"


def must_lack_numbers(choice: Choice) -> list[int]:
    """Return the columns that were left out only because their first cells hold no numbers."""
    fields = choice.fields
    if not choice.is_default or choice.first.is_vector:
        return []
    unused = (at for at, why in choice.left_out.items() if why != EXCLUDED)
    return [at for at in unused if fields[at].unusable not in (None, DATES) and not fields[at].no_feature]


def _dense_numerals(cells: Any) -> list[int]:
    """Return the cells that begin and end like a number, where they are as dense as a column of numbers needs."""
    (ends, text), run = text_buffers(cells), SAMPLE_ROWS // 4
    rows = np.flatnonzero(ends[:-1] < ends[1:])
    rows = rows[EDGE_OF_NUMBER.take(text.take(ends.take(rows)))]
    rows = rows[EDGE_OF_NUMBER.take(text.take(ends.take(rows + 1) - 1))]
    return list(rows[run:][rows[run:] - rows[:-run] < SAMPLE_ROWS].tolist())


def _probed(cells: Any, suspects: Sequence[int]) -> list[str]:
    if len(cells) > SAMPLE_ROWS:
        suspects = suspects[:: -(len(suspects) // PROBED_CELLS + 1)][::-1]
    return [(cells[row].as_py() or "").strip() for row in suspects]


def late_numbers(cells: Any, first_cells: Collection[str]) -> set[str]:
    """Return cells that show numbers in a piece of a column of text. Of few words, give the dictionary alone."""
    probed = _probed(cells, (len(cells) > SAMPLE_ROWS and _dense_numerals(cells)) or range(len(cells)))
    numbers = set(filter(looks_numeric, set(probed).difference(first_cells)))
    n_texts = len(set(filter(is_text, probed)) - numbers) if numbers else 0
    return numbers if len(numbers) >= min(n_texts, max(FEW_WORDS, n_texts // 3)) else set()


def require_no_numbers(column: Any, name: str, first_cells: Collection[str], file_name: str, first_row: int) -> None:
    """Check a piece of a typed file's column of text."""
    cells = cast(column, pa.string())
    if numbers := late_numbers(cells.unique() if len(set(first_cells)) < FEW_WORDS else cells, first_cells):
        row = next(at for at, cell in enumerate(cells.to_pylist()) if (cell or "").strip() in numbers)
        raise InputError(f"{file_name}, row {first_row + row} (counting from 0): column {name!r} {HAS_NUMBERS}")


def out_of_order(cells: Any) -> set[str]:
    """Return a cell that shows that a piece of a column does not count up, if there is one."""
    probed = _probed(cells, range(len(cells)))
    counts = [number(cell, ".") or 0 for cell in probed if not is_text(cell)]
    return {probed[-1]} if any(a >= b for a, b in pairwise(counts)) else set()
