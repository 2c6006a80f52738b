"""Tables of long ids, and of very many columns."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from kmrt.data import store
from kmrt.data.results import tables
from kmrt.data.source import Columns
from tests.data.helpers import opened, write_result


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_long_ids_are_written_in_bounded_memory(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(tables, "BATCH_BYTES", 1 << 20)
    monkeypatch.setattr(store, "ID_MEMORY_BYTES", 0)
    names = [f"r{at:07}" * 250 for at in range(20_000)]
    read, write = (pq.read_table, pq.write_table) if suffix == ".parquet" else (csv.read_csv, csv.write_csv)
    write(pa.table({"id": names, "x": np.arange(20_000) / 2}), tmp_path / f"a{suffix}")
    table = opened(tmp_path / f"a{suffix}", id_column="id")
    table.read(0, table.n_rows)
    labels = np.minimum(np.arange(20_000) % 100, 59)  # small clusters, and one too large for memory
    held, before, write_table = [], pa.total_allocated_bytes(), tables.write_table

    def measuring(*arguments):
        held.append(pa.total_allocated_bytes() - before)
        return write_table(*arguments)

    monkeypatch.setattr(tables, "write_table", measuring)
    monkeypatch.setattr("kmrt.data.results.partition.write_table", measuring)
    write_result(tmp_path / "out", table, k=60, labels=labels, by_cluster=True, memory_bytes=8 << 20)
    assert max(held) < 8 << 20
    assert read(tmp_path / "out" / f"labels{suffix}")["id"].to_pylist() == names
    for label in (0, 58, 59):
        cluster = read(tmp_path / "out" / "clusters" / f"cluster_{label:02}{suffix}")
        assert cluster["id"].to_pylist() == [names[at] for at in np.flatnonzero(labels == label)]
        assert np.array_equal(cluster["x"], np.flatnonzero(labels == label) / 2)


def test_centroids_of_131072_columns_are_written_as_csv(tmp_path):
    centroids = np.arange(2.0 * 131_072).reshape(2, -1)
    tables.write_centroids(tmp_path / "centroids.csv", centroids, Columns(131_072))
    assert np.array_equal(np.loadtxt(tmp_path / "centroids.csv", delimiter=",", skiprows=1), centroids)
