"""A table of colours shows each cluster's centre in the columns that set the clusters apart."""

import numpy as np
from matplotlib.axes import Axes

from kmrt.data.results.traits import Clusters
from kmrt.tui import words

MOST_CLUSTERS, MOST_COLUMNS = 30, 14
FULL_COLOUR = 2  # standard deviations


def profile_inches(k: int) -> float:
    return 0.4 + 0.27 * (min(k, MOST_CLUSTERS) + 1)


def draw_profiles(axes: Axes, clusters: Clusters) -> None:
    info = clusters.info
    shown = np.sort(np.argsort(np.negative(info.sizes), kind="stable")[:MOST_CLUSTERS]).tolist()
    strengths = np.zeros(info.n_features)
    for cluster in shown:
        strengths = np.maximum(strengths, np.abs(clusters.deviations(cluster)))
    columns = np.sort(np.argsort(-strengths, kind="stable")[:MOST_COLUMNS])
    deviations = np.array([*(clusters.deviations(cluster)[columns] for cluster in shown), np.zeros(len(columns))])
    centres = [*(clusters.centroids[cluster] for cluster in shown), clusters.mean]
    values = np.array([clusters.restored(centre[None])[0, columns] for centre in centres])
    values[np.abs(values) < 1e-9 * np.abs(values).max(axis=0)] = 0

    cells = axes.pcolormesh(deviations, cmap="RdBu_r", vmin=-FULL_COLOUR, vmax=FULL_COLOUR, edgecolors="white")
    for (row, place), value in np.ndenumerate(values):
        text = words.percent(value) if columns[place] >= info.layout.count else words.amount(value)
        colour = "white" if abs(deviations[row, place]) > 0.6 * FULL_COLOUR else "black"
        axes.text(place + 0.5, row + 0.5, text, ha="center", va="center", fontsize=8, color=colour)
    names = [words.elide(words.plain(clusters.name(column)), 26) for column in columns.tolist()]
    axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=25, ha="right", rotation_mode="anchor", fontsize=9)
    axes.set_yticks(
        np.arange(len(values)) + 0.5, [*(f"Cluster {cluster}" for cluster in shown), "All rows"], fontsize=9
    )
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    title = "Centre of each cluster"
    if len(shown) < info.k:
        title = f"Centres of the {len(shown)} largest of {info.k:,} clusters"
    axes.set_title(
        title + f", in the {len(names)} most telling of {info.n_features:,} columns" * (len(names) < info.n_features)
    )
    bar = axes.figure.colorbar(cells, cax=axes.inset_axes((1.01, 0, 0.012, 1)), ticks=[-FULL_COLOUR, 0, FULL_COLOUR])
    bar.set_label("SDs from all rows", fontsize=8)
