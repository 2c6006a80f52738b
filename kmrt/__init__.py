"""Fast, exact k-means that gives one answer and survives the death of any process.

`estimator` and `cli` are the two ways in. Both hand a program from `algorithms`, a source from `data` and a placement
to `runner`, and `nodes` does the job with `kernels`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kmrt.estimator import KMeans, load
    from kmrt.estimator.bisecting import BisectingKMeans
    from kmrt.estimator.functions import k_means, kmeans_plusplus
    from kmrt.estimator.minibatch import MiniBatchKMeans
    from kmrt.estimator.sweep import choose_k
    from kmrt.files import Files
    from kmrt.moving import moving_points
    from kmrt.nodes.deploy.placement import Placement

__all__ = [
    "BisectingKMeans",
    "Files",
    "KMeans",
    "MiniBatchKMeans",
    "Placement",
    "choose_k",
    "k_means",
    "kmeans_plusplus",
    "load",
    "moving_points",
]

# The estimator brings in scikit-learn, which the command line and the workers must not wait for.
_HOMES = {
    "Files": "files",
    "BisectingKMeans": "estimator.bisecting",
    "MiniBatchKMeans": "estimator.minibatch",
    "choose_k": "estimator.sweep",
    "k_means": "estimator.functions",
    "kmeans_plusplus": "estimator.functions",
    "KMeans": "estimator",
    "Placement": "nodes.deploy.placement",
    "load": "estimator",
    "moving_points": "moving",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"kmrt.{_HOMES[name]}"), name)
    if name == "__version__":
        from importlib.metadata import version

        return version("kmrt")
    raise AttributeError(f"module 'kmrt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
