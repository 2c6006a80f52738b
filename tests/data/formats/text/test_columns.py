"""The columns of text, in one file, in shards and beside a model."""

import numpy as np
import pytest

from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values


@pytest.mark.parametrize(
    "cell",
    [
        "2 kg",
        "1.2M",
        "<0.01",
        "1 2 3",
        "51.5,-0.1",
        "[[1",
        "3]",
        "7:0.5",
        "'12",
        "102ft",
        "5 sq ft",
        "a:1.5 b:2",
        "164 127 104",
        "POINT (1.5 2)",
        "np.float64(1.5)",
        "Decimal('1.5')",
        "(1.5+2j)",
        "120/80",
        "51°30'N",
        "1.5x10^3",
        "1.25-3.50",
    ],
)
def test_what_is_meant_as_a_number_is_not_quietly_left_out(tmp_path, cell):
    path = saved(tmp_path / "a.csv", "x;y;day;hour\n" + f"1;{cell};2024-01-31;12:30\n" * 2)
    for options in ({}, {"columns": ("x", "y")}):
        with pytest.raises(InputError, match="column 'y': it holds"):
            opened(path, **options)
    assert opened(path, exclude=("y",)).columns.names == ["x"]


def test_an_encoded_embedding_is_not_quietly_left_out(tmp_path):
    with pytest.raises(InputError, match="column 'embedding': it holds vectors in base64"):
        opened(saved(tmp_path / "a.csv", "tokens,embedding\n" + f"7,{'PQpN+lK/' * 64}\n" * 2))


def test_an_unusual_delimiter_is_asked_for(tmp_path):
    with pytest.raises(InputError, match="--delimiter"):
        opened(path := saved(tmp_path / "a.csv", "x~y\n1.5~2\n3~4\n"))
    assert values(opened(path, delimiter="~")).tolist() == [[1.5, 2], [3, 4]]


def test_a_few_numbers_among_many_words_are_words(tmp_path):
    text = "x,title\n" + "".join(f"1,{'w' * (at % 30 > 0)}{at}\n" for at in range(3000))
    assert opened(saved(tmp_path / "a.csv", text)).columns.names == ["x"]


def test_a_clusters_file_can_be_clustered_again(tmp_path):
    assert opened(saved(tmp_path / "a.csv", "id,label,distance,x\n0,3,0.5,7\n")).columns.names == ["x"]


def test_the_run_says_what_it_did_with_each_column(tmp_path):
    path = saved(tmp_path / "a.csv", ",id,x,shopId,town\u202e,paid,w,\n0,7,1,5,Oslo,2,3,\n")
    table = opened(path, weights="w")
    assert table.account().facts() == [
        ("Lines", "header 1, row 1"),
        ("Columns", "'x', 'paid'"),
        ("Row id", "'id'"),
        ("Weights", "'w'"),
        ("Left out", "1: it is the table's index"),
        ("Left out", "'shopId': it is named like an id"),
        ("Left out", "'town\\u202e': it holds text, such as 'Oslo'"),
        ("Left out", "8: it is empty"),
    ]
    assert ids(table) == ["7"] and table.read(0, 1).weights.tolist() == [3]
    assert values(opened(path, columns=("PAID", "2-3"))).tolist() == [[2, 7, 1]]
    for columns, cause in (
        (("z",), "its columns are"),
        (("0",), "from 1 to 8"),
        (("x", "3"), "twice"),
        (("-x",), "--exclude"),
    ):
        with pytest.raises(InputError, match=cause):
            opened(path, columns=columns)


def test_columns_are_matched_to_those_of_a_model(tmp_path):
    like = opened(saved(tmp_path / "a.csv", "key,x,y,z\n9,1,2,3\n"), columns=("x", "y"), id_column="key").columns
    for text in ("Y,other,x ,key\n2,0,1,9\n", "9,1,2,3\n"):
        table = opened(saved(tmp_path / "b.csv", text), like=like)
        assert values(table).tolist() == [[1, 2]] and ids(table) == ["9"]
    assert values(opened(saved(tmp_path / "b.npy", np.ones((1, 2))), like=like)).tolist() == [[1, 1]]
    with pytest.raises(InputError, match="no column 'y'"):
        opened(saved(tmp_path / "b.csv", "x,z\n1,2\n"), like=like)
    with pytest.raises(InputError, match="the model has 2 columns"):
        opened(saved(tmp_path / "b.csv", "1,2,3\n"), like=like)


def test_text_shards_are_matched_by_name(tmp_path):
    texts = ["", "id,x,y\na,1,2\n", "id,x,y\n", "y;x;id\n4;3;b\n", "c,5,6\nd,7,oops\n"]
    table = opened(*(saved(tmp_path / f"{at}.csv", text) for at, text in enumerate(texts)))
    assert values(table)[:3].tolist() == [[1, 2], [3, 4], [5, 6]] and ids(table) == list("abcd")
    assert table.locate(3, 1).endswith("4.csv, line 2, column 3 ('oops')")


def test_the_first_rows_judge_the_columns_whatever_the_shards(tmp_path):
    table = opened(saved(tmp_path / "1.csv", "x,y\n1,\n"), saved(tmp_path / "2.csv", "x,y\n3,4\n5,6\n"))
    assert np.array_equal(values(table), [[1, np.nan], [3, 4], [5, 6]], equal_nan=True)
    with pytest.raises(InputError, match=r"3\.csv has numbers in column 'z'"):
        opened(tmp_path / "2.csv", saved(tmp_path / "3.csv", "x,z,y\n3,4,5\n"))


def test_a_first_shard_without_a_header_answers_for_the_others(tmp_path):
    rows = "0.5,0.25,0.75\n" * 3
    assert opened(saved(tmp_path / "1.csv", rows), saved(tmp_path / "2.csv", "1,2,3\n" + rows)).n_rows == 7


@pytest.mark.parametrize("text", ["town,kind\nOslo,a\nRome,b\n", "id,town\n17,Oslo\n5,Rome\n"])
def test_a_table_of_words_is_pointed_to_categories(tmp_path, text):
    with pytest.raises(InputError, match="name their columns in --categorical"):
        opened(saved(tmp_path / "a.csv", text))


def test_categories_are_found_below_many_comments(tmp_path):
    path = saved(tmp_path / "a.csv", "# about\n" * 300 + "town,kind\nOslo,a\nRome,b\n")
    assert opened(path, categorical=("town", "kind")).n_rows == 2


def test_titles_and_fences_are_no_categories(tmp_path):
    titled = saved(tmp_path / "a.csv", "Homes,\n,\ntown,kind\nOslo,a\nRome,b\n")
    fenced = saved(tmp_path / "b.csv", "```csv\ntown\nOslo\nRome\n```\n")
    for table in opened(titled, categorical=("1", "2"), header=True), opened(fenced, categorical=("town",)):
        assert next(table.cells(0, [0]))[0].to_pylist() == ["Oslo", "Rome"]
