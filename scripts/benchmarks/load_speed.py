"""Time kmrt's readers beside each format's own library, on a small and a large file that the library wrote.

    python -m scripts.benchmarks.load_speed [--only NAME...] [--megabytes N] [--repeats R]

kmrt opens the file and reads every row, in blocks and on threads as a worker does. The library gives the same array.
Each time is the best of R, taken in turn, with the file in the page cache.
"""

import argparse
import json
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json
import rasterio
import safetensors.numpy
import scipy.io.arff
from PIL import Image
from pyarrow import csv, feather, parquet
from python_calamine import CalamineWorkbook
from sklearn.datasets import load_sample_image

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.data.inputs import open_inputs
from kmrt.nodes.deploy.resources import allowed_cpus
from kmrt.nodes.protocol.fingerprint import shape_of
from scripts.tables import markdown

CLUSTERS = 256  # of the job whose blocks are read
WIDTH = 32
VECTOR_WIDTH = 384
SMALL_SHARE = 256
LOCATED = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}


class Case(NamedTuple):
    file: str
    library: str
    make: Callable[[int], Any]  # given about how many numbers
    write: Callable[[Path, Any], object]
    load: Callable[[Path], Any]
    share: int = 1  # formats that are slow to write get this many times fewer numbers


def numbers(count: int, width: int = WIDTH) -> Any:
    return np.random.default_rng(0).standard_normal((max(2, count // width), width), np.float32)


vectors = partial(numbers, width=VECTOR_WIDTH)


def photograph(count: int) -> Any:
    side = int((count / 3) ** 0.5)
    return np.pad(load_sample_image("china.jpg"), [(0, side), (0, side), (0, 0)], "reflect")[:side, :side]


def bands(count: int) -> Any:
    colours = photograph(count // 2).astype(np.uint16)
    return np.dstack([colours * 40, colours[::-1] * 30]) + 1


def as_columns(rows: Any) -> Any:
    return pa.table({f"x{at}": column for at, column in enumerate(rows.T)})


def as_lists(rows: Any) -> Any:
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])})


def as_rows(table: Any) -> Any:
    if table.num_columns == 1:
        return np.from_dlpack(table[0].combine_chunks().flatten()).reshape(len(table), -1)
    return np.asarray(table.combine_chunks().to_batches()[0].to_tensor())


def as_spark(rows: Any) -> Any:
    parts = {
        "type": pa.array(np.ones(len(rows), np.int8)),
        "size": pa.nulls(len(rows), pa.int32()),
        "indices": pa.nulls(len(rows), pa.list_(pa.int32())),
        "values": as_lists(rows)[0].combine_chunks().cast(pa.list_(pa.float64())),
    }
    return pa.table({"features": pa.StructArray.from_arrays(list(parts.values()), list(parts))})


def write_spark(path: Path, rows: Any) -> None:
    parquet.write_table(as_spark(rows), path)


def load_spark(path: Path) -> Any:
    return as_rows(parquet.read_table(path).flatten().select(["features.values"]))


def write_text_vectors(path: Path, rows: Any) -> None:
    pd.DataFrame({"embedding": rows.tolist()}).to_csv(path, index=False)


def load_text_vectors(path: Path) -> Any:
    return np.array([json.loads(cell) for cell in pd.read_csv(path)["embedding"]])


def write_json_lines(path: Path, rows: Any) -> None:
    pd.DataFrame({"embedding": rows.tolist()}).to_json(path, orient="records", lines=True)


def write_zip(path: Path, rows: Any) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("rows.csv", "w") as member:
        csv.write_csv(as_columns(rows), member)


def load_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive, archive.open("rows.csv") as member:
        return as_rows(csv.read_csv(member))


def write_arff(path: Path, rows: Any) -> None:
    header = "".join(f"@attribute x{at} numeric\n" for at in range(rows.shape[1]))
    np.savetxt(path, rows, "%.8g", ",", header=f"@relation rows\n{header}@data", comments="")


def load_arff(path: Path) -> Any:
    records = scipy.io.arff.loadarff(path)[0]
    return records.view(np.float64).reshape(len(records), -1)


def write_workbook(path: Path, rows: Any) -> None:
    as_columns(rows).to_pandas().astype(float).to_excel(str(path), index=False)


def load_workbook(path: Path) -> Any:
    return np.array(CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()[1:])


def write_hdf5(path: Path, rows: Any, **storage: Any) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("rows", data=rows, **storage)


def load_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        return file["rows"][:]


def write_tensor(path: Path, rows: Any, dtype: Any = np.float32) -> None:
    safetensors.numpy.save_file({"rows": rows.astype(dtype)}, path)


def load_tensor(path: Path) -> Any:
    return safetensors.numpy.load_file(path)["rows"].astype(np.float32, copy=False)


def write_raster(path: Path, pixels: Any, **storage: Any) -> None:
    height, width, count = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **LOCATED, **storage) as raster:
        raster.write(pixels.transpose(2, 0, 1))


def load_raster(path: Path) -> Any:
    with rasterio.open(path) as raster:
        return raster.read().transpose(1, 2, 0).astype(np.float32, "C").reshape(-1, raster.count)


def write_picture(path: Path, pixels: Any) -> None:
    Image.fromarray(pixels).save(path, quality=90, compress_level=1)


def load_picture(path: Path) -> Any:
    with Image.open(path) as image:
        return np.asarray(image).reshape(-1, 3)


def by_arrow(file: str, make: Any, shape: Any, write: Any, read: Any, share: int = 1) -> Case:
    return Case(file, "pyarrow", make, lambda path, rows: write(shape(rows), path), lambda at: as_rows(read(at)), share)


def load_archive(path: Path) -> Any:
    with np.load(path) as archive:
        return archive["arr_0"]


CASES = [
    Case("rows.npy", "NumPy", numbers, np.save, np.load),
    Case("stored.npz", "NumPy", vectors, np.savez, load_archive),
    Case("deflated.npz", "NumPy", vectors, np.savez_compressed, load_archive, 4),
    Case("float32.safetensors", "safetensors", vectors, write_tensor, load_tensor),
    Case("bfloat16.safetensors", "safetensors", vectors, partial(write_tensor, dtype=ml_dtypes.bfloat16), load_tensor),
    Case("contiguous.h5", "h5py", vectors, write_hdf5, load_hdf5),
    Case("chunked.h5", "h5py", vectors, partial(write_hdf5, chunks=True), load_hdf5),
    Case("gzip.h5", "h5py", vectors, partial(write_hdf5, compression="gzip"), load_hdf5, 4),
    Case("photo.jpg", "Pillow", photograph, write_picture, load_picture, 2),
    Case("photo.png", "Pillow", photograph, write_picture, load_picture, 2),
    Case("plain.tif", "rasterio", bands, write_raster, load_raster),
    Case("tiled-deflate.tif", "rasterio", bands, partial(write_raster, tiled=True, compress="deflate"), load_raster),
    by_arrow("columns.parquet", numbers, as_columns, parquet.write_table, parquet.read_table),
    by_arrow("lists.parquet", vectors, as_lists, parquet.write_table, parquet.read_table),
    Case("spark.parquet", "pyarrow", vectors, write_spark, load_spark, 2),
    by_arrow("lists.arrow", vectors, as_lists, feather.write_feather, feather.read_table),
    by_arrow("columns.csv", numbers, as_columns, csv.write_csv, csv.read_csv, 4),
    Case("csv.zip", "zipfile, pyarrow", numbers, write_zip, load_zip, 32),
    Case("text-vectors.csv", "pandas, json", vectors, write_text_vectors, load_text_vectors, 32),
    Case("lists.jsonl", "pyarrow", vectors, write_json_lines, lambda at: as_rows(pyarrow.json.read_json(at)), 16),
    Case("rows.arff", "SciPy", numbers, write_arff, load_arff, 64),
    Case("rows.xlsx", "calamine", numbers, write_workbook, load_workbook, 256),
    Case("rows.ods", "calamine", numbers, write_workbook, load_workbook, 1024),
]


def with_kmrt(path: Path, pool: ThreadPoolExecutor) -> list[Any]:
    table = open_inputs([str(path)], memory_bytes=8 << 30, threads=allowed_cpus())
    step = Fit(k=CLUSTERS).block_rows(shape_of(table))
    each = pool.map if table.n_rows > step else map
    return list(each(lambda start: table.read(start, start + step).values, range(0, table.n_rows, step)))


def timed(call: Callable[[Path], Any], path: Path) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call(path)
    return time.perf_counter() - started, result


def race(case: Case, path: Path, repeats: int, pool: ThreadPoolExecutor) -> list[str]:
    times = []
    for _ in range(repeats):
        kmrt_s, blocks = timed(partial(with_kmrt, pool=pool), path)
        library_s, rows = timed(case.load, path)
        if not times and not np.array_equal(np.concatenate(blocks), rows):
            raise SystemExit(f"kmrt read other values from {path.name}")
        times.append((kmrt_s, library_s))
        del blocks, rows
        pa.default_memory_pool().release_unused()  # a real load finds no memory kept from an earlier one
    kmrt_s, library_s = np.min(times, axis=0)
    return [
        f"{path.stat().st_size / 1e6:.3g}",
        f"{kmrt_s * 1e3:.1f}",
        f"{library_s * 1e3:.1f}",
        f"{kmrt_s / library_s:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the files' names")
    parser.add_argument("--megabytes", type=int, default=256, help="of float32 numbers in the largest files")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="keep the files here, and use those that are there")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    lines = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(allowed_cpus()) as pool:
        for case in (case for case in CASES if any(part in case.file for part in arguments.only)):
            lines.append([case.file, case.library])
            large = arguments.megabytes * 250_000 // case.share
            for count in max(large // SMALL_SHARE, 10_000), large:
                if not (path := Path(arguments.folder or scratch, f"{count}-{case.file}")).exists():
                    case.write(path, case.make(count))
                lines[-1] += race(case, path, arguments.repeats, pool) if arguments.repeats else []
    times = ["kmrt, ms", "Library, ms", "Ratio"]
    print(markdown(["File", "Library", "Small, MB", *times, "Large, MB", *times], lines))


if __name__ == "__main__":
    main()
