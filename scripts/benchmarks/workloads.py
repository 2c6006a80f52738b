"""Write the benchmark workloads.

Each NAME gives NAME.npy (float32 rows) and NAME.init.npy (k rows of it: the start that every contender gets). The
photographs come with scikit-image, and the embedding tables are downloaded from Hugging Face. The text of passages384
is that of Debian's packages dict-gcide, wordnet-base and linux-doc-6.1.
"""

import argparse
import gzip
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
from scipy.sparse import csr_matrix, save_npz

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


def shuffled(rows: np.ndarray) -> np.ndarray:
    return rows[np.random.default_rng(0).permutation(rows.shape[0])]


def descriptors(n: int) -> np.ndarray:
    """DAISY descriptors of the photographs, which are much like SIFT's: 104 features."""
    from skimage import color, feature

    shape = {"step": 2, "radius": 12, "rings": 2, "histograms": 6, "orientations": 8}
    grids = [feature.daisy(color.rgb2gray(image), **shape).astype(np.float32) for image in photos()]
    rows = np.concatenate([grid.reshape(-1, 104) for grid in grids])
    return shuffled(rows[rows.std(axis=1) > 1e-4])[:n]


def paragraphs(share: Path = Path("/usr/share")) -> list[str]:
    """The distinct paragraphs of a dictionary, of WordNet's glosses and of Linux's documentation."""

    def of(path: Path) -> list[str]:
        text = gzip.decompress(path.read_bytes()).decode(errors="ignore")
        return [" ".join(part.split()) for part in re.split(r"\n\s*\n", text)]

    found = of(share / "dictd/gcide.dict.dz")
    for kind in ("noun", "verb", "adj", "adv"):
        lines = (share / f"wordnet/data.{kind}").read_text(errors="ignore").splitlines()
        found += [line.split("| ", 1)[1].strip() for line in lines if "| " in line]
    for path in sorted((share / "doc/linux-doc-6.1/Documentation").rglob("*.rst.gz"), key=str):
        found += of(path)
    return list(dict.fromkeys(text for text in found if len(text) > 30))


def tfidf(model: str) -> csr_matrix:
    """Real paragraphs, shuffled, as sparse TF-IDF weights of a published model's tokens."""
    from huggingface_hub import hf_hub_download
    from sklearn.feature_extraction.text import TfidfTransformer
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokens = [text.ids for text in tokenizer.encode_batch(paragraphs(), add_special_tokens=False)]
    ends = np.cumsum([0, *map(len, tokens)])
    shape = len(tokens), tokenizer.get_vocab_size()
    counts = csr_matrix((np.ones(ends[-1], np.float32), np.concatenate(tokens), ends), shape)
    counts.sum_duplicates()
    return shuffled(TfidfTransformer(sublinear_tf=True).fit_transform(counts).astype(np.float32))


def passages(model: str, n: int) -> np.ndarray:
    """Real paragraphs as unit vectors: their TF-IDF weights times a published model's token embeddings."""
    vectors = tfidf(model)[:n] @ embeddings(model, 10**9)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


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
SMALL_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WORKLOADS = {
    "pixels5": Workload(pixels, 1_000_000, 80, 100),
    "shapes3": Workload(shapes, 50_000_000, 10, 20),
    "patches65": Workload(patches, 2_500_000, 320, 50),
    "patches65-k4000": Workload(patches, 1_000_000, 4000, 20),
    "noise128": Workload(partial(noise, 128), 500_000, 256, 25),
    "embed384": Workload(partial(embeddings, MINILM), 250_037, 1024, 25),
    "embed768": Workload(partial(embeddings, BERT), 119_547, 4096, 10),
}
# These serve the race of defaults alone. They have somewhat fewer rows than the million that is asked for.
MORE_WORKLOADS = {
    "daisy104": Workload(descriptors, 1_000_000, 1024, 25),
    "passages384": Workload(partial(passages, SMALL_MINILM), 1_000_000, 1024, 25),
}
ALL_WORKLOADS = WORKLOADS | MORE_WORKLOADS
DEFAULT_FOLDER = platformdirs.user_cache_path("kmrt-workloads")


def pick_start(rows: np.ndarray, k: int) -> np.ndarray:
    return rows[np.random.default_rng(0).choice(len(rows), k, replace=False)]


def provide(name: str, folder: Path, quick: bool = False) -> tuple[Path, Path]:
    """The files of the rows and of the start, which are written if they are missing."""
    rows_file, start_file = folder / f"{name}.npy", folder / f"{name}.init.npy"
    if not start_file.exists():
        workload = ALL_WORKLOADS[name].shrunk() if quick else ALL_WORKLOADS[name]
        rows = np.ascontiguousarray(workload.make(workload.n_rows), np.float32)
        folder.mkdir(parents=True, exist_ok=True)
        np.save(rows_file, rows)
        np.save(start_file, pick_start(rows, workload.k))
    return rows_file, start_file


def provide_tfidf(folder: Path) -> Path:
    """The file of the sparse workload, which is written if it is missing."""
    if not (file := folder / "tfidf.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        save_npz(file, tfidf(SMALL_MINILM), compressed=False)
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=ALL_WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="default: %(default)s")
    options = parser.parse_args()
    for name in options.workloads:
        print(*provide(name, options.folder))


if __name__ == "__main__":
    main()
