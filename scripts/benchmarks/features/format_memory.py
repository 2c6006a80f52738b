"""Fit one file of each format that holds ten times `--memory`, and report the peak of resident memory.

    python -m scripts.benchmarks.features.format_memory [--only NAME...] [--memory MIB]

Each file repeats one piece of rows, so that it is quick to write. The size is that of the rows as the file types them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import rasterio
from numpy.lib import format as npy
from pyarrow import parquet

from scripts.benchmarks.load_speed import LOCATED, as_lists, as_spark
from scripts.tables import markdown

ROWS = np.tile(np.random.default_rng(0).integers(1, 10, (16, 256)), (128, 1)).astype(np.float32)
BANDS, TILE_SIDE, TILES_ACROSS = 12, 512, 32
PIPED = "CSV on standard input"


def write_npz(path: Path, size: int, compression: int) -> None:
    count = size // ROWS.nbytes + 1
    header = npy.header_data_from_array_1_0(ROWS) | {"shape": (count * len(ROWS), ROWS.shape[1])}
    zipped = zipfile.ZipFile(path, "w", compression, compresslevel=1)
    with zipped, zipped.open("rows.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, header)
        member.writelines([ROWS.tobytes()] * count)


def write_safetensors(path: Path, size: int) -> None:
    piece = (ROWS.view(np.uint32) >> 16).astype("<u2").tobytes()
    count = size // len(piece) + 1
    tensor = {"dtype": "BF16", "shape": [count * len(ROWS), ROWS.shape[1]], "data_offsets": [0, count * len(piece)]}
    header = json.dumps({"rows": tensor}).encode()
    with path.open("wb") as file:
        file.writelines([len(header).to_bytes(8, "little"), header, *[piece] * count])


def write_hdf5(path: Path, size: int) -> None:
    count, chunk = size // ROWS.nbytes + 1, zlib.compress(ROWS.tobytes(), 1)
    with h5py.File(path, "w") as file:
        shape = count * len(ROWS), ROWS.shape[1]
        dataset = file.create_dataset("rows", shape, ROWS.dtype, chunks=ROWS.shape, compression="gzip")
        for start in range(0, shape[0], len(ROWS)):
            dataset.id.write_direct_chunk((start, 0), chunk)


def write_raster(path: Path, size: int) -> None:
    tile = np.resize(ROWS[:, :251], (BANDS, TILE_SIDE, TILE_SIDE)).astype(np.uint16)
    tile[:, :, :50] = 0
    strip = np.tile(tile, TILES_ACROSS)
    count, width = size // strip.nbytes + 1, strip.shape[2]
    storage = {"tiled": True, "blockxsize": TILE_SIDE, "blockysize": TILE_SIDE, "bigtiff": "yes", "nodata": 0}
    with rasterio.open(
        path, "w", "GTiff", width, count * TILE_SIDE, BANDS, dtype="uint16", **LOCATED, **storage
    ) as file:
        for top in range(0, file.height, TILE_SIDE):
            file.write(strip, window=((top, top + TILE_SIDE), (0, width)))


def write_arrow(path: Path, size: int) -> None:
    table = as_lists(ROWS)
    with pa.ipc.new_stream(path, table.schema) as writer:
        for _ in range(size // ROWS.nbytes + 1):
            writer.write(table)


def write_one_batch(path: Path, size: int, compression: str | None) -> None:
    table = as_lists(np.tile(ROWS, (size // ROWS.nbytes + 1, 1)))
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write(table)


def write_spark(path: Path, size: int) -> None:
    table = as_spark(np.tile(ROWS, (16, 1)))
    with parquet.ParquetWriter(path, table.schema) as writer:
        for _ in range(size // table.nbytes + 1):
            writer.write(table)


def write_text(path: Path, size: int, head: str, line: str) -> None:
    """Text is given ten times the memory on disk too, with long numbers."""
    piece = "".join(line % ",".join(map(str, row)) for row in (ROWS.astype(float) / 7).tolist()).encode()
    pieces = [head.encode(), *[piece] * (size // len(piece) + 1)]
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as zipped, zipped.open("rows.csv", "w", force_zip64=True) as member:
            member.writelines(pieces)
    else:
        with path.open("wb") as file:
            file.writelines(pieces)


ARFF_HEAD = "@relation rows\n" + "".join(f"@attribute x{at} numeric\n" for at in range(ROWS.shape[1])) + "@data\n"
WRITERS: dict[str, Callable[[Path, int], None]] = {
    "stored.npz": partial(write_npz, compression=zipfile.ZIP_STORED),
    "deflated.npz": partial(write_npz, compression=zipfile.ZIP_DEFLATED),
    "bfloat16.safetensors": write_safetensors,
    "gzip.h5": write_hdf5,
    "bands.tif": write_raster,
    "lists.arrow": write_arrow,
    "one-batch.arrow": partial(write_one_batch, compression=None),
    "one-batch-lz4.arrow": partial(write_one_batch, compression="lz4"),
    "spark.parquet": write_spark,
    "text-vectors.csv": partial(write_text, head="embedding\n", line='"[%s]"\n'),
    "lists.jsonl": partial(write_text, head="", line='{"embedding":[%s]}\n'),
    "rows.arff": partial(write_text, head=ARFF_HEAD, line="%s\n"),
    "csv.zip": partial(write_text, head="", line="%s\n"),
    PIPED: partial(write_text, head="", line="%s\n"),
}


def peak_bytes(path: Path, memory_mib: int) -> int:
    source = "-" if path.name == PIPED else path
    fit = ["fit", source, "-k", 4, "--init", "first", "--max-iter", 1, "--memory", f"{memory_mib}M", "--quiet"]
    # A child's peak begins at its parent's size, so a small process stands between them.
    starter = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    report = "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", starter + report, sys.executable, "-m", "kmrt", *fit, "--out", f"{path}.out"]
    with path.open("rb") as content:
        return int(subprocess.check_output(list(map(str, command)), stdin=content)) << 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the files' names")
    parser.add_argument("--memory", type=int, default=400, metavar="MIB")
    arguments = parser.parse_args()
    lines = []
    for name in (name for name in WRITERS if any(part in name for part in arguments.only)):
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[name](path := Path(folder, name), 10 * arguments.memory << 20)
            lines.append([name, f"{path.stat().st_size >> 20:,}", peak_bytes(path, arguments.memory) >> 20])
    print(markdown(["File", "MiB on disk", f"Peak MiB, with --memory {arguments.memory}M"], lines))


if __name__ == "__main__":
    main()
