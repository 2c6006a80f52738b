"""A sample of the rows on a plane, coloured by cluster."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from kmrt.data.account import listed
from kmrt.data.columns import find_columns
from kmrt.data.fields import Field
from kmrt.data.model import ModelInfo, SavedModel
from kmrt.data.results.traits import Clusters
from kmrt.errors import InputError
from kmrt.rows import Array
from kmrt.tui import words
from kmrt.tui.figure.curves import draw_missing
from kmrt.tui.plane import bounds
from kmrt.tui.view import DashboardState

# Ten strong colours, then lighter ones.
PALETTE = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
NUMBERED_CLUSTERS = 50
MARKED_CLUSTERS = 256


class Plane(NamedTuple):
    points: Array  # (rows, 2)
    labels: Array
    names: Sequence[str]
    is_log: Sequence[bool] = (False, False)  # the points are log(1 + x) along that axis
    are_centres: bool = False


def _along_columns(clusters: Clusters, rows: Array, labels: Array, columns: list[int]) -> Plane:
    """One column is drawn against the cluster."""
    preparation = clusters.info.preparation
    is_log = [bool(preparation and column in preparation.logged) for column in columns]
    points = clusters.restored(rows)[:, columns].astype(float)
    points[:, is_log] = np.log1p(points[:, is_log])
    names = [words.elide(words.plain(clusters.name(column)), 60) for column in columns]
    if len(columns) == 1:
        return Plane(np.column_stack([points, labels]), labels, [*names, "Cluster"], [*is_log, False])
    return Plane(points, labels, names, is_log)


def _axis_name(clusters: Clusters, number: int, loadings: Array, share: str = "") -> str:
    heaviest = np.argsort(-np.abs(loadings))[:2].tolist()
    parts = (
        f"{'high' if loadings[at] > 0 else 'low'} {words.elide(words.plain(clusters.name(at)), 22)}" for at in heaviest
    )
    is_named = bool(clusters.info.columns and loadings.any())
    return f"Principal component {number}{share}" + f"\nmost of all {' and '.join(parts)}" * is_named


def _along_principal_axes(clusters: Clusters, rows: Array, labels: Array) -> Plane:
    rows = rows - rows.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(rows.T @ rows)
    axes, names = axes[:, :-3:-1].T, []
    for number, (axis, variance) in enumerate(zip(axes, variances[::-1], strict=False), 1):
        axis *= np.sign(axis[np.abs(axis).argmax()])
        names.append(_axis_name(clusters, number, axis, f" ({variance / (variances.sum() or 1):.0%} of the variance)"))
    return Plane(rows @ axes.T, labels, names)


def _as_on_dashboard(clusters: Clusters, points: Array, labels: Array) -> Plane:
    """Each axis is named by the columns in which the centroids change most along it."""
    names, sizes = [], np.bincount(labels, None, clusters.info.k)
    for number, along in enumerate((points - points.mean(axis=0)).T, 1):
        sums = np.bincount(labels, along, clusters.info.k)
        tells_apart = sums @ (sums / np.maximum(sizes, 1)) > along @ along / 2  # else the centroids say little of it
        names.append(_axis_name(clusters, number, tells_apart * sums @ clusters.centroids))
    return Plane(points, labels, names)


def find_plane(model: SavedModel, clusters: Clusters, history: DashboardState, chosen: Sequence[str]) -> Plane | None:
    """A folder that does not hold the rows has only their places on the plane that the dashboard showed."""
    info, description = model.info, clusters.description
    columns = list(range(info.n_features))
    if chosen:
        columns = find_columns([Field(clusters.name(at)) for at in columns], chosen, "the result")
        if len(columns) > 2:
            raise InputError(f"--columns takes the two axes of the plot, or one, but not {len(columns)}")
    picture, all_labels = history.job and history.job.picture, model.labels()
    if description and description.rows is not None and len(description.rows):
        rows, labels = description.rows, np.array(description.labels)
    elif picture and picture.points and all_labels is not None and (info.n_features <= 2 or not chosen):
        rows, labels = np.array(picture.points), all_labels[picture.rows]
        if info.n_features > 2 or info.sparse:
            return _as_on_dashboard(clusters, rows, labels)
    elif chosen:
        return _along_columns(clusters, clusters.centroids, np.arange(info.k), columns)._replace(are_centres=True)
    else:
        return None
    if len(columns) <= 2:
        return _along_columns(clusters, rows, labels, columns)
    return _along_principal_axes(clusters, rows, labels)


def choose_colours(plane: Plane | None, k: int) -> Array:
    """Beyond the palette, each cluster takes the colour whose rows so far lie farthest from its own."""
    choices = np.arange(k) % len(PALETTE)
    if plane is not None and k > len(PALETTE):
        low, high = bounds(plane.points)
        places, gaps = plane.points / (high - low) @ (1, 1j), np.full((len(PALETTE), len(plane.points)), np.inf)
        for cluster in np.unique(plane.labels).tolist():
            rows = plane.labels == cluster
            colour = choices[cluster] = gaps[:, rows].min(axis=1).argmax()
            gaps[colour] = np.minimum(gaps[colour], np.abs(places[:, None] - places[rows]).min(axis=1))
    colours: Array = PALETTE[choices]
    return colours


def _left_out(info: ModelInfo, labels: Array, is_inside: Array) -> str:
    unsampled = np.setdiff1d(np.arange(info.k), labels).tolist()
    outside = np.setdiff1d(labels, labels[is_inside]).tolist()
    notes = [
        f"{words.count(len(found), 'cluster')} {what}: {listed(found)}."
        for found, what in [(unsampled, "with no row in the sample"), (outside, "outside the frame")]
        if found
    ]
    if n_outside := int(np.count_nonzero(~is_inside & ~np.isin(labels, outside))):
        notes.append(f"{words.count(n_outside, 'far row')} outside the frame.")
    return textwrap.fill(f"Not shown: {' '.join(notes)}", 80) if notes else ""


def draw_scatter(axes: Axes, plane: Plane | None, info: ModelInfo, colours: Array) -> None:
    if plane is None:
        draw_missing(axes, "sample of the rows")
        return
    labels, (low, high) = plane.labels, bounds(plane.points)
    is_inside = np.asarray(((low <= plane.points) & (plane.points <= high)).all(axis=1))

    def placed(points: Array) -> Array:
        restored = points.copy()
        restored[..., plane.is_log] = np.expm1(points[..., plane.is_log])
        return restored

    xs, ys = placed(plane.points).T
    axes.scatter(xs, ys, s=16 if len(labels) < 600 else 8, c=colours[labels], alpha=0.7, linewidths=0)
    shown = np.unique(labels[is_inside]).tolist()
    middles = placed(np.array([plane.points[is_inside & (labels == label)].mean(axis=0) for label in shown]))
    if info.k <= NUMBERED_CLUSTERS:
        for label, middle in zip(shown, middles, strict=True):
            ring = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": colours[label], "lw": 1.5}
            axes.annotate(str(label), middle, ha="center", va="center", fontsize=9, bbox=ring)
    elif len(shown) <= MARKED_CLUSTERS:
        axes.scatter(middles[:, 0], middles[:, 1], s=14, c="black", marker="+", linewidths=0.8)
    for axis, name, is_log, limits in zip(
        "xy", plane.names, plane.is_log, placed(np.stack([low, high])).T, strict=True
    ):
        if is_log:
            getattr(axes, f"set_{axis}scale")("symlog", linthresh=1)
            getattr(axes, f"{axis}axis").set_major_formatter("{x:,.0f}")
        axes.set(**{f"{axis}label": name, f"{axis}lim": limits})
    is_all = len(labels) == sum(info.sizes)
    title = f"{'All' if is_all else 'A sample of'} {words.count(len(labels), 'row')}, by cluster"
    title = "The centres (a fit with --keep all has rows to draw too)" if plane.are_centres else title
    note = _left_out(info, labels, is_inside)
    axes.set_title(title, pad=8 + 11 * len(note.splitlines()))
    if note:
        axes.text(0, 1.008, note, transform=axes.transAxes, va="bottom", fontsize=8, color="C3")
