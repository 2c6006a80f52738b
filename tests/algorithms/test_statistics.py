import numpy as np
import pytest

from kmrt.algorithms import statistics
from kmrt.algorithms.program import HeldBlock, Shape, State, Workspace, run_here
from kmrt.algorithms.statistics import Counted, MeasureColumns
from kmrt.rows import Rows

r = np.random.default_rng(0)
ROWS = np.column_stack(
    [r.lognormal(size=9000), r.integers(3, size=9000), np.arange(9000) + 1e9, np.full(9000, 0.1), r.normal(size=9000)]
)
ROWS[r.random(ROWS.shape) < 0.05] = np.nan
PLAIN = {
    "median": lambda rows: (np.nanmedian(rows, 0), 0),
    "mean": lambda rows: (np.nanmean(rows, 0), 0),
    "standard": lambda rows: (np.nanmean(rows, 0), np.nanstd(rows, 0)),
    "robust": lambda rows: (np.nanmedian(rows, 0), np.subtract(*np.nanquantile(rows, [0.75, 0.25], 0))),
    "range": lambda rows: (np.nanmin(rows, 0), np.nanmax(rows, 0) - np.nanmin(rows, 0)),
}


def measured(kind, block_rows, whole_rows=False):
    shape, starts = Shape(*ROWS.shape, "float64"), range(0, len(ROWS), block_rows)
    blocks = [HeldBlock(Rows(ROWS[start : start + block_rows]), start) for start in starts]
    found = run_here(MeasureColumns(kind, Counted(whole_rows)).run(shape, State(), print), blocks, Workspace(shape))
    return np.stack([found.centres, found.spreads])


@pytest.mark.parametrize("kind", PLAIN)
def test_statistics_are_numpy_s_and_the_same_bytes_in_any_blocks(kind, monkeypatch):
    whole = measured(kind, len(ROWS))
    assert np.allclose(whole, np.broadcast_arrays(*PLAIN[kind](ROWS)), rtol=1e-12, atol=1e-13)
    assert whole[1, 3] == 0
    complete = ROWS[~np.isnan(ROWS).any(axis=1)]
    assert np.allclose(measured(kind, 5000, True), np.broadcast_arrays(*PLAIN[kind](complete)), rtol=1e-12, atol=1e-13)
    monkeypatch.setattr(statistics, "MOST_SAMPLED", 256)
    assert measured(kind, 777).tobytes() == whole.tobytes()
    # A sample of the first rows alone misleads the search in the rising column.
    monkeypatch.setattr(statistics, "uniform", lambda key, rows: (rows + 0.5) / len(ROWS) * (rows % 16 > 0))
    assert measured(kind, len(ROWS)).tobytes() == whole.tobytes()
