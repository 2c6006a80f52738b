"""An exercise is a small job on made-up rows. Together they call every kernel that usual jobs do."""

import contextlib
import io
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kmrt
from kmrt.clustering import predict_program
from kmrt.data.arrays import ArraySource
from kmrt.data.model import load_model
from kmrt.kernels.assign import MAX_TOP, PLAIN_MAX_WORK, Labeller, may_repay, plain_work
from kmrt.kernels.definition import as_centroids, as_points
from kmrt.nodes.deploy.placement import Placement
from kmrt.rows import ROW_TYPES
from kmrt.runner import run_program
from kmrt.sources import as_table

Exercise = Callable[[], object]

KINDS = (*ROW_TYPES, "sparse")
_SPARSE_TYPES = ("sparse float64", "sparse float32")
# Rows, columns and k for each filter: narrow, wide, narrow in int16, Yinyang's and the k-d tree. The last four grow.
_SHAPES = ((20_000, 8, 6), (2000, 128, 6), (12_000, 40, 160), (12_000, 320, 160), (24_000, 2, 4000), (24_000, 12, 400))


def _rows(row_type: str, count: int, columns: int) -> Any:
    """Return rows that lie near a plane, as real ones do, so that the filters meet crowded centroids too."""
    draw = np.random.default_rng(0)
    rows = draw.uniform(1, 7, (count, 3)) @ draw.uniform(1, 5, (3, columns)) + draw.uniform(0, 8, (count, columns))
    if row_type not in _SPARSE_TYPES:
        return rows.astype(row_type)
    from scipy import sparse

    return sparse.csr_array((rows * (draw.random(rows.shape) < 0.2 + 2 / columns)).astype(row_type.split()[1]))


def _fit_and_label(row_type: str, count: int, columns: int, k: int) -> None:
    rows = _rows(row_type, count, columns)
    for metric, effort in ("euclidean", "normal"), ("cosine", "quick"):
        model = kmrt.KMeans(k, metric=metric, effort=effort, max_iter=8, skip_invalid=True, threads=1).fit(rows)
        for some in rows[:1], rows[: 3 * k + 500]:
            model.predict(some)
            model.search(some, 3)
        model.transform(rows[:100])
    if row_type in ROW_TYPES:  # the default start's centres are float64, and may meet any filter
        Labeller(rows[:k].astype(np.float64), row_type, n_rows=count).label(as_points(rows))


def _project(row_type: str) -> None:
    """Only a job of many rows scores their projections, so the labeller is told to expect that many."""
    rows = _rows(row_type, 4096, 256)
    Labeller(as_centroids(rows.astype(np.float32), row_type), row_type, n_rows=1 << 30).label(as_points(rows))


def _fit_variants(row_type: str) -> None:
    rows, weights = _rows(row_type, 3000, 24), np.linspace(1, 2, 3000)
    options: dict[str, Any] = {"n_clusters": 6, "max_iter": 8, "threads": 1}
    for init in "k-means++", "random":
        kmrt.KMeans(init=init, n_init=2, **options).fit(rows, sample_weight=weights).partial_fit(rows)
    kmrt.BisectingKMeans(**options).fit(rows).predict(rows)
    kmrt.choose_k(rows, [2, 3], threads=1)


def _fit_sizes(row_type: str) -> None:
    for count, columns, k in (3000, 2, 12), (12_000, 32, 100):
        rows = _rows(row_type, count, columns)
        kmrt.KMeans(k, balance=True, max_iter=8, threads=1).fit(rows)
        for weights in None, np.linspace(0.5, 1.5, count):
            limited = kmrt.KMeans(k, size_max=1.1 * count / k, max_iter=8, threads=1)
            limited.fit(rows, sample_weight=weights).predict(rows)


def _run_command(row_type: str) -> None:
    from kmrt.cli.app import run

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        np.save(f"{folder}/rows.npy", _rows(row_type, 200_000, 4))
        for more in ["-k", "8"], ["-k", "2-3", "--scale", "robust"]:
            job = ["fit", f"{folder}/rows.npy", "--out", f"{folder}/out", "--overwrite", "--threads", "1", "--quiet"]
            run([*job, "--by-cluster", "--max-iter", "3", *more])


def _label_with(folder: Path, row_type: str) -> None:
    model = load_model(folder)
    k, columns = model.centroids.shape
    count = min(max(3 * k, 500), 1 + (1 << 22) // columns)
    rows = _rows(row_type, max(count, 1 + PLAIN_MAX_WORK // plain_work(1, k, columns)), columns)
    for some, top in (rows[:1], None), (rows, None), (rows[:count], min(k, 2)), (rows[:100], min(k, MAX_TOP)):
        options = {"metric": model.info.metric, "skip_invalid": True, "distances": True}
        program = predict_program(model.centroids, model.info.arrays, top, **options)
        run_program(program, ArraySource(as_table(some, None)[0]), Placement(threads=1))
    if model.info.preparation is None:
        kmrt.load(folder).set_params(skip_invalid=True).search(rows[:1], 1)


def _row_types(kinds: list[str]) -> list[str]:
    return [row_type for kind in kinds for row_type in (_SPARSE_TYPES if kind == "sparse" else [kind])]


def for_usual_jobs(kinds: list[str]) -> list[Exercise]:
    """Neighbours in the list differ in their type of rows, so that they seldom wait for the same kernel."""
    row_types = _row_types(kinds or [kind for kind in KINDS if kind != "int8"])
    dense = [row_type for row_type in row_types if row_type in ROW_TYPES]
    return [
        *(partial(_fit_and_label, row_type, *shape) for shape in _SHAPES for row_type in row_types),
        *(partial(_fit_variants, row_type) for row_type in row_types),
        *(partial(exercise, row_type) for exercise in (_fit_sizes, _run_command, _project) for row_type in dense),
    ]


def for_model(folder: Path, kinds: list[str]) -> list[Exercise]:
    model = load_model(folder)
    own = f"{'sparse ' * model.info.sparse}{model.centroids.dtype}"
    row_types, may_project = _row_types(kinds) or [own], may_repay(1 << 40, *model.centroids.shape)
    return [
        *(partial(_label_with, folder, row_type) for row_type in row_types),
        *(partial(_project, row_type) for row_type in row_types if may_project and row_type in ROW_TYPES),
    ]
