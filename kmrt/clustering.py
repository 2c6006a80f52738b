"""What the command line and the estimator both record of a job's result."""

from typing import Any

import numpy as np
import xxhash
from msgspec.structs import asdict, replace

from kmrt.algorithms.bisecting.program import Bisect, TreeModel
from kmrt.algorithms.bisecting.tree import PredictByTree, Tree
from kmrt.algorithms.kmeans.balance import MOST_IMBALANCE
from kmrt.algorithms.kmeans.programs import Fit, Labelling, Model, Predict
from kmrt.algorithms.kmeans.top import PredictTop
from kmrt.algorithms.sweep.program import SweptModel
from kmrt.data.model import ModelInfo, SweepScore
from kmrt.errors import InputError
from kmrt.rows import Array

RECORDED_OPTIONS = ("init", "effort", "seed", "n_init", "max_iter", "tol", "sample")
OPTIONS_IF_SET = (
    "balance",
    "size_min",
    "size_max",
)  # without these a model and its job stay as earlier releases have them
COUNTED_AT_ONCE = 1 << 22  # `bincount` copies its labels to a wider type


def describe_labelling(labelling: Labelling) -> dict[str, object]:
    """Return the fields of a ModelInfo that depend on which rows were labelled."""
    return {
        "n_rows": int(labelling.sizes.sum()) + labelling.n_skipped,
        "inertia": float(labelling.inertia),
        "sizes": labelling.sizes.tolist(),
        "n_skipped": labelling.n_skipped,
        "limits_met": None,
        "loads": None,
        "imbalance": None,
    }


def unset_options(program: Fit) -> list[str]:
    """Return those of OPTIONS_IF_SET that the user has left alone."""
    return [name for name in OPTIONS_IF_SET if getattr(program, name) is None or getattr(program, name) is False]


def describe_fit(program: Fit, model: Model) -> ModelInfo:
    options = {name: getattr(program, name) for name in RECORDED_OPTIONS}
    options |= {name: getattr(program, name) for name in OPTIONS_IF_SET if name not in unset_options(program)}
    if program.start is not None or (isinstance(program, Bisect) and program.splits is not None):
        options["init"] = "given"
    arrays, labelled = {}, describe_labelling(model.labelling) | {"imbalance": model.imbalance}
    if model.limited is not None:
        labelled |= {"limits_met": model.limited.met, "loads": model.limited.loads.tolist()}
        arrays = {} if model.limited.pricing is None else {"prices": model.limited.pricing.prices}
    if isinstance(program, Bisect) and isinstance(model, TreeModel):
        options["bisecting_strategy"] = program.strategy
        arrays = {"tree_children": model.tree.children, "tree_centres": model.tree.centres}
    choice = model.choice if isinstance(model, SweptModel) else None
    return ModelInfo(
        k=len(model.centroids),
        n_iter=model.n_iter,
        converged=model.converged,
        columns=None,
        metric=program.metric,
        options=options,
        arrays=arrays,
        sweep=[SweepScore(**asdict(score)) for score in choice.scores] if choice else [],
        suggested_k=choice.k if choice and choice.is_clear else None,
        **labelled,  # type: ignore[arg-type]
    )


def tree_of(arrays: dict[str, Array]) -> Tree | None:
    """Return the tree in a model's arrays, if the model comes from a bisecting fit."""
    if "tree_children" not in arrays:
        return None
    return Tree(arrays["tree_children"], arrays.get("tree_centres", np.empty(0)))


def predict_program(centroids: Array, arrays: dict[str, Array], top: int | None, **options: Any) -> Predict:
    """Return the program that labels rows as a model's `arrays` ask, and finds their `top` nearest centroids."""
    tree, options["prices"] = tree_of(arrays), arrays.get("prices")
    if top is not None:
        return PredictTop(centroids=centroids, n=top, tree=tree, **options)
    return (
        Predict(centroids=centroids, **options)
        if tree is None
        else PredictByTree(centroids=centroids, tree=tree, **options)
    )


def total_weights(labels: Array, sample_weight: Any, k: int) -> Array | None:
    """Return each cluster's weight, or None if the rows had no weights."""
    if sample_weight is None:
        return None
    weights, totals = np.broadcast_to(np.asarray(sample_weight, np.float64), labels.shape), np.zeros(k + 1)
    for start in range(0, len(labels), COUNTED_AT_ONCE):
        rows = slice(start, start + COUNTED_AT_ONCE)
        totals += np.bincount(labels[rows] + 1, weights[rows], k + 1)
    return totals[1:]


def centroid_hashes(centroids: Array) -> Array:
    """Return a number for each centroid, by which it is known again after the user has reordered them."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, np.ascontiguousarray(centroids)), np.uint64, len(centroids))


def recount_sizes(info: ModelInfo, centroids: Array, labels: Array | None, fitted_hashes: Array | None) -> ModelInfo:
    """Return `info` with sizes that agree with the labels or, with no labels, follow the centroids' new order."""
    if labels is not None:
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or not -1 <= labels.min() <= labels.max() < info.k:
            raise InputError(f"labels_ must hold one whole number from -1 to {info.k - 1} for each row, to be saved")
        sizes = np.zeros(info.k + 1, np.int64)  # the first counts the skipped rows
        for start in range(0, len(labels), COUNTED_AT_ONCE):
            sizes += np.bincount(labels[start : start + COUNTED_AT_ONCE].astype(np.intp) + 1, minlength=len(sizes))
        return replace(info, sizes=sizes[1:].tolist(), n_rows=len(labels), n_skipped=int(sizes[0]))
    return replace(info, sizes=in_new_order(np.array(info.sizes), centroids, fitted_hashes).tolist())


def in_new_order(values: Array, centroids: Array, fitted_hashes: Array | None) -> Array:
    """Return the fitted clusters' values in the centroids' order, if the user has done no more than reorder those."""
    hashes = centroid_hashes(centroids)
    if fitted_hashes is None or not np.array_equal(np.sort(hashes), np.sort(fitted_hashes)):
        return values
    reordered = np.empty_like(values)
    reordered[np.argsort(hashes, kind="stable")] = values[np.argsort(fitted_hashes, kind="stable")]
    return reordered


def warning_of_sizes(program: Fit, model: Model) -> str | None:
    """Tell of size limits that are broken, or of balancing that fell short."""
    if program.limits is not None and model.limited is not None:
        return None if model.limited.met else program.limits.describe_miss(model.limited.loads)
    if model.imbalance is None or model.imbalance <= MOST_IMBALANCE:
        return None
    return (
        f"The clusters are not even: their imbalance is {model.imbalance:.2f}, where 1 is equal sizes. Equal rows "
        "share a nearest centroid, unless size limits part them. A small sample or few iterations hinder too."
    )


def warning_of_empty_clusters(model: Model) -> str | None:
    if model.limited is not None and model.labelling.sizes.all():  # limits may share equal rows among clusters
        return None
    if model.n_distinct is None:
        n_empty = int(np.count_nonzero(model.labelling.sizes == 0))
        advice = "Iterating on all rows would fill them: use the normal effort, or allow more iterations."
        if model.imbalance is not None:
            advice = "There may be too few distinct rows to fill them."
        return f"{n_empty:,} of the {len(model.centroids):,} clusters came out empty. {advice}" if n_empty else None
    rows = "is only 1 distinct row" if model.n_distinct == 1 else f"are only {model.n_distinct:,} distinct rows"
    return f"There {rows} for {len(model.centroids):,} clusters, so some clusters are empty."
