"""What each contender runs for a case of the sweep, and the clock."""

import math
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scripts.benchmarks.sweep.cases import Case

SEARCHED = 8
SPARSE_SHARE = 0.03

ITERATING_SCRIPT = """
import sys, numpy, sklearn.cluster
start = numpy.load(sys.argv[2])
model = sklearn.cluster.KMeans(len(start), init=start, max_iter=int(sys.argv[3]), tol=0).fit(numpy.load(sys.argv[1]))
numpy.save(sys.argv[4], model.labels_)
"""
DEFAULT_SCRIPT = """
import sys, numpy, sklearn.cluster
path = sys.argv[1]
{load}
numpy.save(sys.argv[3], sklearn.cluster.KMeans(int(sys.argv[2]), random_state=0).fit(rows).labels_)
"""
PREPARE = """
import pandas
from sklearn import compose, impute, pipeline, preprocessing
numbers = pipeline.make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
encoder = preprocessing.OneHotEncoder(sparse_output=False), ["plan"]
rows = compose.make_column_transformer(encoder, remainder=numbers).fit_transform(pandas.read_csv(path))
"""
LOADS = {
    "columns.csv": "import pandas; rows = pandas.read_csv(path)",
    "csv.zip": "import pandas; rows = pandas.read_csv(path)",
    "columns.parquet": "import pandas; rows = pandas.read_parquet(path)",
    "lists.parquet": "import pandas; rows = numpy.stack(pandas.read_parquet(path)['embedding'])",
    "lists.arrow": "import pandas; rows = numpy.stack(pandas.read_feather(path)['embedding'])",
    "lists.jsonl": "import pandas; rows = numpy.stack(pandas.read_json(path, lines=True)['embedding'])",
    "rows.npy": "rows = numpy.load(path)",
    "stored.npz": "rows = numpy.load(path)['arr_0']",
    "float32.safetensors": "import safetensors.numpy; rows = safetensors.numpy.load_file(path)['rows']",
    "chunked.h5": "import h5py; rows = h5py.File(path)['rows'][:]",
    "rows.arff": "import pandas, scipy.io.arff; rows = pandas.DataFrame(scipy.io.arff.loadarff(path)[0])",
    "rows.xlsx": "import pandas; rows = pandas.read_excel(path, engine='calamine')",
    "photo.png": "import PIL.Image; rows = numpy.asarray(PIL.Image.open(path)).reshape(-1, 3)",
    "plain.tif": "import rasterio; rows = rasterio.open(path).read().reshape(3, -1).T",
}

Call = Callable[[], object]


class Job(NamedTuple):
    case: Case
    rows: Any
    start: np.ndarray
    folder: Path

    @property
    def weights(self) -> np.ndarray | None:
        return np.linspace(0.5, 2, self.case.n, dtype=self.start.dtype) if self.case.call == "weighted" else None


def estimator_of(contender: str) -> Any:
    if contender == "kmrt":
        from kmrt import KMeans
    elif contender == "intelex":
        from sklearnex.cluster import KMeans
    elif contender == "k-means-constrained":
        from k_means_constrained import KMeansConstrained as KMeans
    else:
        from sklearn.cluster import KMeans
    return KMeans


def same_iterations(contender: str, job: Job) -> Call:
    from sklearn.preprocessing import normalize

    if contender == "faiss":
        return faiss_iterations(job)
    case, weights = job.case, job.weights
    options = {"cosine": {"metric": "cosine"}, "workers": {"workers": 2}}.get(case.call, {})
    unit = normalize if case.call == "cosine" and contender != "kmrt" else lambda rows: rows
    model = estimator_of(contender)(
        case.k, init=unit(job.start), max_iter=case.iterations, tol=0, **(options if contender == "kmrt" else {})
    )
    return lambda: model.fit(unit(job.rows), sample_weight=weights)


def faiss_iterations(job: Job) -> Call:
    import faiss

    case, weights, cosine = job.case, job.weights, job.case.call == "cosine"

    def fit() -> None:
        floats = np.array(job.rows, np.float32, copy=cosine or None)
        if cosine:
            faiss.normalize_L2(floats)
        every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": case.n}
        model = faiss.Kmeans(case.d, case.k, niter=case.iterations, spherical=cosine, **every_row)
        model.train(floats, None if weights is None else weights.astype(np.float32), job.start.astype(np.float32))
        model.assign(floats)

    return fit


def sparse_iterations(contender: str, job: Job) -> Call:
    from scipy.sparse import csr_matrix

    least = np.quantile(job.rows[:: 1 + len(job.rows) // 100], 1 - SPARSE_SHARE)
    rows, start = (np.where(dense > least, dense, 0) for dense in (job.rows, job.start))
    return same_iterations(contender, job._replace(rows=csr_matrix(rows), start=start))


def default_fit(contender: str, job: Job) -> Call:
    options = {}
    if job.case.call == "limits":
        share = job.case.n / job.case.k
        options = {"size_min": math.floor(0.9 * share), "size_max": math.ceil(1.1 * share), "n_init": 1}
    return lambda: estimator_of(contender)(job.case.k, random_state=0, **options).fit(job.rows)


def quick_fit(contender: str, job: Job) -> Call:
    if contender == "kmrt":
        return lambda: estimator_of(contender)(job.case.k, random_state=0, effort="quick").fit(job.rows)
    from sklearn.cluster import MiniBatchKMeans

    if contender == "scikit-learn":
        return lambda: MiniBatchKMeans(job.case.k, random_state=0).fit(job.rows)
    import faiss

    def fit() -> None:
        model, floats = faiss.Kmeans(job.case.d, job.case.k), np.asarray(job.rows, np.float32)
        model.train(floats)
        model.assign(floats)

    return fit


def apply_model(contender: str, job: Job) -> Call:
    case = job.case
    if contender == "faiss":
        import faiss

        index = faiss.IndexFlatL2(case.d)
        index.add(job.start)
        return lambda: index.search(job.rows, SEARCHED if case.call == "search" else 1)
    twice = np.tile(job.start, (2, 1))  # intelex needs more rows than clusters
    model = estimator_of(contender)(case.k, init=job.start, max_iter=1).fit(twice)
    return lambda: getattr(model, case.call)(job.rows, *[SEARCHED] * (case.call == "search"))


def whole_process(contender: str, job: Job) -> Call:
    case, folder = job.case, job.folder
    ours: list[Any] = ["-m", "kmrt", "fit", "-k", case.k, "--out", folder / "out", "--overwrite", "--quiet"]
    if case.call == "command":
        files = folder / "rows.npy", folder / "start.npy"
        ours += [files[0], "--init", files[1], "--max-iter", case.iterations, "--tol", 0]
        theirs = [ITERATING_SCRIPT, *files, case.iterations]
    elif case.call == "prepared":
        ours += [folder / "raw.csv", "--scale", "standard", "--impute", "median", "--categorical", "plan"]
        theirs = [DEFAULT_SCRIPT.format(load=PREPARE), folder / "raw.csv", case.k]
    else:
        ours += [folder / case.file]
        theirs = [DEFAULT_SCRIPT.format(load=LOADS[case.file]), folder / case.file, case.k]
    command = ours if contender == "kmrt" else ["-c", *theirs, folder / "labels.npy"]
    return lambda: subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.DEVNULL)


class Race(NamedTuple):
    call: Callable[[str, Job], Call]
    peers: tuple[str, ...] = ("scikit-learn", "faiss", "intelex")


RACES = {
    **dict.fromkeys(["fit", "weighted", "cosine", "workers"], Race(same_iterations)),
    "default": Race(default_fit, ("scikit-learn", "intelex")),
    "quick": Race(quick_fit, ("scikit-learn", "faiss")),
    "sparse": Race(sparse_iterations, ("scikit-learn",)),
    "limits": Race(default_fit, ("k-means-constrained",)),
    "predict": Race(apply_model),
    "search": Race(apply_model, ("faiss",)),
    "transform": Race(apply_model, ("scikit-learn",)),
    **dict.fromkeys(["command", "prepared", "file"], Race(whole_process, ("scikit-learn",))),
}


def measure(contender: str, case: Case, folder: Path) -> float:
    """Return the best time of the call, or infinity if a peer fails at it."""
    race = RACES[case.call]
    call = race.call(contender, Job(case, np.load(folder / "rows.npy"), np.load(folder / "start.npy"), folder))
    times_s: list[float] = []
    # kmrt's first call may have compiled, so it always gets a second. So does a process, whose files may be cold.
    least_calls = 2 if contender == "kmrt" or race.call is whole_process else 1
    while len(times_s) < least_calls or (len(times_s) < 5 and sum(times_s) < 0.5):
        began = time.perf_counter()
        try:
            call()
        except Exception as error:
            if contender in ("kmrt", "scikit-learn"):
                raise
            print(f"{contender} cannot do {case}: {error!r}", file=sys.stderr)
            return math.inf
        times_s.append(time.perf_counter() - began)
    return min(times_s)
