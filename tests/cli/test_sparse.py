import csv
import json
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import kmrt as library
from tests.algorithms.kmeans.test_sparse import documents


def test_a_text_collection_is_fitted_described_and_used(kmrt):
    matrix = documents(n_columns=100_000)
    sparse.save_npz("words.npz", matrix)
    Path("words.txt").write_text("".join(f"=w{column}\n" for column in range(100_000)))
    assert "=w" in kmrt("fit words.npz -k 6 --metric cosine --column-names words.txt --by-cluster --out topics").out
    labels, model = np.load("topics/labels.npy"), library.KMeans(6, metric="cosine").fit(matrix.tocoo())
    assert labels.tolist() == model.labels_.tolist() == library.load("topics").predict(matrix).tolist()

    heaviest = [f"=w{column}" for column in np.argsort(-model.cluster_centers_[0])[:10]]
    described = json.loads(kmrt("describe topics --json").out)["clusters"][0]
    assert [each["column"] for each in described["heaviest"]] == heaviest
    assert ", ".join(heaviest[:3]) in kmrt("describe topics").out
    with Path("topics/heaviest.csv").open() as file:
        assert [row["column"] for row in csv.DictReader(file)][:10] == [f"'{name}" for name in heaviest]
    assert len(Path("topics/clusters/cluster_0.csv").read_text().splitlines()) == 1 + (labels == 0).sum()

    rows = sparse.csr_matrix(matrix[1:5].toarray())
    dump_svmlight_file(rows, [5, 6, 7, 8], "new.svm", zero_based=False)
    assert "--first-index" in kmrt("predict topics new.svm --out new", status=2).err
    kmrt("predict topics new.svm --first-index 1 --keep target --out new")
    with Path("new/labels.csv").open() as file:
        found = [(int(row["label"]), int(row["target"])) for row in csv.DictReader(file)]
    assert found == list(zip(labels[1:5], [5, 6, 7, 8], strict=True))


def test_a_sweep_finds_the_topics(kmrt):
    sparse.save_npz("words.npz", documents(n_columns=5000))
    assert json.loads(kmrt("fit words.npz -k 4-8 --out swept --json").out)["k"] == 6
    assert np.load("swept/centroids.npy").shape == (6, 5000)
