"""Fast, exact k-means that gives one answer and survives the death of any process."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kmrt.estimator import KMeans, load
    from kmrt.moving import moving_points

__all__ = ["KMeans", "load", "moving_points"]


def __getattr__(name: str) -> Any:
    # The estimator brings in scikit-learn, which the command line and the workers must not wait for.
    if name == "moving_points":
        from kmrt.moving import moving_points

        return moving_points
    if name in __all__:
        from kmrt import estimator

        return getattr(estimator, name)
    if name == "__version__":
        from importlib.metadata import version

        return version("kmrt")
    raise AttributeError(f"module 'kmrt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
