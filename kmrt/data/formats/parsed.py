"""What the tables that must be parsed have in common: each is parsed once, and kept in memory or in a spool."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.formats.format import Request
from kmrt.data.store import ParsedIds, ParsedMatrix
from kmrt.data.table import Table
from kmrt.rows import Array, Rows


class ParsedTable(Table):
    _id_type: Any = pa.null()

    def __init__(self, request: Request) -> None:
        super().__init__(request.files, request.options, request.like)
        self._request, self._ids = request, ParsedIds()

    def _make_room(self, width: int, n_rows: float, is_guess: bool = False) -> None:
        """Share the memory between rows and weights. Guess high: unfilled room costs nothing, and growing does."""
        row_bytes, weight_bytes = width * self.dtype.itemsize, 8 * (self.options.weights is not None)
        most_rows = self._request.memory_bytes // max(1, row_bytes + weight_bytes)
        n_rows = int(min(n_rows, most_rows) if is_guess else n_rows)
        self._values = ParsedMatrix(width, self.dtype, most_rows * row_bytes, n_rows)
        self._weights = ParsedMatrix(1, np.float64, most_rows * weight_bytes, n_rows) if weight_bytes else None

    def _keep(self, start: int, values: Array, weights: Array | None, ids: Any) -> None:
        """Keep the next rows, with their column of weights and their pyarrow array of ids if there are such."""
        self._values.put(start, values)
        if self._weights is not None and weights is not None:
            self._weights.put(start, weights)
        if ids is not None:
            self._ids.put(start, pa.record_batch([ids], ["id"]).serialize())
        if self._request.progress is not None:
            self._request.progress(start + len(values))

    @property
    def resident(self) -> bool:
        return self._values.resident

    def _read(self, start: int, stop: int) -> Rows:
        weights = None if self._weights is None else self._weights.get(start, stop)[:, 0]
        return Rows(self._values.get(start, stop), weights)

    def ids(self) -> Iterator[Any]:
        return self._ids.pieces(self._id_type, self.n_rows)
