import copy

import numpy as np
import pytest
from scipy import sparse

from kmrt.data.sparse import as_csr
from kmrt.errors import BadRowError, InputError
from kmrt.rows import Rows

DENSE = np.array([[0, 1.5, 0, 2], [0, 0, 0, 0], [3, 0, 0, 4], [0, 0, 5, 0]])


def contents(matrix):
    return [(array.dtype, array.tolist()) for array in Rows(as_csr(matrix)).arrays()]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_every_format_gives_the_same_rows(layout, kind):
    assert contents(kind(DENSE).asformat(layout)) == contents(sparse.csr_array(DENSE))
    assert as_csr(kind(DENSE).asformat(layout)).toarray().tolist() == DENSE.tolist()


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_untidy_indexes_give_the_clean_rows_and_stay_as_they_are(layout):
    data, indices = np.array([2, 1, 0.5, 0, 1, -1, 4, 3, 5]), np.array([3, 1, 1, 0, 2, 2, 3, 0, 2])
    matrix = sparse.csr_array((data, indices, np.array([0, 4, 6, 8, 9])), shape=(4, 4)).asformat(layout)
    before = copy.deepcopy(matrix)
    assert contents(matrix) == contents(sparse.csr_array(DENSE))
    assert matrix.data.tolist() == before.data.tolist()
    assert matrix.tocoo().col.tolist() == indices.tolist()


def test_clean_rows_are_not_copied_and_types_are_floats():
    matrix = sparse.csr_array(DENSE.astype(np.float32))
    assert np.shares_memory(as_csr(matrix)[1:].data, matrix.data)
    assert as_csr(matrix > 0).dtype == as_csr(matrix.astype(np.uint8)).dtype == np.float64
    with pytest.raises(InputError, match="real numbers"):
        as_csr(matrix.astype(complex))


@pytest.mark.parametrize("index", [4, -1])
@pytest.mark.parametrize("layout", ["csr", "coo", "csc", "lil"])
def test_an_index_out_of_range_names_its_row(layout, index):
    matrix = sparse.csr_array(DENSE).asformat(layout)
    if layout == "lil":
        matrix.rows[2][1] = index
    else:
        (matrix.col if layout == "coo" else matrix.indices)[3] = index
    with pytest.raises(BadRowError, match=f"row {index if layout == 'csc' else 2}: .*outside"):
        as_csr(matrix)


def test_a_damaged_indptr_is_refused():
    matrix = sparse.csr_array(DENSE)
    matrix.indptr[2] = 99
    with pytest.raises(InputError, match="indptr"):
        as_csr(matrix)
