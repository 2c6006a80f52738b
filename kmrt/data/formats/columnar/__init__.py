"""What the formats that give Arrow columns share, and those of them that are read a batch at a time.

`schema` tells what the columns are, `values` turns them into rows, and `left_out` checks the others. `table` is the
table of `ipc` (Arrow and Feather files, which `messages` takes apart) and `records` (JSON).
"""

from kmrt.data.formats.format import Format, Request
from kmrt.data.table import Table


def _open_arrow(request: Request) -> Table:
    from kmrt.data.formats.columnar.ipc import ArrowTable

    return ArrowTable(request)


def _open_json(request: Request) -> Table:
    from kmrt.data.formats.columnar.records import JsonTable

    return JsonTable(request)


FORMATS = [
    Format("Arrow", _open_arrow, ".arrow .arrows .feather .ipc", rb"ARROW1\0|FEA1\0|\xff{4}"),
    Format("a datasets folder", _open_arrow, marker=r"^(dataset_dict\.json|data-\d+-of-\d+\.arrow)$", parts="dataset"),
    Format("JSON", _open_json, ".json .jsonl .ndjson", rb'\s*(\{\s*["}]|\[\s*[\[{"]|\[\s*-?\d[-+.\deE]*\s*,)'),
]
