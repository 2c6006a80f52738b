"""Which columns are measurements, and which is the id. CSV and Parquet must agree."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmrt.data.ids import repeats
from kmrt.data.model import load_model
from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values, write_result

N = 40
CHANCE = np.random.default_rng(0)
ROWS = CHANCE.random((N, 2)).round(2)
SERIALS = CHANCE.permutation(N) * 37 + 100_000
SMALL = SERIALS % 7


@pytest.fixture(params=["csv", "parquet"])
def write(request, tmp_path):
    def write(**columns):
        frame, path = pd.DataFrame(columns | {"x": ROWS[:, 0], "y": ROWS[:, 1]}), tmp_path / f"a.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return write


def test_ids_codes_and_dates_are_left_out_unless_asked_for(write):
    ids = ["CUSTOMERID", "Customer No", "account_number", "invoice #", "id_cliente", "userId", "tripid", "patient"]
    codes = ["zip", "Postal Code", "postcode", "phone", "phone_number", "SKU", "store_id", "level_0", "area_code"]
    columns = (
        dict.fromkeys(ids, SERIALS)
        | dict.fromkeys(codes, SMALL)
        | {"order_date": 45000.5 + SMALL, "day": 45000 + SMALL}
    )
    columns |= {"when": 20240101 + SMALL, "created_at": 1_700_000_000 + SERIALS, "ward": [f"{x:03}" for x in SMALL]}
    table = opened(path := write(**columns, float_id=SERIALS * 1.0))
    assert table.columns.names == ["x", "y"] and table.columns.id_name == "CUSTOMERID"
    assert values(opened(path, columns=("zip", "ward"))).tolist() == np.c_[SMALL, SMALL].tolist()


def test_measurements_with_like_names_are_clustered(write):
    names = ["lipid", "HUMID", "year", "uric_acid", "paid", "grid", "bid", "thyroid", "uv_index", "number_of_rooms"]
    names += ["lines_of_code", "sales_to_date", "time", "update", "phone_calls", "valid", "income"]
    names += ["days_since_date", "id_count", "has_id", "code_lines", "zip_income"]
    columns = dict.fromkeys(names, SERIALS) | {
        "room_number": SMALL,
        "phone": SMALL % 2,
        "education-num": SMALL,
        "NO": ROWS[:, 0],
        "Id": ROWS[:, 1],
    }
    table = opened(write(**columns, member=SMALL > 3))
    assert table.columns.names == [*columns, "member", "x", "y"]
    assert values(table)[:, -3].tolist() == (SMALL > 3).tolist()


def test_a_name_that_may_be_an_ids_is_a_question(write):
    with pytest.raises(InputError, match="column 'zoneid': its whole numbers may be ids"):
        opened(path := write(zoneid=SMALL))
    assert opened(path, exclude=("zoneid", "y")).columns.names == ["x"]


@pytest.mark.parametrize(
    ("name", "start", "is_used"), [("car", 1, False), ("X", 1, False), ("depth", 0, True), ("a", 1990, True)]
)
def test_a_first_column_that_counts_the_rows_is_no_feature(write, name, start, is_used):
    assert opened(write(**{name: start + np.arange(N)})).n_columns == 2 + is_used


def test_the_id_is_a_column_that_does_not_repeat(write):
    table = opened(write(species=["a", "b"] * 20, store_id=SMALL, customer_id=SERIALS))
    assert list(map(int, ids(table))) == SERIALS.tolist()
    assert opened(write(species=["a", "b"] * 20)).columns.id_position is None


@pytest.mark.parametrize("options", [{}, {"id_column": "id"}])
def test_an_id_that_repeats_in_a_later_shard_gives_way_to_positions(write, tmp_path, monkeypatch, options):
    monkeypatch.setattr("kmrt.data.formats.text.table.SAMPLE_ROWS", N)
    path = write(id=SERIALS)
    table = opened(path, saved(path.with_stem("b"), path.read_bytes()), **options)
    write_result(tmp_path / "out", table)
    labels = getattr(pd, f"read_{path.suffix[1:]}")(tmp_path / "out" / f"labels{path.suffix}")
    assert labels["id"].tolist() == ([*SERIALS, *SERIALS] if options else list(range(2 * N)))
    account = json.loads((tmp_path / "out" / "model.json").read_text())["input"]
    assert account["id"] == options.get("id_column") and ("repeat" in str(account["left_out"])) != bool(options)
    assert load_model(tmp_path / "out").info.input == table.account()


@pytest.mark.parametrize("spell", [int, float, str, lambda at: "a" * (at % 20) + "\0" * (at // 20 % 3) + str(at // 60)])
def test_repeats_are_found_in_any_type_and_in_several_passes(spell):
    column = pa.array(list(map(spell, range(1000))))
    for n_rows in (1000, 200_000):
        assert not repeats(lambda: iter([column[:300], column[300:]]), n_rows, 0)
        assert repeats(lambda: iter([column[:300], column[299:]]), n_rows, 0)


@pytest.mark.parametrize(
    "index", [pd.Index(ROWS[:, 0] + SERIALS, name="depth"), pd.MultiIndex.from_arrays([SMALL, SERIALS])]
)
def test_a_stored_index_is_no_feature_whatever_its_name(tmp_path, index):
    pd.DataFrame(ROWS, index, ["x", "y"]).to_parquet(tmp_path / "a.parquet")
    table = opened(tmp_path / "a.parquet")
    assert values(table).tolist() == ROWS.tolist() and ids(table) == index.get_level_values(-1).tolist()


def test_sparks_vectors_are_the_features(tmp_path):
    lists = [("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.float64()))]
    kind = pa.struct([("type", pa.int8()), ("size", pa.int32()), *lists])
    vectors = [(0, 3, [2], [7]), (1, None, None, [1, 2, 3]), None, (0, 3, [], [])]
    pq.write_table(pa.table({"label": [0.0, 1, 0, 1], "features": pa.array(vectors, kind)}), tmp_path / "a.parquet")
    expected = [[0, 0, 7], [1, 2, 3], [np.nan] * 3, [0, 0, 0]]
    assert np.array_equal(values(opened(tmp_path / "a.parquet")), expected, equal_nan=True)


@pytest.mark.parametrize(
    "column",
    [[{"lat": 1.5}], [[[1.5], [2.5]]], ["1.5 2 3"], ["$5"], [b"\0\0\0\0"]],
    ids=range(5),
)
def test_numbers_that_parquet_hides_stop_the_run(tmp_path, column):
    pq.write_table(pa.table({"x": [1.5] * len(column), "embedding": column}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"column 'embedding'.*--exclude"):
        opened(tmp_path / "a.parquet")


def test_numbers_stored_as_strings_are_read(tmp_path):
    pq.write_table(pa.table({"x": ["1.5", None, "oops", "4"], "y": [1, 2, 3, 4]}), tmp_path / "a.parquet")
    assert np.array_equal(values(opened(tmp_path / "a.parquet"))[:, 0], [1.5, np.nan, np.nan, 4], equal_nan=True)


@pytest.mark.parametrize(
    ("column", "row"),
    [
        (["pending"] * 300 + ["1.5"], 300),
        ([None] * 300 + ["1.5"], 300),
        ([f"{'w' * (not 900 <= at < 990)}{at}" for at in range(3000)], r"9\d\d"),
    ],
    ids=range(3),
)
def test_numbers_that_come_late_in_parquet_text_stop_the_run(tmp_path, column, row):
    pq.write_table(pa.table({"x": [1.5] * len(column), "y": column}), path := tmp_path / "a.parquet", 800)
    with pytest.raises(InputError, match=rf"row {row} .*column 'y' has numbers.*--exclude"):
        values(opened(path))
    assert len(values(opened(path, exclude=("y",)))) == len(column)


@pytest.mark.parametrize(
    "columns",
    [
        {"PM10_NO": SMALL},
        {"Reynolds_no": SERIALS},
        {"rank": np.arange(N)},
        {"tconst": np.cumsum(SMALL + 1)},
        {"parcel": SERIALS},
        {"rooms": SMALL, "APN": SERIALS + 4_000_000_000},
    ],
    ids=lambda columns: list(columns)[-1],
)
def test_whole_numbers_that_may_be_ids_or_measurements_are_a_question(write, columns):
    name = list(columns)[-1]
    with pytest.raises(InputError, match=f"column '{name}': its whole numbers may be ids.*--columns.*--exclude"):
        opened(path := write(**columns))
    assert opened(path, columns=(name, "x")).n_columns == 2 and opened(path, id_column=name).columns.id_name == name


@pytest.mark.parametrize(
    ("columns", "n_used"),
    [
        ({"promo_code": SMALL % 2}, 3),
        ({"promo_code": np.sort(SMALL % 2)}, 2),
        ({"Plot No": 101 + np.arange(N)}, 2),
        ({"income": SERIALS}, 3),
        ({"east": SERIALS, "north": SERIALS[::-1]}, 4),
    ],
    ids=range(5),
)
def test_the_values_settle_what_a_name_leaves_open(write, columns, n_used):
    assert opened(write(**columns)).n_columns == n_used


def test_a_first_column_of_ids_without_a_name_is_a_question(tmp_path):
    with pytest.raises(InputError, match="column 1: its whole numbers may be ids"):
        opened(saved(tmp_path / "a.csv", "".join(f"{serial},1.5,2\n" for serial in SERIALS)))
