"""Race `kmrt fit` against a script of Pillow and scikit-learn, as whole processes, on a photograph.

    python -m scripts.benchmarks.features.photograph PHOTO [-k 16] [--seeds 3]

Both decode the photograph, cluster all its pixels with their defaults, and write it as a PNG in k colours. The error is
measured on those files.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import numpy as np
from PIL import Image

from scripts.tables import markdown

PEER = """
import sys
import numpy as np
from PIL import Image
from sklearn.cluster import KMeans

photo, k, seed, out = sys.argv[1:]
pixels = np.asarray(Image.open(photo).convert("RGB"))
model = KMeans(int(k), random_state=int(seed)).fit(pixels.reshape(-1, 3).astype(np.float32))
picture = Image.fromarray(model.labels_.astype(np.uint8).reshape(pixels.shape[:2]))
picture.putpalette(model.cluster_centers_.round().astype(np.uint8).tobytes())
picture.save(out)
"""


def measure(command: list[object], photo: Path, written: Path) -> tuple[float, float]:
    """Return the seconds, and the mean squared error of a channel."""
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    original, quantized = (np.asarray(Image.open(path).convert("RGB"), np.float32) for path in (photo, written))
    return seconds, float(np.square(original - quantized).mean(dtype=np.float64))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("-k", type=int, default=16)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    photo, k, ours, theirs = arguments.photo, arguments.k, [], []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in [-1, *range(arguments.seeds)]:  # the first run compiles the kernels, and is not counted
            out = Path(scratch, str(seed))
            fit = ["-m", "kmrt", "fit", photo, "-k", k, "--seed", max(seed, 0), "--out", out, "--quiet"]
            found = measure(fit, photo, out / "quantized.png")
            if seed >= 0:
                ours.append(found)
                theirs.append(measure(["-c", PEER, photo, k, seed, out / "peer.png"], photo, out / "peer.png"))
    lines = [
        [name, ", ".join(f"{seconds:.2f}" for seconds, _ in runs), ", ".join(f"{error:.2f}" for _, error in runs)]
        for name, runs in (("kmrt", ours), ("Pillow and scikit-learn", theirs))
    ]
    print(markdown(["", "Seconds, by seed", "Mean squared error, by seed"], lines))
    print(f"kmrt is {mean(run[0] for run in theirs) / mean(run[0] for run in ours):.1f} times as fast.")


if __name__ == "__main__":
    main()
