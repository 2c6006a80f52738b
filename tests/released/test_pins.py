"""The bytes of a few fits, by the program's version. An answer may change only together with that version."""

import pytest

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.moving.program import Moving
from tests.released import cases

# These hold in every version.
GIVEN = {
    "float64": "b9adeefc75d4d3dc",
    "float32, wide": "5905f22882d5975f",
    "float16": "6ca5e2904781e7d2",
    "uint8": "7c87b562122dd755",
    "cosine": "4926eb74d2c92f0f",
    "weighted": "76a05952deb6d5de",
}

# Each entry holds from its version on. Add one for a new version; never edit one that was released.
NAMED = {
    1: {
        "k-means++": "b110fa44d2cad80d",
        "random": "181f0d112ccb4c55",
        "first": "b9adeefc75d4d3dc",
        "density": "d4a4181ea4a47d49",
        "canopy": "8ca61ed5cd13b512",
    }
}
DEFAULT = {
    1: {"every row": "f5d66389792e4d18", "a sample": "c1ae948c87d8b3cf", "wide": "bc16a8927f921e24"},
    2: {"every row": "c106ec3ec04f5ac1", "a sample": "4c892422759683fc", "wide": "622d0260051bf0a9"},
}
MOVING = {1: {"2 dimensions": "2529de6563693bdd"}}


def answers(fits):
    return {name: fit() for name, fit in fits.items()}


def pinned(pins, program):
    return pins[max(version for version in pins if version <= program.version)]


def test_fits_from_a_given_start_keep_their_bytes():
    assert answers(cases.GIVEN) == GIVEN


@pytest.mark.parametrize(
    ("fits", "pins", "program"),
    [(cases.NAMED, NAMED, Fit), (cases.DEFAULT, DEFAULT, Fit), (cases.MOVING, MOVING, Moving)],
    ids=["named", "default", "moving"],
)
def test_other_answers_change_only_with_the_version(fits, pins, program):
    assert answers(fits) == pinned(pins, program)
