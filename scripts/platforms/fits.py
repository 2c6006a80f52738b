"""Fits by the estimators, in one process. Each answer is a digest."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

import kmrt
from tests.released import cases
from tests.released.cases import K, digest, fit, table


def pins() -> Iterator[tuple[str, str]]:
    """Yield the fits whose bytes tests/released/test_pins.py pins."""
    groups = {"given": cases.GIVEN, "named": cases.NAMED, "default": cases.DEFAULT, "moving": cases.MOVING}
    for group, members in groups.items():
        for name, answer in members.items():
            yield f"{group}: {name}", answer()


def _fitted(model: kmrt.KMeans) -> str:
    return digest(model.cluster_centers_, model.labels_, model.inertia_)


def features() -> Iterator[tuple[str, str]]:
    """Yield what the pins leave out. Sevenths are inexact, so a fused or reordered operation would show."""
    rows, wide = table() / 7, table(12_000, 96, "float32") / 7
    yield "many wide centroids", fit(wide, "auto", k=300, max_iter=5)
    yield "quick effort", fit(wide, "auto", k=50, effort="quick")
    yield "size limits", fit(rows, "auto", size_min=800, size_max=900)
    yield "balanced", fit(rows, "auto", balance=True)
    yield "sparse rows, by cosine", fit(csr_array(np.where(wide > 3, wide, 0)[:2000]), "auto", metric="cosine")
    yield "bisecting", _fitted(kmrt.BisectingKMeans(K).fit(rows))
    yield "partial_fit", _fitted(kmrt.MiniBatchKMeans(K).partial_fit(rows[:3000]).partial_fit(rows[3000:] + 1))
    yield "search", digest(*kmrt.KMeans(200, init=wide[:200], max_iter=1).fit(wide).search(wide[:1000], 5))
    yield "choose_k", digest(repr(kmrt.choose_k(rows, range(9, 14)).scores_).encode())
