"""CSV, TSV and aligned text. Start at `table`.

`dialect` finds the table in a file's first lines, with `delimiter` and `header`. `chunks` cuts the rest in pieces,
which `parse` turns into numbers. `lines` and `totals` tell what else a line may be.
"""

from kmrt.data.formats.format import Format, Request
from kmrt.data.table import Table


def _open(request: Request) -> Table:
    from kmrt.data.formats.text.table import TextTable

    return TextTable(request)


FORMAT = Format("text", _open, ".csv .tsv .tab .txt .dat .data")
