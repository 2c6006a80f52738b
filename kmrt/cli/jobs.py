"""This module has the options of `kmrt fit` and `kmrt predict`, and `labelling` does their work."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from kmrt.algorithms.init import INITS
from kmrt.cli.analysis.options import Preparing, values_of_k
from kmrt.cli.options import CLUSTERING, RUNNING, Inputs, Reading, Reporting, Results, Running, count_option, option
from kmrt.errors import InputError

FIT_EXAMPLES = [
    "kmrt fit data.csv -k 20 --out result",
    "kmrt fit sales.csv -k 2-10 --scale standard --impute median --keep all --out segments",
    "kmrt fit shards/ -k 1000 --metric cosine --by-cluster --out topics",
    "kmrt fit stops.csv -k 12 --min-size 180 --max-size 220 --out routes",
    "kmrt fit today.csv --init result --out updated",
    "kmrt fit huge.npy -k 256 --memory 4G --watch --out codebook",
    "kmrt fit huge.npy -k 256 --master tcp://node1:5555 --out codebook",
]
PREDICT_EXAMPLES = [
    "kmrt predict result new.csv --out labelled",
    "kmrt predict codebook queries.npy --top 8 --out probes",
]


def fit(
    inputs: Inputs,
    *,
    k: Annotated[
        str | None,
        option(
            CLUSTERING, "K", "The number of clusters, or several to choose from: 2-10 or 4,8,16.", "-k", "--clusters"
        ),
    ] = None,
    init: Annotated[str, option(CLUSTERING, "NAME|FILE", f"The start: {', '.join(INITS)} or K centroids.")] = "auto",
    effort: Annotated[
        Literal["quick", "normal"], option(CLUSTERING, "NAME", "normal, or quick for a rougher fit.")
    ] = "normal",
    seed: Annotated[int, count_option(CLUSTERING, "N", "The same seed gives the same result.", least=0)] = 0,
    n_init: Annotated[int, count_option(CLUSTERING, "N", "Fit from N starts and keep the best.")] = 1,
    max_iter: Annotated[int, count_option(CLUSTERING, "N", "The most iterations for each start.")] = 300,
    tol: Annotated[float, option(CLUSTERING, "T", "How little movement ends the fit; 0 for none.", min=0)] = 1e-4,
    metric: Annotated[
        Literal["euclidean", "cosine"] | None,
        option(CLUSTERING, "NAME", "euclidean or cosine. Default: that of the result given as --init, else euclidean."),
    ] = None,
    sample: Annotated[int | None, count_option(CLUSTERING, "N", "Fit on N rows, then label every row.")] = None,
    balance: Annotated[
        bool, option(CLUSTERING, None, "Place the centroids so that the clusters come out even.", "--balance")
    ] = False,
    min_size: Annotated[
        float | None, option(CLUSTERING, "N", "The fewest rows in a cluster or, with --weights, its least weight.")
    ] = None,
    max_size: Annotated[
        float | None, option(CLUSTERING, "N", "The most rows in a cluster or, with --weights, its most weight.")
    ] = None,
    preparing: Preparing,
    results: Results,
    reading: Reading,
    running: Running,
    no_combiner: Annotated[
        bool, option(RUNNING, None, "Send every row to the master, as plain MapReduce does.", "--no-combiner")
    ] = False,
    reporting: Reporting,
) -> None:
    """Find K clusters. After an interruption, the same command resumes."""
    if k is None and init in INITS:
        raise InputError("give the number of clusters with -k, or a file or an earlier result with --init")
    if init not in INITS and "://" not in init and not Path(init).exists():
        raise InputError(f"--init {init} is neither a file nor one of {', '.join(INITS)}")
    ks = [] if k is None else values_of_k(k)
    from kmrt.cli.labelling import LabellingRun

    LabellingRun(inputs, reading, results, running, reporting).fit(
        start_file=None if init in INITS else init,
        init=init if init in INITS else "auto",
        ks=ks,
        preparing=preparing,
        effort=effort,
        seed=seed,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        metric=metric,
        sample=sample,
        balance=balance,
        size_min=min_size,
        size_max=max_size,
        combiner=not no_combiner,
    )


def predict(
    model: Annotated[Path, Argument(metavar="MODEL_DIR", help="The folder that `kmrt fit` wrote.")],
    inputs: Inputs,
    *,
    top: Annotated[
        int | None, count_option(CLUSTERING, "N", "Also write each row's N nearest centroids, and their distances.")
    ] = None,
    results: Results,
    reading: Reading,
    running: Running,
    reporting: Reporting,
) -> None:
    """Label new rows with a saved model. Columns are matched by name."""
    if results.out.resolve() == (model.parent if model.is_file() else model).resolve():
        raise InputError(f"--out {results.out} is the model's own folder; choose another")
    from kmrt.cli.labelling import LabellingRun

    LabellingRun(inputs, reading, results, running, reporting).predict(model, top)
