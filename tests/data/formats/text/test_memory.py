"""What reading text takes: memory, disk and imports."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from kmrt.data.formats.text import chunks
from kmrt.errors import KmrtError
from tests.data.helpers import opened, saved, values


def test_a_very_wide_table_is_read(tmp_path):
    assert values(opened(saved(tmp_path / "a.csv", ("1," * 20_000 + "2\n") * 3))).sum() == 3 * 20_002


def test_text_beyond_the_budget_is_parsed_once_into_a_nameless_spool(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 15)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    path = saved(tmp_path / "a.csv", "x,y,w\n" + "".join(f"{at},7,{at}\n" for at in range(1000)) * 600)
    tracemalloc.start()
    table = opened(path, weights="w", memory_bytes=1 << 20)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.unlink()
    assert not table.resident and peak_bytes < 4 << 20 and not list(tmp_path.iterdir())
    assert np.array_equal(values(table, 77_777)[:, 0], np.arange(600_000) % 1000)
    assert table.read(599_998, 600_000).weights.tolist() == [998, 999]


def test_a_spool_that_cannot_be_made_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("kmrt.data.store.spool_folder", lambda: str(tmp_path / "gone"))
    with pytest.raises(KmrtError, match="TMPDIR"):
        opened(saved(tmp_path / "a.csv", "x,y\n1,2\n"), memory_bytes=1)


def test_only_the_libraries_that_an_input_needs_are_imported(tmp_path):
    script = """if True:
        import sys
        from pathlib import Path
        from tests.data.helpers import opened, write_result
        folder = Path(sys.argv[1])
        table = opened(folder / "a.npy")
        assert not {"pyarrow", "charset_normalizer"} & set(sys.modules)
        write_result(folder / "1", table, by_cluster=True)
        write_result(folder / "2", opened(folder / "a.csv"), by_cluster=True)
        write_result(folder / "3", opened(folder / "1" / "clusters"))
        assert "pandas" not in sys.modules
    """
    saved(tmp_path / "a.npy", np.ones((3, 2)))
    saved(tmp_path / "a.csv", "id,x\n=a b,1\nc,oops\n")
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parents[4])
