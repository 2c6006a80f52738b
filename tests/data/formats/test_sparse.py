import gzip

import numpy as np
import pytest
import scipy.io
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from kmrt.data.formats.sparse import npz, table, words
from kmrt.data.inputs import open_recipe
from kmrt.data.source import Columns
from kmrt.errors import InputError
from kmrt.rows import Csr
from tests.data.helpers import opened, saved

MATRIX = sparse.random_array((60, 40), density=0.1, rng=0, format="csr")
MATRIX.data = MATRIX.data.round(6)
BANNER = "%%MatrixMarket matrix coordinate real general\n"


def dense(source):
    blocks = [source.read(at, min(at + 7, source.n_rows)).values for at in range(0, source.n_rows, 7)]
    return Csr.stack(blocks).toarray().tolist()


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(table, "PIECE_ENTRIES", 30)
    monkeypatch.setattr(npz, "PIECE_ENTRIES", 30)
    monkeypatch.setattr(words, "CHUNK_CHARACTERS", 200)


@pytest.mark.parametrize("memory_bytes", [1 << 30, 100])
@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "market", "array", "libsvm 0", "libsvm 1"])
def test_each_format_gives_the_matrix_in_memory_or_from_a_spool(tmp_path, small_pieces, kind, memory_bytes):
    with (path := tmp_path / ("m.npz" if len(kind) == 3 else "m.txt")).open("wb") as file:
        if kind.startswith("libsvm"):
            dump_svmlight_file(MATRIX, np.arange(60), file, zero_based=kind[-1] == "0", query_id=np.arange(60))
        elif kind in ("market", "array"):
            scipy.io.mmwrite(file, MATRIX.tocsc() if kind == "market" else MATRIX.toarray())
        else:
            sparse.save_npz(file, MATRIX.asformat(kind))
    source = opened(path, path, memory_bytes=memory_bytes)
    assert source.resident == (memory_bytes > 100) and source.nonzeros == source.n_rows // 60 * MATRIX.nnz
    assert dense(source) == dense(open_recipe(source.recipe())) == MATRIX.toarray().tolist() * (source.n_rows // 60)


@pytest.mark.parametrize("symmetry", ["symmetric", "skew-symmetric"])
@pytest.mark.parametrize("form", [sparse.coo_array, np.array])
def test_half_a_matrix_is_mirrored(tmp_path, symmetry, form):
    half = MATRIX[:40].toarray()
    whole = half + half.T if symmetry == "symmetric" else half - half.T
    scipy.io.mmwrite(tmp_path / "m.mtx", form(whole), symmetry=symmetry)
    assert dense(opened(tmp_path / "m.mtx")) == whole.tolist()


@pytest.mark.parametrize("field", ["integer", "unsigned-integer", "pattern"])
def test_counts_and_patterns_are_read(tmp_path, field):
    counts = np.ceil(MATRIX.toarray() * (1 if field == "pattern" else 9))
    scipy.io.mmwrite(tmp_path / "m.mtx", sparse.coo_array(counts.astype(np.uint64)), field=field)
    assert dense(opened(tmp_path / "m.mtx")) == counts.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "# two rows\n-1 1:1 3:2\n\n+1 2:+3e0 # a remark\n",
        "\ufeff1,2\t3:1.5 1:1 3:.5 \r\n 2:3 1:0",
        f"{BANNER}% a remark\n\n2 3 4\r\n2\t2  3\r\n1 3 1\r\n\r\n1 1 1\r\n1 3 1",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_as_people_save_it(tmp_path, text, encoding):
    name = "m.mtx.gz" if text.startswith("%") else "m.svm.gz"
    content = text.removeprefix("\ufeff").encode(encoding) if encoding == "utf-16" else text.encode()
    assert dense(opened(saved(tmp_path / name, gzip.compress(content)))) == [[1, 0, 2], [0, 3, 0]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.svm", "1 1:1\n\n1 2:1,5\n", "line 3: '1,5' is not a number"),
        ("m.svm", "1 1:1\n1 2:1 7\n", "line 2: '7' is not part of a pair"),
        ("m.svm", "1 1:1\n1 2:\n3 1:1\n", "line 2: '2' is not part of a pair"),
        ("m.svm", "1 1:1\n1 2:3:4\n", "line 2: '3' is not part of a pair"),
        ("m.svm", "1 1:1\n1 : 2:3\n", "line 2: a colon"),
        ("m.svm", "1 1:1\n1 -2:3\n", "line 2: '-2' is not a column's index"),
        ("m.svm", "1 qid:1 1:1\n1 qty:3\n", "line 2: 'qty' is not a number"),
        ("m.svm", "1\n2\n", "no pair"),
        ("m.svm", "0:0.5 3:1\n1:2 4:1\n", "line 1: .* label:weight"),
        ("m.mtx", BANNER.replace("general", "symmetric") + "2 2 3\n1 1 1\n2 1 5\n1 2 5\n", "line 5: .* say general"),
        ("m.mtx", f"{BANNER}2 2 2\n1 1 1\n3 1 1\n", "line 4: '3' is not a row from 1 to 2"),
        ("m.mtx", f"{BANNER}2 2 2\n1 1 1\n1 0 1\n", "line 4: '0' is not a column from 1 to 2"),
        ("m.mtx", f"{BANNER}2 2 2\n1 1 1\n", "truncated"),
        ("m.mtx", f"{BANNER}2 2 1\n1 1 1\n2 2 1\n", "line 4: '2' is past the 1 declared"),
        ("m.mtx", f"{BANNER}2 2 1\n1 1\n", "line 3: it has 2 numbers"),
        ("m.mtx", f"{BANNER}2000000000 2 0\n", "the limit"),
        ("m.mtx", BANNER.replace("real", "complex") + "1 1 0\n", "complex"),
        ("m.mtx", "1 1 1\n", "does not begin like"),
    ],
)
def test_damage_is_named_with_its_line(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        opened(saved(tmp_path / name, text))


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_an_archive_with_an_index_out_of_range_names_the_row(tmp_path, small_pieces, layout):
    matrix = MATRIX.asformat(layout, copy=True)
    (matrix.indices if layout == "csr" else matrix.col)[MATRIX.indptr[50]] = 40
    sparse.save_npz(tmp_path / "m.npz", matrix)
    with pytest.raises(InputError, match=r"m\.npz, row 50.*outside"):
        opened(tmp_path / "m.npz")


def test_libsvm_columns_never_shift_between_a_fit_and_new_rows(tmp_path):
    new = saved(tmp_path / "new.svm", "# a remark\n0 2:7\n")
    from_zero, from_one = (opened(saved(tmp_path / "fit.svm", f"0 {first}:1 4:1\n")).columns for first in (0, 1))
    assert dense(opened(new, like=from_zero)) == [[0, 0, 7, 0, 0]]
    assert dense(opened(new, like=from_one)) == dense(opened(new, like=Columns(4), first_index=1)) == [[0, 7, 0, 0]]
    assert opened(new, like=from_one).locate(0, 1).endswith("line 2, index 2")
    with pytest.raises(InputError, match="--first-index"):
        opened(new, like=Columns(4))
    with pytest.raises(InputError, match="line 2: the index 5 is outside the model's columns, 1 to 4"):
        opened(saved(tmp_path / "wide.svm", "0 1:1\n0 5:1\n"), like=from_one)


def test_names_must_fit_and_options_for_tables_are_refused(tmp_path):
    sparse.save_npz(path := tmp_path / "m.npz", MATRIX)
    with pytest.raises(InputError, match=r"60 lines.*40 columns.*transpose"):
        opened(path, column_names=str(saved(tmp_path / "names.txt", "word\n" * 60)))
    with pytest.raises(InputError, match="--columns does not apply"):
        opened(path, columns=("1",))
