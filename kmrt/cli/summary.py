"""What `fit` and `predict` print on stdout for a person to read."""

from pathlib import Path
from statistics import median_low

from kmrt.cli.analysis.report import gist, sweep_table
from kmrt.data.account import listed
from kmrt.data.model import ModelInfo
from kmrt.data.results.traits import Clusters
from kmrt.errors import printable
from kmrt.tui.words import aligned, count, duration


def _iterations(info: ModelInfo) -> str:
    if not info.n_iter:
        return "none, as --effort quick takes the start as the result"
    quick = ", with --effort quick" * (info.options.get("effort") == "quick")
    return f"{info.n_iter:,} ({'converged' if info.converged else 'the limit'}{quick})"


def _limits(info: ModelInfo) -> str | None:
    bounds = {"at least": info.options.get("size_min"), "at most": info.options.get("size_max")}
    if not (asked := " and ".join(f"{name} {size:,.12g}" for name, size in bounds.items() if size is not None)):
        return None
    if info.loads is None:
        return f"the fit had {asked}; new rows follow its prices, with no limit"
    weights = f", with weights of {min(info.weights):,.12g} to {max(info.weights):,.12g}" if info.weights else ""
    return f"{asked}: {'met' if info.limits_met else 'NOT met'}{weights}"


def _preparation(info: ModelInfo) -> str | None:
    if (preparation := info.preparation) is None:
        return None
    steps = [
        preparation.impute and f"gaps take the {preparation.impute}",
        preparation.logged and f"log(1 + x) of {listed(list(map(info.column_name, preparation.logged)))}",
        preparation.scale != "none" and f"{preparation.scale} scale",
        preparation.categories and f"{preparation.n_indicators:,} columns for categories",
    ]
    return ", ".join(step for step in steps if isinstance(step, str))


def describe_result(clusters: Clusters, folder: Path, fitted: bool, elapsed_s: float, warnings: list[str]) -> str:

    info = clusters.info
    n_columns = info.layout.count + len(info.preparation.categories if info.preparation else ())
    rows, k = f"{count(info.n_rows - info.n_skipped, 'row')} of {count(n_columns, 'column')}", count(info.k, "cluster")
    headline = f"Clustered {rows} into {k}" if fitted else f"Labelled {rows} with {k}"
    facts = [
        ("Iterations", fitted and _iterations(info)),
        ("Inertia", f"{info.inertia:.10g}" + (" (between rows of unit length)" if info.metric == "cosine" else "")),
        ("Sizes", f"{min(info.sizes):,} to {count(max(info.sizes), 'row')}, median {median_low(info.sizes):,}"),
        ("Imbalance", info.imbalance and f"{info.imbalance:.2f}, where 1 is even"),
        ("Limits", _limits(info)),
        ("Skipped", info.n_skipped and f"{count(info.n_skipped, 'invalid row')}, labelled -1"),
        *(info.input.facts() if info.input else []),
        ("Prepared", _preparation(info)),
        ("Folder", str(folder)),
        ("Files", ", ".join([*info.files, "model.json"])),
    ]
    table = aligned([(name, fact) for name, fact in facts if isinstance(fact, str)])
    sections = [[f"{headline} in {duration(elapsed_s)}.", *table]]
    sections += [sweep_table(info), gist(clusters)] if fitted else []
    return "\n\n".join(map("\n".join, filter(None, [*sections, list(map(printable, warnings))])))
