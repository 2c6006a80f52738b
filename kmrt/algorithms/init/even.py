"""For even clusters, centres grow by splitting the clusters with the most rows, rather than those with most error."""

from msgspec.structs import replace

from kmrt.algorithms.init.growth import Growth, Level
from kmrt.algorithms.program import Steps
from kmrt.rows import Array

_NEVER_FAR = 2.0**40  # times the mean square: no row is so far out that it gets a centre of its own


def repays_effort(n_points: int, columns: int, k: int) -> bool:
    """Return whether to take the normal effort's stages, with Hartigan's rule.

    With fewer rows to a cluster than columns, rows hold their centroids in place, and these spare an index 10 to 45% of
    its scan. With more, they take twice as long, and that rule lets large clusters take the rows of small ones.
    """
    return n_points < columns * k


class EvenGrowth(Growth):
    def _resize(self, level: Level, count: int) -> Steps[tuple[Array, Array]]:
        worth = level.masses * (level.error * level.route.coreset.per_weight * _NEVER_FAR)
        return super()._resize(replace(level, errors=worth, utilities=worth), count)


def with_uniform_samples(level: Level) -> Level:
    """Return the first level with samples that go by weight alone, since far rows count for no more than others."""
    coreset = level.route.coreset
    return replace(
        level, route=replace(level.route, coreset=replace(coreset, per_weight=2 * coreset.per_weight, per_square=0.0))
    )
