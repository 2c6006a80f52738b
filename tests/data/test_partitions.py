"""The keys in the names of Hive's folders can be kept, or read as categories."""

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from kmrt.data.prepare.source import CategoryCodes
from kmrt.data.raw import TableColumns, kept_columns
from tests.data.helpers import opened, write_result

FRAME = pd.DataFrame(
    {"x": [1.5, 2, 3], "year": [2023, 2024, 2024], "town": ["a/b c", "Oslo", None], "note": list("pqr")}
)


@pytest.mark.parametrize("kind", ["parquet", "csv", "feather"])
@pytest.mark.parametrize("keep", [["town"], ["year", "note", "town"], ["all"]])
def test_partition_keys_are_kept_with_their_rows(tmp_path, kind, keep):
    ds.write_dataset(
        pa.table(FRAME), tmp_path / "in", format=kind, partitioning=["year", "town"], partitioning_flavor="hive"
    )
    table = opened(tmp_path / "in")
    write_result(tmp_path / "out", table, kept=kept_columns(table, keep), by_cluster=True)
    labels = getattr(pd, f"read_{table.result_suffix[1:]}")(tmp_path / "out" / f"labels{table.result_suffix}")
    names = ["x", "note", "year", "town"] if keep == ["all"] else keep
    assert table.columns.names == ["x"] and list(labels)[3:] == names
    assert labels[names].astype(str).equals(FRAME[names].astype(str))


def test_a_partition_key_gives_categories(tmp_path):
    ds.write_dataset(pa.table(FRAME), tmp_path, format="parquet", partitioning=["year"], partitioning_flavor="hive")
    codes = CategoryCodes(TableColumns.named(opened(tmp_path, exclude=("year",)), ["year"]))
    assert codes.keys == ["year"]
    assert [codes.categories[0].values[code] for code in codes.read(0, 3)[0]] == ["2023", "2024", "2024"]
