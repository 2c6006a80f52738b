"""Parquet. `footer` tells what a file's columns are, and `table` reads them."""

from kmrt.data.formats.format import Format, Request
from kmrt.data.table import Table


def _open(request: Request) -> Table:
    from kmrt.data.formats.parquet.table import ParquetTable

    return ParquetTable(request)


FORMAT = Format("Parquet", _open, ".parquet .parq .pq", rb"PAR1[\0\x15]")
