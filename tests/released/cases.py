"""The rows and fits whose bytes are pinned. Only public names are used, so that any release can run them."""

import hashlib
from pathlib import Path

import numpy as np

import kmrt

K = 7


def table(n_rows=6000, n_columns=3, dtype="float64"):
    """Return twelve blobs. RandomState's stream is frozen, and whole eighths are exact in every type and in text."""
    chance = np.random.RandomState(0)
    centres = chance.randint(0, 140, (12, n_columns))
    values = centres[chance.randint(12, size=n_rows)] + chance.randint(1, 29, (4, n_rows, n_columns)).sum(axis=0)
    return (values if dtype == "uint8" else values / 8).astype(dtype)


def write_inputs():
    """Write the commands' inputs in the working folder, and return the rows of rows.csv."""
    rows = table()
    lines = ["id,x,y,z", *(",".join([f"r{number}", *map(str, row)]) for number, row in enumerate(rows.tolist()))]
    Path("rows.csv").write_text("\n".join(lines) + "\n", newline="\n")
    Path("few.csv").write_text("\n".join(lines[:201]) + "\n", newline="\n")
    np.save("large.npy", table(200_000))  # two blocks
    np.save("start.npy", rows[:K])
    return rows


def digest(*values):
    return hashlib.sha256(b"".join(np.ascontiguousarray(value).tobytes() for value in values)).hexdigest()[:16]


def fit(rows, init=None, weights=None, k=K, **options):
    """Return the digest of a fit. It starts from the first rows, given as an array, unless `init` names a start."""
    model = kmrt.KMeans(k, init=init or rows[:k], n_init=1, **options).fit(rows, sample_weight=weights)
    return digest(model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_)


def moving():
    found = kmrt.moving_points(*np.hsplit(table(300, 4), 2), 4, end=0.75, step=0.25, max_iter=5, quality=0)
    return digest(found.t, found.q, found.centres)


GIVEN = {
    "float64": lambda: fit(table()),
    "float32, wide": lambda: fit(table(2000, 40, "float32"), k=50),
    "float16": lambda: fit(table(dtype="float16")),
    "uint8": lambda: fit(table(dtype="uint8")),
    "cosine": lambda: fit(table(), metric="cosine"),
    "weighted": lambda: fit(table(), weights=np.arange(6000) % 4 / 3),
}
NAMED = {
    name: lambda name=name: fit(table(), name, random_state=5)
    for name in ("k-means++", "random", "first", "density", "canopy")
}
DEFAULT = {
    "every row": lambda: fit(table(), "auto"),
    "a sample": lambda: fit(table(60_000), "auto"),
    "wide": lambda: fit(table(2000, 40, "float32"), "auto", k=50),
}
MOVING = {"2 dimensions": moving}
