"""A cluster of sparse rows is known by its heaviest columns, such as the words that weigh most in its documents."""

from pathlib import Path

import numpy as np

from kmrt.data.model import ModelInfo
from kmrt.rows import Array

HEAVIEST = "heaviest.csv"
MOST_LISTED = 50  # for each cluster


def heaviest_columns(centroid: Array, most: int) -> list[int]:
    """Return the columns that are farthest from zero, the farthest first and the earlier of two that tie."""
    columns = np.flatnonzero(centroid)
    sizes = np.abs(centroid[columns])
    kept = sizes >= np.partition(sizes, -most)[-most] if len(sizes) > most else slice(None)
    found: list[int] = columns[kept][np.argsort(-sizes[kept], kind="stable")[:most]].tolist()
    return found


def write_heaviest(path: Path, centroids: Array, info: ModelInfo) -> None:
    """This table takes the place of the centroids', which would be too wide to open."""
    import pyarrow as pa

    from kmrt.data.arrow import to_arrow, to_arrow_text
    from kmrt.data.results.tables import write_table

    found = [heaviest_columns(centroid, MOST_LISTED) for centroid in centroids]
    clusters = np.repeat(np.arange(len(found)), list(map(len, found)))
    columns = np.array([column for each in found for column in each], np.int64)
    table = {
        "cluster": to_arrow(clusters),
        "rank": to_arrow(np.arange(len(clusters)) - np.searchsorted(clusters, clusters) + 1),
        "column": to_arrow_text(list(map(info.column_name, columns.tolist()))),
        "value": to_arrow(centroids[clusters, columns]),
    }
    write_table(path, [pa.record_batch(list(table.values()), list(table))])
