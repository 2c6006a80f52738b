"""Warnings in plain words about a result that is correct, yet probably not what its user wants."""

import math
import shlex

import numpy as np

from kmrt.data.results.folder import HISTORY
from kmrt.data.results.traits import Clusters
from kmrt.rows import Array
from kmrt.tui.words import count, elide

DOMINANT_SHARE = 0.95  # of the variance
OUTLIER_SHARE = 0.05  # of the rows in a cluster of average size, and never over MOST_OUTLIERS of all rows
MOST_OUTLIERS = 0.01
OUTLIER_REACH = 3  # from the nearest larger cluster, in that one's spreads, or in the typical spread if that is more
SHIFT = 3  # times the root mean square distance of the fit's rows
SHIFT_ROWS = 20  # with fewer, one row near the edge would pass for a shift
MOST_CELLS = 10_000_000  # of centroids, that the search for outliers may read


def _name(clusters: Clusters, column: int) -> str:
    return elide(clusters.name(column), 40)


def _log_option(clusters: Clusters, column: int) -> str:
    """Return the option that takes the column's logarithm, if it has none yet and the sample has nothing negative."""
    info, description = clusters.info, clusters.description
    if not (description and description.within) or column >= len(positions := info.layout.positions or []):
        return ""
    if (info.preparation and column in info.preparation.logged) or column in description.signed:
        return ""
    return f"--log {shlex.quote(info.columns[column] if info.columns else str(positions[column] + 1))}"


def _dominant_column(clusters: Clusters) -> str | None:
    if not clusters.knows_variances or clusters.info.k < 2 or np.count_nonzero(clusters.variances) < 2:
        return None
    column = int(clusters.variances.argmax())
    if (share := clusters.variances[column] / clusters.variances.sum()) < DOMINANT_SHARE:
        return None
    percent = f"{share:.0%}" if share < 0.99 else f"{min(share, 0.9999):.2%}"
    log = _log_option(clusters, column) if clusters.info.preparation else ""
    return (
        f"Column {_name(clusters, column)!r} holds {percent} of the variance, so it decides the clusters almost alone. "
        f"--scale standard gives every column an equal say{f', and {log} shortens a long tail' * bool(log)}."
    )


def _outlying_clusters(clusters: Clusters, spreads: Array) -> list[int]:
    """Return small clusters that are farther from every larger one than those are wide, or apart. Smallest first."""
    k, sizes = clusters.info.k, np.array(clusters.info.sizes)
    is_small = sizes <= max(min(OUTLIER_SHARE / k, MOST_OUTLIERS) * sizes.sum(), min(2, sizes.sum() / k / 10))
    if not (small := np.flatnonzero(is_small & (sizes > 0))).size:
        return []
    others, weights = clusters.centroids[~is_small], sizes[~is_small]

    def distances(point: Array) -> Array:
        return np.array([np.linalg.norm(centroid - point.astype(np.float64)) for centroid in others])

    spread = math.sqrt(np.average(np.square(spreads[~is_small]), weights=weights))
    apart = math.sqrt(np.average(np.square(distances(clusters.mean)), weights=weights))
    reaches = np.maximum(OUTLIER_REACH * np.maximum(spreads[~is_small], spread), apart)
    looked_at = small[np.argsort(sizes[small], kind="stable")][: min(20, MOST_CELLS // others.size + 1)].tolist()
    return [cluster for cluster in looked_at if (distances(clusters.centroids[cluster]) > reaches).all()]


def _outliers(clusters: Clusters) -> str | None:
    description = clusters.description
    if description is None or not (far := _outlying_clusters(clusters, np.array(description.spreads))):
        return None
    first, *others = far
    size, typical = clusters.info.sizes[first], description.typical[first]
    ids = f"{'such as ' * (size > len(typical))}id{'s' * (size > 1)} " + ", ".join(
        elide(str(row), 24) for row in typical
    )
    column = int(np.abs(clusters.centroids[first] - clusters.mean).argmax())
    more = f" So {'are clusters' if others[1:] else 'is cluster'} {', '.join(map(str, sorted(others)))}." * bool(others)
    log = _log_option(clusters, column)
    return (
        f"Cluster {first} is only {count(size, 'outlier')} ({ids}), far from all other rows, most of all in "
        f"{_name(clusters, column)!r}.{more} Correct or remove such rows, {f'give {log}, ' * bool(log)}or raise -k."
    )


def _doubtful_k(clusters: Clusters) -> str | None:
    info = clusters.info
    if info.sweep and info.suggested_k is None:
        return (
            f"No clear k: the data favours none of these. The folder holds k = {info.k}, with the best silhouette. "
            "Choose -k by what you need the clusters for, or try other columns."
        )
    if info.sweep and info.k == info.sweep[-1].k:
        return f"The best k is the largest that was tried, so a larger one may be better: try -k {info.k}-{2 * info.k}."
    return None


def _far_rows(clusters: Clusters) -> str | None:
    info, description, n_rows = clusters.info, clusters.description, sum(clusters.info.sizes)
    if info.fit_distances is None or not n_rows:
        return None
    typical = math.sqrt(info.inertia / n_rows) * (info.input is not None and info.input.weights is None)
    if description:
        typical = math.sqrt(np.average(np.square(description.spreads), weights=info.sizes))
    usual, n_far = info.fit_distances.typical, description.n_far if description else 0
    if typical > SHIFT * usual > 0 and n_rows >= SHIFT_ROWS and not 0 < n_far < n_rows / 10:
        found = f"These rows lie far outside the model's, about {typical / usual:,.0f} times as far from a centroid."
    elif n_far:
        rows = f"{n_far:,} of {count(n_rows, 'row')} {'lies' if n_far == 1 else 'lie'}"
        found = f"{rows} far outside the model's, over twice as far from a centroid as any row of the fit."
    else:
        return None
    if description and description.farthest_column is not None:
        column = _name(clusters, description.farthest_column)
        found += f" The farthest is id {elide(str(description.farthest), 24)}, most of all in {column!r}."
    return f"{found} Check the units; if the data has changed, fit it again with the model's folder as --init."


def warnings_of(clusters: Clusters) -> list[str]:
    is_fit = HISTORY in clusters.info.files or clusters.info.input is None
    checks = [_doubtful_k, _dominant_column, _outliers] if is_fit else [_far_rows]
    return [warning for check in checks if (warning := check(clusters))]
