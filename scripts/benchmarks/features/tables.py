"""From a raw CSV file to chosen, labelled clusters: `kmrt fit` against pandas and scikit-learn, as whole processes."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

N_NUMBERS, N_GROUPS, PIECE_ROWS = 16, 5, 250_000
CATEGORIES = {
    "plan": ["basic", "plus", "pro", "team"],
    "region": ["north", "south", "east", "west", "centre"],
    "channel": ["web", "shop", "phone"],
}
KS, SILHOUETTE_ROWS = range(2, 11), 2000  # the sample is as large as kmrt's


def write_table(path: Path, n_rows: int) -> None:
    """Write an id, 16 columns of whole and decimal numbers on many scales with 1% gaps, and three of categories."""
    import pyarrow as pa
    from pyarrow import csv

    rng = np.random.default_rng(0)
    centres, scales = rng.normal(size=(N_GROUPS, N_NUMBERS)), 10.0 ** rng.integers(1, 5, N_NUMBERS)
    with path.open("wb") as file:
        for start in range(0, n_rows, PIECE_ROWS):
            groups = rng.integers(N_GROUPS, size=min(PIECE_ROWS, n_rows - start))
            numbers = (centres[groups] + rng.normal(size=(len(groups), N_NUMBERS)) + 6) * scales
            columns = {"customer_id": start + np.arange(len(groups))}
            for at, column in enumerate(numbers.T):
                columns[f"measure_{at}"] = pa.array(column.round(at % 2 * 2), mask=rng.random(len(groups)) < 0.01)
            for name, values in CATEGORIES.items():
                chosen = np.where(rng.random(len(groups)) < 0.5, groups, rng.integers(60, size=len(groups)))
                columns[name] = pa.array(values).take(chosen % len(values))
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=not start, quoting_style="none"))


def with_scikit_learn(path: Path, out: Path) -> None:
    """Do what the command does, as the libraries' own guides would have it done."""
    import pandas as pd
    from sklearn.cluster import KMeans
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.metrics import calinski_harabasz_score, silhouette_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    frame = pd.read_csv(path)
    numbers = [name for name in frame.columns[1:] if name not in CATEGORIES]
    scaler = StandardScaler()
    rows = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), scaler), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), list(CATEGORIES)),
    ).fit_transform(frame)
    fits = []
    for k in KS:
        model = KMeans(k, random_state=0).fit(rows)
        silhouette = silhouette_score(rows, model.labels_, sample_size=SILHOUETTE_ROWS, random_state=0)
        print(k, model.inertia_, calinski_harabasz_score(rows, model.labels_), np.bincount(model.labels_).min())
        fits.append((silhouette, k, model))
    model = max(fits)[2]
    out.mkdir(exist_ok=True)
    pd.DataFrame(model.cluster_centers_).to_csv(out / "centroids.csv", index=False)
    frame.assign(label=model.labels_, distance=model.transform(rows).min(axis=1)).to_csv(
        out / "labels.csv", index=False
    )


def command_of(contender: str, path: Path, out: Path) -> list[str]:
    if contender == "scikit-learn":
        return [sys.executable, __file__, "--peer", str(path), str(out)]
    options = f"-k {KS[0]}-{KS[-1]} --scale standard --impute median --categorical {','.join(CATEGORIES)} --keep all"
    return [sys.executable, "-m", "kmrt", "fit", str(path), *options.split(), "--out", str(out), "--quiet"]


def measure(command: list[str]) -> tuple[float, int]:
    """Return the seconds and the peak memory in MiB."""
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - began, usage.ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", type=int, default=1_000_000, help="default: a million")
    add("--repeats", type=int, default=3, help="default: 3")
    add("--contenders", nargs="+", choices=["kmrt", "scikit-learn"], default=["kmrt", "scikit-learn"])
    add("--folder", type=Path, default=Path(tempfile.gettempdir()), help="where the table is kept between runs")
    add("--peer", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        with_scikit_learn(*options.peer)
        return
    if not (path := options.folder / f"customers-{options.rows}.csv").exists():
        write_table(path, options.rows)
    runs: dict[str, list[tuple[float, int]]] = {contender: [] for contender in options.contenders}
    for _ in range(options.repeats):
        for contender, outcomes in runs.items():
            with tempfile.TemporaryDirectory(dir=options.folder) as out:
                outcomes.append(measure(command_of(contender, path, Path(out))))
    for contender, outcomes in runs.items():
        if outcomes:
            seconds, peaks = zip(*outcomes, strict=True)
            print(f"{contender:14}{statistics.median(seconds):8.2f} s{max(peaks):8,} MiB")


if __name__ == "__main__":
    main()
