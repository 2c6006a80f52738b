"""A result's clusters and the scores of a sweep, in words that fit 80 columns."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from rich.cells import cell_len, set_cell_size

from kmrt.data.model import ModelInfo
from kmrt.data.results.heaviest import heaviest_columns
from kmrt.data.results.traits import Clusters, Trait
from kmrt.tui.words import amount, count, percent, plain

WIDTH = 80
NAME_WIDTH = 34
BAR_CELLS, BAR_DEVIATIONS = 10, 2.5
MOST_IN_GIST = 12  # clusters
GIST_TRAITS = 3
HEAVIEST_SHOWN = 10


def _cut(text: str, width: int) -> str:
    """Make a user's text safe, and at most so wide on a screen. Its middle gives way."""
    if cell_len(text := plain(text)) <= width:
        return text
    tail = set_cell_size(text[::-1], width // 2).rstrip()[::-1]
    return f"{set_cell_size(text, width - 1 - width // 2).rstrip()}…{tail}"


def _table(rows: Sequence[Sequence[str]], left: Sequence[int] = ()) -> list[str]:
    """Align the columns to the right, but for those in `left`."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(at: int, cell: str) -> str:
        padding = " " * (widths[at] - cell_len(cell))
        return cell + padding if at in left else padding + cell

    return ["  " + "  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows]


def wrapped(paragraphs: Iterable[str]) -> list[str]:
    """An option stays on one line with its value."""
    glued = (re.sub(r"(?<=\s)(-k|--scale|--log) ", "\\1\xa0", plain(text)) for text in paragraphs)
    lines = (line for text in glued for line in textwrap.wrap(text, WIDTH, break_on_hyphens=False))
    return [line.replace("\xa0", " ") for line in lines]


def _values(trait: Trait) -> tuple[str, str]:
    """Return the cluster's value and the overall one, with enough digits to tell them apart."""
    if trait.is_share:
        return percent(trait.value), percent(trait.overall)
    largest, difference = max(abs(trait.value), abs(trait.overall)), abs(trait.value - trait.overall)
    digits = min(6, max(3, 2 + math.ceil(math.log10(largest / difference)))) if difference else 3
    value, overall = (each * (abs(each) > 1e-9 * largest) for each in (trait.value, trait.overall))
    return amount(value, digits), amount(overall, digits)


def sweep_table(info: ModelInfo) -> list[str]:
    mark = "in the folder" if info.suggested_k is None else "suggested"
    rows = [
        [
            str(score.k),
            amount(score.inertia, 4),
            "-" if score.calinski_harabasz is None else amount(score.calinski_harabasz, 4),
            "-" if score.silhouette is None else f"{score.silhouette:.3f}",
            f"{score.smallest:,}",
            f"<- {mark}" * (score.k == info.k),
        ]
        for score in info.sweep
    ]
    return (
        _table([["k", "Inertia", "Calinski-Harabasz", "Silhouette", "Smallest", ""], *rows], left=[5]) if rows else []
    )


def _phrase(trait: Trait) -> str:
    name = _cut(trait.column, NAME_WIDTH)
    if trait.is_share:
        return name if trait.value > 0.95 else f"not {name}" if trait.value < 0.05 else f"{trait.value:.0%} {name}"
    return f"{'high' if trait.deviation > 0 else 'low'} {name}"


def _heaviest(clusters: Clusters, cluster: int) -> list[tuple[str, float]]:
    centroid = clusters.centroids[cluster]
    return [(clusters.name(at), float(centroid[at])) for at in heaviest_columns(centroid, HEAVIEST_SHOWN)]


def _weight(info: ModelInfo, cluster: int) -> list[str]:
    return [f"weight {info.weights[cluster]:,.12g}"] if info.weights else []


def gist(clusters: Clusters) -> list[str]:
    """Return a line for each cluster, if they are few and their columns have names."""
    info = clusters.info
    if not (info.columns and (clusters.knows_variances or info.sparse) and 1 < info.k <= MOST_IN_GIST):
        return []
    cells = [[f"Cluster {at}", count(size, "row"), *_weight(info, at)] for at, size in enumerate(info.sizes)]
    starts = _table(cells, left=[0, 2])
    starts = [start.ljust(max(map(len, starts))) for start in starts]
    lines = []
    for cluster, start in enumerate(starts):
        if info.sparse:
            phrases = [_cut(name, NAME_WIDTH) for name, _ in _heaviest(clusters, cluster)]
        else:
            phrases = list(map(_phrase, clusters.traits(cluster, GIST_TRAITS)))
        while cell_len(f"{start}  {', '.join(phrases)}") > WIDTH and phrases[1:]:
            phrases.pop()
        lines.append(f"{start}  {', '.join(phrases)}".rstrip())
    return lines


def _trait_row(trait: Trait) -> list[str]:
    bar = "+-"[trait.deviation < 0] * min(BAR_CELLS, math.ceil(abs(trait.deviation) / BAR_DEVIATIONS * BAR_CELLS))
    return [_cut(trait.column, NAME_WIDTH), *_values(trait), f"{trait.deviation:+.1f}", bar]


def _cluster_lines(clusters: Clusters, cluster: int) -> list[str]:
    size, description = clusters.info.sizes[cluster], clusters.description
    heading = f"Cluster {cluster}: {count(size, 'row')} ({percent(size / max(1, sum(clusters.info.sizes)))})"
    spread = [f"spread {amount(description.spreads[cluster])}"] if description and size else []
    lines = [", ".join([heading, *_weight(clusters.info, cluster), *spread])]
    if clusters.info.sparse:
        names = ", ".join(_cut(name, NAME_WIDTH) for name, _ in _heaviest(clusters, cluster))
        lines += textwrap.wrap(names, WIDTH, initial_indent=f"{'  Heaviest':16}", subsequent_indent=" " * 16)
    elif rows := list(map(_trait_row, clusters.traits(cluster))):
        rows.insert(0, ["", "Cluster", "All rows", "SDs", ""])
        room = WIDTH - max(map(cell_len, _table([row[1:] for row in rows], left=[3]))) - 2
        lines += _table([[_cut(row[0], room), *row[1:]] for row in rows], left=[0, 4])
    if description and (typical := description.typical[cluster]):
        ids = [_cut(str(row), WIDTH - 18) for row in typical]
        joined = ", ".join(ids)
        lines.append("  Typical rows  " + (joined if cell_len(joined) <= WIDTH - 16 else f"\n{'':16}".join(ids)))
    return lines


def _legend(clusters: Clusters) -> str:
    info, preparation = clusters.info, clusters.info.preparation
    notes = ["SDs is the difference from all rows, in standard deviations."]
    if info.sparse:
        notes = ["The heaviest columns are those in which a cluster's centre is largest."]
    elif not clusters.knows_variances:
        notes = ["SDs is the difference from all rows, in standard deviations of an average column."]
    if clusters.description:
        space = ", after preparation" * bool(preparation)
        notes.append(f"Spread is the root mean square distance from a cluster's rows to its centre{space}.")
    else:
        notes.append("The folder has no description.json, so spreads and typical rows are not known.")
    if info.metric == "cosine":
        notes.append("Under cosine, every row is first brought to the same length.")
    if preparation and preparation.logged:
        notes.append("A column under --log is averaged on that scale.")
    return " ".join(notes)


def full_report(clusters: Clusters, warnings: list[str]) -> str:
    info = clusters.info
    lines = [f"{count(info.k, 'cluster')} of {count(sum(info.sizes), 'row')}."]
    lines += ["", *sweep_table(info)] * bool(info.sweep)
    for cluster in range(info.k):
        lines += ["", *_cluster_lines(clusters, cluster)]
    return "\n".join([*lines, "", *wrapped([_legend(clusters), *warnings])])


def report_fields(clusters: Clusters, warnings: list[str]) -> dict[str, Any]:
    """Return the same in the types of JSON."""
    info, description, weights = clusters.info, clusters.description, clusters.info.weights
    described = [
        {
            "cluster": cluster,
            "size": size,
            "share": size / max(1, sum(info.sizes)),
            "spread": description and description.spreads[cluster],
            "traits": clusters.traits(cluster),
            "typical": description.typical[cluster] if description else [],
        }
        | ({"weight": weights[cluster]} if weights else {})
        | ({"heaviest": [{"column": n, "value": v} for n, v in _heaviest(clusters, cluster)]} if info.sparse else {})
        for cluster, size in enumerate(info.sizes)
    ]
    swept = {"sweep": info.sweep, "suggested_k": info.suggested_k} if info.sweep else {}
    fields = {"k": info.k, "n_rows": info.n_rows, "clusters": described, **swept, "warnings": warnings}
    return dict(msgspec.to_builtins(fields))
