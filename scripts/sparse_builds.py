"""Check that fits on sparse rows have the same bytes when their kernels are compiled for other CPUs."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))  # for `tests`, when this file is run by its path

from kmrt import KMeans
from tests.algorithms.kmeans.test_sparse import documents


def digest() -> str:
    result, rows = hashlib.sha256(), documents(20_000, 3000, topics=40).astype(np.float32)
    weights = np.random.default_rng(0).random(20_000)
    for model in KMeans(100).fit(rows), KMeans(70, metric="cosine", init="k-means++").fit(rows, sample_weight=weights):
        result.update(model.cluster_centers_.tobytes() + model.labels_.tobytes() + model.inertia_.hex().encode())
    return result.hexdigest()


if __name__ == "__main__":
    print(own := digest())
    for name in ("haswell", "generic") if "NUMBA_CPU_NAME" not in os.environ else ():
        settings = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": ""}
        if subprocess.check_output([sys.executable, __file__], env=settings, text=True).strip() != own:
            sys.exit(f"the build for {name} gives other bytes")
        print(f"the build for {name} agrees")
