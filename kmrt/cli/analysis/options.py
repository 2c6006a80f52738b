"""The options that prepare a table, and the forms of `-k`."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from kmrt.cli.options import option
from kmrt.errors import InputError

PREPARING = "Preparing a table"
MOST_LISTED = 10_000  # values of k that are spelt out; a sweep takes fewer still


@dataclass(frozen=True)
class Preparing:
    scale: Annotated[
        Literal["none", "standard", "robust", "range"] | None,
        option(PREPARING, "NAME", "Give columns an equal say: standard, robust, range or none (the default)."),
    ] = None
    impute: Annotated[
        Literal["median", "mean"] | None, option(PREPARING, "NAME", "Fill gaps with the column's median or mean.")
    ] = None
    categorical: Annotated[str | None, option(PREPARING, "A,B", "Cluster these columns as categories.")] = None
    log: Annotated[str | None, option(PREPARING, "A,B", "Take log(1 + x) of these columns.")] = None


def words(text: str | None) -> tuple[str, ...]:
    return () if text is None else tuple(text.split(","))


def values_of_k(text: str) -> list[int]:
    """Return the numbers in "8", "2-10" or "4,8,16", rising."""
    found: set[int] = set()
    for word in text.split(","):
        if (span := re.fullmatch(r"\s*(\d{1,19})\s*(?:-\s*(\d{1,19})\s*)?", word)) is None:
            raise InputError(f"-k {text!r} is not a number of clusters, a range such as 2-10 or a list such as 4,8,16")
        first, last = int(span[1]), int(span[2] or span[1])
        if first < 1:
            raise InputError(f"-k must be at least 1, not {first}")
        if first > last:
            raise InputError(f"-k {text!r} has an empty range; write the smaller number first, as in {last}-{first}")
        found.update(range(first, min(last, first + MOST_LISTED) + 1))
    return sorted(found)
