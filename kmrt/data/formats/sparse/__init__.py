"""Files of sparse rows: SciPy's .npz, Matrix Market and libsvm.

Start at table.py, which keeps the rows that each format's reader yields. words.py splits the two text formats.
"""

import importlib
from collections.abc import Callable

from kmrt.data.formats.format import Format, Request
from kmrt.data.table import Table


def _opener(module: str, table: str) -> Callable[[Request], Table]:
    """SciPy is imported only when such a file is opened."""
    return lambda request: getattr(importlib.import_module(f"{__name__}.{module}"), table)(request)


NPZ = Format("a SciPy sparse matrix", _opener("npz", "SciPyTable"))  # arrays/npz.py tells it from other archives
MARKET = Format("a Matrix Market file", _opener("market", "MarketTable"), ".mtx", rb"(?i)\s*%%?MatrixMarket")
LIBSVM = Format(
    "a libsvm file",
    _opener("libsvm", "LibsvmTable"),
    ".libsvm .svm .svmlight",
    # Rows with a target alone may come first, and a line may outrun the bytes that are seen. Times are no pairs.
    rb"(#.*\n|[-+.,\d]*[ \t]*\r?\n){0,1000}+(?!(.*\s\d\d:\d\d\s*\n){2})"
    rb"[-+.,\deE]*([ \t]+(qid|\d+):[-+.\deE]+)++([ \t]*(#.*)?\r?\n|[ \t]*\d*:?\Z)",
)
FORMATS = [MARKET, LIBSVM]
