"""The cases of the sweep, and their rows."""

import math
from typing import NamedTuple

import numpy as np

KINDS = ("blobs", "sorted blobs", "noise", "correlated", "duplicates", "outliers")
TYPES = ("float32", "float32", "float64", "float16", "uint8")
FILES = ("columns.csv", "columns.parquet", "lists.parquet", "lists.arrow", "lists.jsonl", "rows.npy", "stored.npz")
FILES += ("float32.safetensors", "chunked.h5", "csv.zip", "rows.arff", "rows.xlsx", "photo.png", "plain.tif")
TEXT_FILES = ("columns.csv", "lists.jsonl", "csv.zip", "rows.arff", "rows.xlsx")
MOST_OPERATIONS = 60_000_000_000


class Draw(NamedTuple):
    """How often a call is drawn, and within which bounds."""

    weight: int
    passes: int  # about how many its peers make over the rows
    cells: tuple[int, int] = (100, 100_000_000)
    d: tuple[int, int] = (1, 4096)
    k: tuple[int, int] = (2, 65_536)
    types: tuple[str, ...] = TYPES


DRAWS = {
    "fit": Draw(4, 10),
    "weighted": Draw(1, 10),
    "cosine": Draw(1, 10, d=(2, 4096)),
    "default": Draw(2, 60),
    "quick": Draw(2, 25),
    "sparse": Draw(2, 2, d=(32, 16_384), types=("float32", "float64")),
    "predict": Draw(2, 1),
    "search": Draw(2, 1, k=(8, 65_536)),
    "limits": Draw(1, 20_000, cells=(100, 1_000_000), k=(2, 100), types=("float32", "float64")),
    "prepared": Draw(1, 60, cells=(10_000, 20_000_000), d=(2, 100), k=(2, 100), types=("float64",)),
    "file": Draw(3, 60, cells=(10_000, 50_000_000), d=(2, 1024), k=(2, 1024), types=("float32",)),
}


class Case(NamedTuple):
    n: int
    d: int
    k: int
    dtype: str = "float32"
    kind: str = "blobs"
    call: str = "fit"  # a key of calls.RACES
    iterations: int = 10
    file: str = ""


CORNERS = [
    Case(100, 2, 2, "float64", call="default"),
    Case(1, 64, 100, call="predict"),
    Case(1, 384, 16_384, call="search"),
    Case(50_000_000, 1, 2, iterations=5),
    Case(20_000, 4096, 16, "float16"),
    Case(140_000, 4, 65_536, iterations=1),
    Case(200_000, 64, 100, call="transform"),
    Case(1_000_000, 32, 64, call="command"),
    Case(10_000, 8, 10, call="file", file="columns.csv"),
    Case(400_000, 128, 1024, call="workers"),
]


def random_cases(count: int, seed: int, calls: list[str]) -> list[Case]:
    rng = np.random.default_rng(seed)
    deck = [call for call in calls for _ in range(DRAWS[call].weight)]
    return [random_case(str(call), rng) for call in rng.choice(deck, count)]


def random_case(call: str, rng: np.random.Generator) -> Case:
    """Draw sizes evenly on a log scale, until the peers can afford them."""
    draw, file = DRAWS[call], str(rng.choice(FILES)) if call == "file" else ""
    least_cells, most_cells = draw.cells
    most_cells //= 100 if file == "rows.xlsx" else 10 if file in TEXT_FILES else 1  # these are slow to write
    while True:
        n, d, k = (round(low * (high / low) ** rng.random()) for low, high in ((100, 5e7), draw.d, draw.k))
        if file in ("photo.png", "plain.tif"):
            n, d, k = math.isqrt(n) ** 2, 3, min(k, 64)
        affordable = n * (k + 16) * (d + 16) * draw.passes <= MOST_OPERATIONS
        if 4 * k <= n and least_cells <= n * d <= most_cells and affordable:
            dtype = "uint8" if file == "photo.png" else str(rng.choice(draw.types))
            return Case(n, d, k, dtype, str(rng.choice(KINDS)), call, file=file)


def make_rows(case: Case, rng: np.random.Generator) -> np.ndarray:
    n = max(case.n, case.k)
    rows = rng.standard_normal((n, case.d), np.float32)
    if case.kind == "correlated":
        rows = 0.1 * rows + rows[:, : math.isqrt(case.d)] @ rng.standard_normal(
            (math.isqrt(case.d), case.d), np.float32
        )
    elif case.kind != "noise":
        which = rng.integers(case.k // 2 + 2, size=n)
        centres = rng.standard_normal((case.k // 2 + 2, case.d), np.float32) * max(0.7, 6 / math.sqrt(case.d))
        rows += centres[np.sort(which) if case.kind == "sorted blobs" else which]
    if case.kind == "duplicates":
        rows = rows[rng.integers(max(n // 20, 2 * case.k), size=n)]
    if case.kind == "outliers":
        rows[rng.integers(n, size=1 + n // 1000)] *= 1000
    return np.clip(rows * 8 + 128, 1, 255).astype(np.uint8) if case.dtype == "uint8" else rows.astype(case.dtype)
