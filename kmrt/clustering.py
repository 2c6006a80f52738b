"""What the command line and the estimator both do around a job."""

import contextlib
from collections.abc import Iterator

from kmrt.algorithms.kmeans.programs import Fit, Labelling, Model
from kmrt.data.model import ModelInfo
from kmrt.data.source import Source
from kmrt.errors import BadRowError, InputError


@contextlib.contextmanager
def locating_bad_rows(source: Source, advice: str = "") -> Iterator[None]:
    """Programs know a row by its index. Users know it by its file and line."""
    try:
        yield
    except BadRowError as error:
        raise InputError(f"{source.locate(error.row, error.column)}: {error.reason}{advice}") from None


def describe_labelling(labelling: Labelling) -> dict[str, object]:
    """The fields of a ModelInfo that depend on which rows were labelled."""
    return {
        "n_rows": int(labelling.sizes.sum()) + labelling.n_skipped,
        "inertia": float(labelling.inertia),
        "sizes": labelling.sizes.tolist(),
        "n_skipped": labelling.n_skipped,
    }


def describe_fit(program: Fit, model: Model) -> ModelInfo:
    options = {name: getattr(program, name) for name in ("init", "seed", "n_init", "max_iter", "tol", "sample")}
    if program.start is not None:
        options["init"] = "given"
    return ModelInfo(
        k=program.k,
        n_iter=model.n_iter,
        converged=model.converged,
        columns=None,
        metric=program.metric,
        options=options,
        **describe_labelling(model.labelling),  # type: ignore[arg-type]
    )


def too_few_distinct(model: Model) -> str | None:
    if model.n_distinct is None:
        return None
    rows = "is only 1 distinct row" if model.n_distinct == 1 else f"are only {model.n_distinct:,} distinct rows"
    return f"There {rows} for {len(model.centroids):,} clusters, so some clusters are empty."
