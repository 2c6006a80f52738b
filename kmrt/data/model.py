"""A saved model: model.json, which describes it, and .npy files. Nothing is pickled."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kmrt.data.account import Account
from kmrt.data.files import reading, shown
from kmrt.data.formats.arrays.binary import open_array
from kmrt.data.listing import find_files
from kmrt.data.prepare.preparation import Preparation
from kmrt.data.results.folder import MODEL, READY, ResultFolder
from kmrt.data.source import Columns, ReadOptions
from kmrt.errors import InputError, printable
from kmrt.rows import Array

FORMAT = 2  # a model without `arrays` or `preparation` is saved as format 1, which earlier releases read too
CENTROIDS = "centroids.npy"
LABELS = "labels.npy"
MAPPED_FROM_BYTES = 256 << 20  # a later result takes the name by renaming, which leaves a map whole


class SweepScore(msgspec.Struct, frozen=True):
    """How one k of a sweep did. A score is None where it is not defined."""

    k: int
    inertia: float
    calinski_harabasz: float | None
    silhouette: float | None
    smallest: int


class FitDistances(msgspec.Struct, frozen=True):
    """How far the rows of the fit lay from their centroids, so that new rows can be compared with them."""

    typical: float  # the root mean square
    largest: float | None = None

    @property
    def limit(self) -> float:
        """Return the distance beyond which a row lies far outside the model's."""
        return 2 * self.largest if self.largest else math.inf


class ModelInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The content of model.json."""

    format: int = 1
    k: int
    n_rows: int
    n_iter: int
    converged: bool
    inertia: float
    sizes: list[int]
    columns: list[str] | None = None  # a name for each column of the centroids, if they have names
    metric: str = "euclidean"
    n_skipped: int = 0
    sparse: bool = False  # the rows were
    limits_met: bool | None = None  # by the labels of a fit with size limits
    loads: list[float] | None = None  # what those limits bound: each cluster's rows, or their total weight
    imbalance: float | None = None  # of the labels of a balanced fit
    options: dict[str, Any] = {}
    arrays: dict[str, Array] = {}  # whatever else, beside the centroids, it takes to label a row
    preparation: Preparation | None = None  # the centroids are those of the prepared rows
    sweep: list[SweepScore] = []
    suggested_k: int | None = None  # of a sweep, unless the data favours none
    # The rest is filled in as the model is saved.
    fit_distances: FitDistances | None = None
    layout: Columns = Columns(0)
    input: Account | None = None  # None if the rows came from Python
    job: str | None = None  # a hash of the input's names, sizes and times, and of the options
    files: list[str] = []  # those beside model.json that belong to this result

    @property
    def n_features(self) -> int:
        """Return the centroids' columns: the input's numbers, then one for each category."""
        return self.layout.count + (self.preparation.n_indicators if self.preparation else 0)

    @property
    def weights(self) -> list[float] | None:
        """Return each cluster's total weight, if that is what size limits bound."""
        return None if self.loads == self.sizes else self.loads

    def column_name(self, column: int) -> str:
        """Return the name that a column of the centroids has in their table."""
        if self.columns is not None:
            return self.columns[column]
        if self.preparation and column >= self.layout.count:
            return self.preparation.indicator_names[column - self.layout.count]
        return f"x{(self.layout.positions[column] if self.layout.positions else column) + 1}"

    def with_layout(self, layout: Columns) -> "ModelInfo":
        indicators = self.preparation.indicator_names if self.preparation else []
        columns = None if layout.names is None else layout.names + indicators
        return msgspec.structs.replace(self, layout=layout, columns=columns)


class _StoredArray(msgspec.Struct):
    """An array in JSON. Its bytes are in base64, which keeps every bit."""

    dtype: str
    shape: list[int]
    data: bytes


def restore_array(_: type, found: Any) -> Array:
    stored = msgspec.convert(found, _StoredArray)
    return np.frombuffer(stored.data, stored.dtype).reshape(stored.shape).copy()


def store_array(value: Array | np.generic) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return _StoredArray(value.dtype.str, list(value.shape), value.tobytes())


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    centroids: Array
    info: ModelInfo

    def labels(self) -> Array | None:
        """Return None if they were not saved, or were not copied along with the model."""
        if LABELS not in self.info.files or not (self.folder / LABELS).exists():
            return None
        return _load_array(self.folder / LABELS, (self.info.n_rows,), ("int32",))


def _load_array(path: Path, shape: tuple[int, ...], types: tuple[str, ...]) -> Array:
    open_array(find_files([str(path)])[0], ReadOptions())  # checks the header against the size
    with reading(str(path)):
        is_large = path.name == LABELS and path.stat().st_size > MAPPED_FROM_BYTES
        array: Array = np.load(path, "c" if is_large else None, allow_pickle=False)
    if array.shape != shape or array.dtype.name not in types:
        found = f"{array.dtype.name} of shape {array.shape}"
        raise InputError(f"{shown(str(path))} does not belong to its {MODEL}: it holds {found}, not shape {shape}")
    return np.ascontiguousarray(array, array.dtype.name)


def read_info(folder: Path) -> ModelInfo:
    path = str(folder / MODEL)
    with reading(path):
        text = (folder / MODEL).read_bytes()
    try:
        found = msgspec.json.decode(text)
        version = found.get("format") if isinstance(found, dict) else None
        if not isinstance(version, int):
            raise InputError(f"{shown(path)} is not a kmrt model: it has no format number")
        if version > FORMAT:
            raise InputError(f"{shown(path)} has format {version}, and this kmrt reads up to {FORMAT}; upgrade kmrt")
        info = msgspec.convert(found, ModelInfo, dec_hook=restore_array)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{shown(path)} is damaged: {printable(str(error))}") from error
    layout = info.layout
    positions = [*(layout.positions or []), *([] if layout.id_position is None else [layout.id_position])]
    if (
        len(info.sizes) != info.k
        or (info.columns is not None and len(info.columns) != info.n_features)
        or (layout.positions is not None and len(layout.positions) != layout.count)
        or (info.preparation is not None and not info.preparation.fits(layout.count))
        or not all(0 <= at < (layout.input_width or 0) for at in positions)
    ):
        raise InputError(f"{shown(path)} is damaged: its counts of clusters or columns disagree")
    return info.with_layout(msgspec.structs.replace(layout, names=info.columns and info.columns[: layout.count]))


def info_fields(info: ModelInfo) -> dict[str, Any]:
    """Return the fields in the types of JSON."""
    fields: dict[str, Any] = msgspec.to_builtins(info, enc_hook=store_array)
    if not info.sweep:
        del fields["sweep"], fields["suggested_k"]
    if not info.sparse:
        del fields["sparse"]
    if not info.preparation:
        del fields["preparation"]
    return fields | {"format": FORMAT if info.arrays or info.preparation else 1}


def encode_info(info: ModelInfo) -> bytes:
    """Each field takes one line, so that long lists leave the file readable."""
    fields = info_fields(info)
    del fields["layout"]["names"]  # they are `columns`
    lines = (b'  "%b": %b' % (name.encode(), msgspec.json.encode(value)) for name, value in fields.items())
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


def load_model(path: str | os.PathLike[str]) -> SavedModel:
    folder = Path(path)
    if folder.name == MODEL and folder.is_file():
        folder = folder.parent
    if (folder / READY).exists():
        ResultFolder(folder).close()  # finishes a replacement that was cut short
    if not (folder / MODEL).exists():
        raise InputError(f"there is no finished model in {shown(str(folder))}: it has no {MODEL}")
    info = read_info(folder)
    centroids = _load_array(folder / CENTROIDS, (info.k, info.n_features), ("float32", "float64"))
    if not np.isfinite(centroids).all():
        raise InputError(f"{shown(str(folder / CENTROIDS))} is damaged: it holds values that are not finite")
    return SavedModel(folder, centroids, info)
