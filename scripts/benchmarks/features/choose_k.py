"""How often `kmrt.choose_k` suggests the true k of the generated sets of starts.py, and says that noise has none."""

import argparse
import math
import warnings

import numpy as np

import kmrt
from scripts.benchmarks.starts import KINDS, generate
from scripts.tables import markdown

NOISE_COLUMNS, NOISE_ROWS = [1, 2, 3, 5, 20], [100, 500, 2000, 20_000]


def on_set(run: int) -> bool:
    """Try every k from 2 to a third above the true one."""
    kind, k = KINDS[run % 4], [15, 25, 35, 50, 100][run // 4 % 5]
    rows, centres = generate(kind, k, run)
    suggested = kmrt.choose_k(rows, range(2, math.ceil(4 / 3 * len(centres)) + 1), random_state=run).suggested_k_
    if suggested != len(centres):
        print(f"Set {run} ({kind.__name__}) has {len(centres)} clusters, and got {suggested}.")
    return suggested == len(centres)


def on_noise(run: int) -> bool:
    shape = NOISE_ROWS[run // 5 % 4], NOISE_COLUMNS[run % 5]
    suggested = kmrt.choose_k(np.random.default_rng(run).random(shape), range(2, 11), random_state=run).suggested_k_
    if suggested is not None:
        print(f"Noise {run}, of shape {shape}, got {suggested}.")
    return suggested is None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="sets of each sort (default: 100)")
    parser.add_argument("--first", type=int, default=0, help="the number, and the seed, of the first (default: 0)")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "No clear k")
    runs = range(options.first, options.first + options.runs)
    counts = [["The true k", sum(map(on_set, runs))], ["No clear k in uniform noise", sum(map(on_noise, runs))]]
    print(markdown(["Outcome", f"Of {options.runs}"], counts))


if __name__ == "__main__":
    main()
