"""Time kmrt's readers beside numpy's and pyarrow's on the same files.

    python -m scripts.benchmarks.load_speed [--rows N] [--repeats R]

kmrt opens the file and reads every row, in blocks and on threads as a worker does. Each time is the best of R, taken
in turn with the library's, with the file in the page cache. pyarrow gives columns where kmrt gives rows, so the time
that it takes to turn them into rows is shown too.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.data.inputs import open_inputs
from kmrt.nodes.deploy.resources import allowed_cpus
from kmrt.nodes.protocol.fingerprint import shape_of
from scripts.tables import markdown

CLUSTERS = 256  # of the job whose blocks are read
WIDTH = 32
VECTOR_WIDTH = 384


def with_kmrt(path: Path) -> list[Any]:
    table = open_inputs([str(path)], memory_bytes=8 << 30, threads=allowed_cpus())
    step = Fit(k=CLUSTERS).block_rows(shape_of(table))
    with ThreadPoolExecutor(allowed_cpus()) as pool:
        return list(pool.map(lambda start: table.read(start, start + step).values, range(0, table.n_rows, step)))


def as_rows(table: Any) -> Any:
    if table.num_columns == 1:
        return np.from_dlpack(table[0].combine_chunks().flatten()).reshape(len(table), -1)
    return np.asarray(table.combine_chunks().to_batches()[0].to_tensor())


def write_files(folder: Path, n_rows: int) -> dict[Path, Callable[[Path], Any]]:
    """Each file, with the library call that reads it."""
    rows = np.random.default_rng(0).normal(size=(n_rows, WIDTH)).astype(np.float32)
    columns = pa.table({f"x{at}": rows[:, at] for at in range(WIDTH)})
    flat = rows.reshape(-1)[: rows.size // VECTOR_WIDTH * VECTOR_WIDTH]
    vectors = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(flat, VECTOR_WIDTH)})
    np.save(folder / "rows.npy", rows)
    csv.write_csv(columns[: n_rows // 4], folder / "rows.csv")
    parquet.write_table(columns, folder / "columns.parquet")
    parquet.write_table(vectors, folder / "vectors.parquet")
    return {
        folder / "rows.npy": np.load,
        folder / "rows.csv": csv.read_csv,
        folder / "columns.parquet": parquet.read_table,
        folder / "vectors.parquet": parquet.read_table,
    }


def timed(call: Callable[[Any], Any], argument: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call(argument)
    return time.perf_counter() - started, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for path, library in write_files(Path(folder), arguments.rows).items():
            times = []
            for _ in range(arguments.repeats):
                kmrt_s, blocks = timed(with_kmrt, path)
                library_s, loaded = timed(library, path)
                turning_s, rows = (0.0, loaded) if isinstance(loaded, np.ndarray) else timed(as_rows, loaded)
                if not np.array_equal(np.concatenate(blocks), rows):
                    raise SystemExit(f"kmrt read other values from {path.name}")
                times.append((kmrt_s, library_s, library_s + turning_s))
                del blocks, loaded, rows
                pa.default_memory_pool().release_unused()  # a real load finds no memory kept from an earlier one
            kmrt_s, library_s, rows_s = np.min(times, axis=0)
            line = [path.name, f"{path.stat().st_size / 1e6:.0f}", f"{kmrt_s:.3f}"]
            for other_s in library_s, rows_s:
                line += [f"{other_s:.3f}", f"{kmrt_s / other_s:.2f}"]
            lines.append(line)
    print(markdown(["File", "MB", "kmrt, s", "Library, s", "Ratio", "Library and then rows, s", "Ratio"], lines))


if __name__ == "__main__":
    main()
