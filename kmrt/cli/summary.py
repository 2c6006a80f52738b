"""What commands print on stdout for a person to read."""

from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING

from kmrt.tui.words import aligned, count, duration

if TYPE_CHECKING:
    from kmrt.data.model import ModelInfo


def _iterations(info: "ModelInfo") -> str:
    if not info.n_iter:
        return "none, as --effort quick takes the start as the result"
    quick = ", with --effort quick" * (info.options.get("effort") == "quick")
    return f"{info.n_iter:,} ({'converged' if info.converged else 'the limit'}{quick})"


def describe_result(info: "ModelInfo", folder: Path, fitted: bool, elapsed_s: float, warnings: list[str]) -> str:
    rows = f"{count(info.n_rows - info.n_skipped, 'row')} of {count(info.layout.count, 'column')}"
    clusters = count(info.k, "cluster")
    headline = f"Clustered {rows} into {clusters}" if fitted else f"Labelled {rows} with {clusters}"
    facts = [
        ("Iterations", fitted and _iterations(info)),
        ("Inertia", f"{info.inertia:.10g}" + (" (between rows of unit length)" if info.metric == "cosine" else "")),
        ("Sizes", f"{min(info.sizes):,} to {count(max(info.sizes), 'row')}, median {median_low(info.sizes):,}"),
        ("Skipped", info.n_skipped and f"{count(info.n_skipped, 'invalid row')}, labelled -1"),
        *(info.input.facts() if info.input else []),
        ("Folder", str(folder)),
        ("Files", ", ".join([*info.files, "model.json"])),
    ]
    table = aligned([(name, fact) for name, fact in facts if isinstance(fact, str)])
    return "\n".join([f"{headline} in {duration(elapsed_s)}.", *table, *warnings])
