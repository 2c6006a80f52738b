"""Write the benchmark workloads.

Each NAME gives NAME.npy (float32 rows) and NAME.init.npy (k rows of it: the start that every contender gets). The
photographs come with scikit-image; the two embedding tables are downloaded from Hugging Face.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

PHOTOS = ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "hubble_deep_field", "retina")


def photos() -> list[np.ndarray]:
    from skimage import data

    return [getattr(data, name)() for name in PHOTOS]


def pixels(n: int) -> np.ndarray:
    """Colour and position of photograph pixels: five real features."""
    tables = []
    for image in photos()[:5]:
        height, width, _ = image.shape
        y, x = np.mgrid[:height, :width]
        tables.append(np.dstack([image, x * 255 / width, y * 255 / height]).reshape(-1, 5))
    table = np.concatenate(tables)
    return table[np.sort(np.random.default_rng(1).choice(len(table), n, replace=False))]


def patches(n: int) -> np.ndarray:
    """5 x 13 grey patches of photographs, shuffled: 65 real, correlated features."""
    tables = []
    for image in photos():
        grey = image.mean(axis=2, dtype=np.float32)
        table = np.lib.stride_tricks.sliding_window_view(grey, (5, 13)).reshape(-1, 65)
        tables.append(table[table.std(axis=1) > 0.3])  # a flat border would repeat one row
    table = np.concatenate(tables)
    return table[np.random.default_rng(2).choice(len(table), n, replace=False)]


def shapes(n: int) -> np.ndarray:
    """3-d clusters of unequal shape and density, with 5% noise."""
    rng = np.random.default_rng(3)
    centres, stretch = rng.uniform(-50, 50, (12, 3)), rng.normal(0, 4, (12, 3, 3))
    share = rng.dirichlet(np.full(12, 3.0))
    out = np.empty((n, 3), np.float32)
    for block in np.array_split(out, max(1, n // 1_000_000)):
        which = rng.choice(12, len(block), p=share)
        block[:] = centres[which] + np.einsum("nij,nj->ni", stretch[which], rng.normal(size=block.shape))
        noise = rng.random(len(block)) < 0.05
        block[noise] = rng.uniform(-70, 70, (noise.sum(), 3))
    return out


def embeddings(model: str, n: int) -> np.ndarray:
    """A published model's token embeddings."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "np") as weights:
        names = weights.keys()
        return weights.get_tensor(next(name for name in names if "word_embeddings" in name))[:n]


def noise(d: int, n: int) -> np.ndarray:
    """No structure at all: the worst case for every kind of pruning."""
    return np.random.default_rng(4).standard_normal((n, d), np.float32)


class Workload(NamedTuple):
    make: Callable[[int], np.ndarray]
    n_rows: int
    k: int
    iterations: int

    def shrunk(self) -> "Workload":
        """Small enough to check a script with, and too small to measure anything."""
        return Workload(self.make, 20_000, min(self.k, 128), 5)


MINILM, BERT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "google-bert/bert-base-multilingual-cased"
WORKLOADS = {
    "pixels5": Workload(pixels, 1_000_000, 80, 100),
    "shapes3": Workload(shapes, 50_000_000, 10, 20),
    "patches65": Workload(patches, 2_500_000, 320, 50),
    "patches65-k4000": Workload(patches, 1_000_000, 4000, 20),
    "noise128": Workload(partial(noise, 128), 500_000, 256, 25),
    "embed384": Workload(partial(embeddings, MINILM), 250_037, 1024, 25),
    "embed768": Workload(partial(embeddings, BERT), 119_547, 4096, 10),
}
DEFAULT_FOLDER = platformdirs.user_cache_path("kmrt-workloads")


def pick_start(rows: np.ndarray, k: int) -> np.ndarray:
    return rows[np.random.default_rng(0).choice(len(rows), k, replace=False)]


def provide(name: str, folder: Path, quick: bool = False) -> tuple[Path, Path]:
    """The files of the rows and of the start, which are written if they are missing."""
    rows_file, start_file = folder / f"{name}.npy", folder / f"{name}.init.npy"
    if not start_file.exists():
        workload = WORKLOADS[name].shrunk() if quick else WORKLOADS[name]
        rows = np.ascontiguousarray(workload.make(workload.n_rows), np.float32)
        folder.mkdir(parents=True, exist_ok=True)
        np.save(rows_file, rows)
        np.save(start_file, pick_start(rows, workload.k))
    return rows_file, start_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="default: %(default)s")
    options = parser.parse_args()
    for name in options.workloads:
        print(*provide(name, options.folder))


if __name__ == "__main__":
    main()
