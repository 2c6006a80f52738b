"""For even clusters, centres grow by splitting the clusters with the most rows, rather than those with most error."""

from dataclasses import dataclass

from msgspec.structs import replace

from kmrt.algorithms.init.growth import Growth, Level
from kmrt.algorithms.program import Steps
from kmrt.rows import Array

_NEVER_FAR = 2.0**40  # times the mean square: no row is so far out that it gets a centre of its own


@dataclass(frozen=True)
class EvenGrowth(Growth):
    hartigan: bool = False  # that rule lets large clusters take the rows of small ones

    def _resize(self, level: Level, count: int) -> Steps[tuple[Array, Array]]:
        worth = level.masses * (level.error * level.route.coreset.per_weight * _NEVER_FAR)
        return super()._resize(replace(level, errors=worth, utilities=worth), count)


def with_uniform_samples(level: Level) -> Level:
    """Return the first level with samples that go by weight alone, since far rows count for no more than others."""
    coreset = level.route.coreset
    return replace(
        level, route=replace(level.route, coreset=replace(coreset, per_weight=2 * coreset.per_weight, per_square=0.0))
    )
