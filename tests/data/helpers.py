import numpy as np

from kmrt.data.inputs import open_inputs
from kmrt.data.model import ModelInfo
from kmrt.data.results.writer import ResultWriter
from kmrt.data.source import ReadOptions


def opened(*paths, like=None, memory_bytes=1 << 30, **options):
    inputs = [str(path) for path in paths]
    return open_inputs(inputs, ReadOptions(**options), like=like, memory_bytes=memory_bytes, threads=2)


def values(source, step=None):
    """Every row, read in blocks that are checked to keep the promise of Rows."""
    step = step or source.n_rows
    blocks = [source.read(at, min(at + step, source.n_rows)).values for at in range(0, source.n_rows, step)]
    for block in blocks:
        assert block.flags.c_contiguous and block.flags.aligned and block.dtype == source.dtype
    return np.concatenate(blocks)


def ids(table):
    return [value for part in table.ids() for value in part.to_pylist()]


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def info_for(labels, k):
    sizes = np.bincount(labels[labels >= 0], minlength=k).tolist()
    return ModelInfo(k=k, n_rows=len(labels), n_iter=1, converged=True, inertia=1.5, sizes=sizes)


def write_result(folder, table, k=2, labels=None, job="job", **options):
    labels = np.arange(table.n_rows) % k if labels is None else labels
    centroids = np.arange(k * table.n_columns, dtype=np.float64).reshape(k, -1) / 7
    with ResultWriter(folder, table, job, **options) as writer:
        writer.write(0, label=labels, distance=np.arange(table.n_rows) / 4)
        writer.commit(centroids, info_for(labels, k))
    return centroids


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
