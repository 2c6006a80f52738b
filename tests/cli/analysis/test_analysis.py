import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from rich.cells import cell_len
from sklearn.preprocessing import MinMaxScaler, RobustScaler

from kmrt import load

PREPARED = "--scale standard --impute median --log income --categorical plan -q"


@pytest.fixture
def customers():
    r = np.random.default_rng(0)
    group = np.arange(300) % 3
    frame = pd.DataFrame(
        {
            "customer_id": [f"c{at}" for at in range(300)],
            "age": (25 + 20 * group + r.normal(size=300)).round(),
            "plan": np.array(["basic", "pro", None])[group],
            "income": r.lognormal(10 + (group == 1), 0.1).round(2),
            "visits": r.integers(2, size=300) + 9.0 * (group == 2),
        }
    )
    frame.loc[[4, 9], "age"] = np.nan
    frame.to_csv("a.csv", index=False)
    return frame


def lines_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


def fields(kmrt, command):
    return json.loads(kmrt(command, "--json").out)


@pytest.mark.parametrize(("scale", "scaler"), [("robust", RobustScaler), ("range", MinMaxScaler)])
def test_the_centroids_are_means_of_the_prepared_rows_shown_in_original_units(kmrt, customers, scale, scaler):
    info = fields(kmrt, f"fit a.csv -k 3 --scale {scale} --impute mean --log income --categorical plan --tol 0 --out r")
    numbers = customers[["age", "income", "visits"]]
    numbers = numbers.fillna(numbers.mean()).assign(income=np.log1p(numbers.income))
    labels, table = np.load("r/labels.npy"), pd.read_csv("r/centroids.csv")
    prepared = pd.DataFrame(scaler().fit_transform(numbers)).groupby(labels).mean()
    assert np.allclose(np.load("r/centroids.npy")[:, :3], prepared)
    means = numbers.groupby(labels).mean()
    assert np.allclose(table[means.columns], means.assign(income=np.expm1(means.income)))
    assert table["plan=pro"].tolist() == (customers.plan == "pro").groupby(labels).mean().tolist()
    assert (info["format"], info["columns"][3:]) == (2, ["plan=basic", "plan=pro", "plan=(missing)"])


def test_a_model_replays_its_preparation_everywhere(kmrt, customers):
    assert fields(kmrt, f"fit a.csv -k 2-5 {PREPARED} --out r")["suggested_k"] == 3
    new = customers.iloc[:40, ::-1].copy()
    new.loc[1, "plan"], new.loc[2, "visits"] = "gold", np.nan
    new.to_parquet("new.parquet")
    (warning,) = fields(kmrt, "predict r new.parquet --out p")["warnings"]
    assert "1 row has a category that the model never met, such as 'gold'" in warning
    table, model = pq.read_table("p/labels.parquet"), load("r")
    with pytest.warns(UserWarning, match="never met"):
        distances, labels = model.search(new, 1)
    assert (labels[:, 0].tolist(), distances[:, 0].tolist()) == (
        table["label"].to_pylist(),
        table["distance"].to_pylist(),
    )
    model.save("copy")
    for rows in customers, "a.csv", customers[["age", "income", "visits", "plan"]].to_numpy():
        assert np.array_equal(load("copy").predict(rows), model.labels_)
    assert model.score(customers) == -model.inertia_
    for at, start in enumerate(["r", "r/centroids.npy", "r/centroids.csv"]):
        kmrt(f"fit a.csv --init {start} {PREPARED * (at > 0)} --max-iter 1 --out again{at}")
        assert np.array_equal(np.load(f"again{at}/centroids.npy"), model.cluster_centers_)
    assert model.fit(np.eye(3)).predict(np.eye(3)).shape == (3,)  # a fit in Python drops the preparation


def test_kept_cells_are_as_they_were_but_for_formulas(kmrt):
    texts = ["a, b", 'say "hi"', " two\nlines ", "=1+1", "-5%", "", "007", "-x"]
    rows = [[f"-{at}.50", f"${at}", text, str(at % 2)] for at, text in enumerate(texts)]
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([["x", "cost", "text", "label"], *rows])
    kmrt("fit a.csv -k 2 --columns x,cost --keep all --by-cluster --out r")
    rows[3][2], rows[7][2] = "'=1+1", "'-x"
    header, *written = lines_of("r/labels.csv")
    assert (header, [row[3:] for row in written]) == (["id", "label_", "distance", "x", "cost", "text", "label"], rows)
    for label in "01":
        cluster = lines_of(f"r/clusters/cluster_{label}.csv")
        assert cluster == [header, *(row for row in written if row[1] == label)]


def test_kept_columns_of_parquet_shards_keep_their_types(kmrt, customers):
    customers = customers.dropna().assign(seen=pd.Timestamp("2020-01-02"), tags=lambda frame: [["a"]] * len(frame))
    Path("shards").mkdir()
    customers.iloc[:70].astype({"plan": "category"}).to_parquet("shards/0.parquet", index=False, row_group_size=32)
    customers.iloc[70:, ::-1].to_parquet("shards/1.parquet", index=False)
    kmrt("fit shards -k 2 --keep tags,plan,seen --by-cluster --out r")
    found = pd.read_parquet("r/clusters").set_index("id").loc[customers.customer_id]
    for name in "plan", "seen", "age":
        assert found[name].tolist() == customers[name].tolist()
    assert list(pd.read_parquet("r/labels.parquet")) == ["id", "label", "distance", "tags", "plan", "seen"]


def test_describe_needs_the_folder_alone_and_fits_80_columns(kmrt, customers):
    customers.rename(columns={"visits": "訪問\x1b[2J" * 20}).to_csv("a.csv", index=False)
    kmrt(f"fit a.csv -k 3 {PREPARED} --out r")
    Path("a.csv").unlink()
    text = kmrt("describe", shutil.move("r", "moved")).out
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "\x1b" not in text
    table = pd.read_csv("moved/labels.csv")
    for cluster in fields(kmrt, "describe moved")["clusters"]:
        rows = table[table.label == cluster["cluster"]]
        assert cluster["typical"] == rows.sort_values("distance", kind="stable").id[:3].tolist()
        assert (cluster["size"], cluster["spread"]) == (len(rows), pytest.approx(np.sqrt((rows.distance**2).mean())))
        plan = customers.plan.fillna("(missing)")[rows.index].mode()[0]
        assert (f"plan={plan}", 1.0) in [(trait["column"], trait["value"]) for trait in cluster["traits"]]
    Path("moved/description.json").unlink()
    assert "no description.json" in " ".join(kmrt("describe moved").out.split())


def test_warnings_name_the_column_the_rows_and_the_remedy(kmrt, customers):
    assert fields(kmrt, f"fit a.csv -k 3 {PREPARED} --out good")["warnings"] == []
    assert fields(kmrt, "predict good a.csv --out same")["warnings"] == []
    customers.loc[7, "visits"] = 1e8
    customers.to_csv("odd.csv", index=False)
    dominant, outlier = fields(kmrt, "fit odd.csv -k 3 --skip-invalid --out bad")["warnings"]
    assert all(words in dominant for words in ["'visits' holds 99.99% of the variance", "--scale standard"])
    assert all(words in outlier for words in ["1 outlier (id c7)", "--log visits"])
    assert "1 of 300 rows lies far outside" in kmrt("predict good odd.csv --out one").out
    customers.assign(age=customers.age * 12, visits=1).to_csv("months.csv", index=False)
    (far,) = fields(kmrt, "predict good months.csv --out all")["warnings"]
    assert all(words in far for words in ["These rows lie far outside", "'age'"])


@pytest.mark.parametrize(
    ("options", "cell", "cause"),
    [
        ("-k 5-2", "1", "empty range"),
        ("-k 2-x", "1", "not a number of clusters"),
        ("-k 2-400", "1", "only 300 rows"),
        ("-k 2 --categorical plna", "1", "no column 'plna'"),
        ("-k 2 --keep plna", "1", "no column 'plna'"),
        ("-k 2 --log plan", "1", "--log cannot apply"),
        ("-k 2 --impute mean --log visits", "-3", "line 7, column 'visits' ('-3'): --log takes"),
        ("-k 2 --impute mean --scale range", "lots", "line 7, column 'visits' ('lots'): it is neither"),
        ("-k 2 --scale standard", "1", "line 6, column 'age' (empty)"),
    ],
)
def test_bad_input_is_refused_with_its_cause(kmrt, customers, options, cell, cause):
    customers.assign(visits=customers.visits.astype(str).mask(customers.index == 5, cell)).to_csv("a.csv", index=False)
    assert cause in kmrt(f"fit a.csv {options} --out r", status=2).err
    assert not Path("r/model.json").exists()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_a_table_may_hold_only_categories(kmrt, name):
    frame = pd.DataFrame({"size": ["average", "no"] * 10, "doors": ["5more", "2"] * 10, "note": "a, b"})
    frame.to_csv("a.csv", index=False), frame.to_parquet("a.parquet")
    frame.to_json("a.jsonl", orient="records", lines=True)
    info = fields(kmrt, f"fit {name} -k 2 --init first --categorical size,doors --scale range --by-cluster --out r")
    assert info["columns"] == ["size=average", "size=no", "doors=2", "doors=5more"]
    frame.assign(age=range(5, 45, 2)).iloc[:, ::-1].to_csv("b.csv", index=False)
    kmrt("predict r b.csv --out p")
    start = f"--init r/centroids.{'parquet' if name == 'a.parquet' else 'csv'}"
    assert fields(kmrt, f"fit {name} {start} --categorical size,doors --out s")["sizes"] == [10, 10]
    for labels in np.load("r/labels.npy"), np.load("p/labels.npy"), load("r").predict(frame), load("r").predict(name):
        assert labels.tolist() == [0, 1] * 10


def test_a_category_is_known_however_a_format_spells_it(kmrt):
    lines = ["x,zip,rate,day", *["1,007,0.1,2024-01-01", "1.5,8,0.00001,2024-01-02"] * 3]
    Path("a.csv").write_text("\n".join(lines))
    kmrt("fit a.csv -k 2 --categorical zip,rate,day --out r")
    frame = pd.read_csv("a.csv", dtype={"zip": float, "rate": "f4"}, parse_dates=["day"]).iloc[:, ::-1]
    frame.to_parquet("b.parquet"), frame.to_csv("b.csv", index=False)
    for name in "b.parquet", "b.csv":
        info = fields(kmrt, f"predict r {name} --out p --overwrite")
        assert (info["inertia"], info["warnings"]) == (0, [])
    assert load("r").score(frame) == 0


@pytest.mark.parametrize(
    ("line", "kept"),
    [("-3.5,b\r", "-3.5,b"), ("3,=A1", "3,'=A1"), ("3,-1+A1", "3,'-1+A1"), ("3\n# a,b,c", "3,"), ('3,"b"', "3,b")],
)
def test_lines_are_copied_whole_only_if_their_cells_can_stay(kmrt, line, kept):
    Path("a.csv").write_bytes(f"x,note\n1.5,a\n2,\n4,c\n5,d\n{line}\n".encode())
    kmrt("fit a.csv -k 2 --keep all --skip-invalid --out r")
    found = [line.split(b",", 3)[3].decode() for line in Path("r/labels.csv").read_bytes().split(b"\n")[:-1]]
    assert found == ["x,note", "1.5,a", "2,", "4,c", "5,d", kept]
