"""Inputs that go away for a while, and inputs that change."""

import errno
import gzip
import io
import logging
import os
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmrt.data import files, outages
from kmrt.data.inputs import open_inputs
from kmrt.errors import ChangedInputError, InputError, OutageError
from tests.data.helpers import ids, opened, saved, values, write_result
from tests.outages import away_until_noticed, on_notice, replace_unseen

ROWS = np.random.default_rng(0).integers(0, 99, (40, 3)).astype(np.float64)
DATE = "Fri, 01 Jan 2021 00:00:00 GMT"
NAMES = [f"row {at:02}" for at in range(40)]


def content(suffix, rows=ROWS, names=NAMES):
    stored = io.BytesIO()
    if suffix == ".parquet":
        columns = {"id": names} | dict(zip("abc", rows.T, strict=True))
        pq.write_table(pa.table(columns), stored, 20, compression=None, use_dictionary=False, write_statistics=False)
    else:
        np.save(stored, np.asfortranarray(rows) if suffix == ".f.npy" else rows)
    return stored.getvalue()


@pytest.mark.parametrize("suffix", [".npy", ".f.npy", ".parquet"])
@pytest.mark.parametrize("gone", ["folder", "file"])
def test_a_read_waits_for_what_has_gone_and_says_so(tmp_path, caplog, suffix, gone):
    path = saved(tmp_path / "in" / f"a{suffix}", content(suffix))
    table = opened(path)
    table.read(0, 20)
    with away_until_noticed(path if gone == "file" else path.parent):
        assert np.array_equal(values(table, 20), ROWS)
    assert [str(path) in text for text in caplog.messages] == [True, False]


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO, errno.EACCES])
def test_text_goes_on_from_where_its_file_system_failed(tmp_path, monkeypatch, name, code):
    rows = np.random.default_rng(0).random((30_000, 2))
    text = "".join(f"{a},{b}\n" for a, b in rows).encode()
    path = saved(tmp_path / name, gzip.compress(text) if name.endswith(".gz") else text)
    fill, failed = files.fill, set()

    def failing_once_at_each_offset(file, offset, array):
        if offset and offset not in failed:
            failed.add(offset)
            raise OSError(code, os.strerror(code))
        fill(file, offset, array)

    monkeypatch.setattr(files, "fill", failing_once_at_each_offset)
    monkeypatch.setattr(outages, "FIRST_PAUSE_S", 0)
    assert np.array_equal(values(opened(path)), rows)
    assert failed


def test_a_path_that_was_never_there_is_bad_input_at_once(tmp_path, caplog):
    with pytest.raises(InputError, match="No such file"):
        opened(tmp_path / "never" / "a.npy")
    assert not caplog.messages


def test_an_outage_that_lasts_is_no_bad_input(tmp_path, monkeypatch):
    assert outages.PATIENCE_S >= 120
    monkeypatch.setattr(outages, "PATIENCE_S", 0)
    table = opened(path := saved(tmp_path / "a.npy", ROWS))
    path.unlink()
    with pytest.raises(OutageError, match=r"No such file.*same command") as failure:
        table.read(0, 1)
    assert not isinstance(failure.value, InputError)


@pytest.mark.parametrize("suffix", [".npy", ".f.npy", ".parquet"])
@pytest.mark.parametrize("in_place", [False, True])
def test_two_versions_of_a_file_are_never_mixed(tmp_path, suffix, in_place):
    table = opened(path := saved(tmp_path / f"a{suffix}", content(suffix)))
    table.read(0, 20)
    replace_unseen(path, content(suffix, ROWS[::-1]), in_place)
    with pytest.raises(ChangedInputError, match=path.name):
        table.read(20, 40)


def test_a_shard_that_is_replaced_before_its_turn_is_refused(tmp_path):
    table = opened(saved(tmp_path / "a.npy", ROWS), path := saved(tmp_path / "b.npy", ROWS))
    table.read(0, 40)
    os.utime(saved(path, ROWS[::-1]), (1, 1))
    with pytest.raises(ChangedInputError, match=r"b\.npy"):
        table.read(40, 80)


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("first_too", [False, True])
def test_a_new_shard_of_the_same_size_and_time_never_follows_an_old_one(tmp_path, monkeypatch, is_raw, first_too):
    monkeypatch.setattr(files, "STREAM_BUFFER_BYTES", 16)  # as with a large file, its header is read without its rows
    newer = np.concatenate([ROWS[:30], ROWS[:29:-1]])
    old, new = (rows.tobytes() if is_raw else content(".npy", rows) for rows in (ROWS, newer))
    first, second = (saved(tmp_path / (name if is_raw else f"{name}.npy"), old) for name in "ab")
    table = opened(first, second, **{"raw_type": "float64", "raw_width": 3} if is_raw else {})
    table.read(0, 40)
    replace_unseen(second, new)
    if first_too:
        replace_unseen(first, new)
        with pytest.raises(ChangedInputError, match=first.name):
            table.read(40, 80)
    else:  # these are the rows that the input now holds
        assert np.array_equal(table.read(40, 80).values, newer)


def test_parquet_ids_are_those_that_stood_beside_the_rows(tmp_path):
    table = opened(path := saved(tmp_path / "a.parquet", content(".parquet")))
    table.read(0, 40)
    replace_unseen(path, content(".parquet", names=NAMES[::-1]))
    assert ids(table) == NAMES


@pytest.mark.parametrize("changed", ["ids", "weights", "clusters"])
def test_a_reread_is_checked_by_content_alone(tmp_path, monkeypatch, changed):
    monkeypatch.setattr(files, "_version", lambda file: (os.fstat(file.fileno()).st_size, None, None))
    path, weights = saved(tmp_path / "a.npy", ROWS), saved(tmp_path / "w.npy", ROWS[:, 0])
    table = opened(path, id_column="1" if changed == "ids" else None, weights=str(weights))
    values(table, 16)
    if changed == "weights":
        saved(weights, ROWS[::-1, 0])
    else:
        saved(path, ROWS + np.eye(40, 3, 0 if changed == "clusters" else -39))
    with pytest.raises(ChangedInputError):
        if changed == "weights":
            values(table, 16)
        write_result(tmp_path / "out", table, by_cluster=changed == "clusters")
    assert not (tmp_path / "out").exists()


def test_a_copy_with_the_same_content_may_take_a_files_place(tmp_path):
    table = opened(path := saved(tmp_path / "a.npy", ROWS), id_column="1")
    values(table, 16)
    os.utime(saved(tmp_path / "b.npy", ROWS).replace(path), (1, 1))
    write_result(tmp_path / "out", table, by_cluster=True)
    assert pq.read_table(tmp_path / "out" / "labels.parquet")[0].to_pylist() == ROWS[:, 0].tolist()


@pytest.mark.parametrize("repeats", [1, 500])
def test_long_parquet_ids_come_in_small_pieces(tmp_path, repeats):
    names = [f"{at // repeats:04}" * 500 for at in range(10_000)]
    pq.write_table(pa.table({"id": names, "x": np.arange(10_000.0)}), tmp_path / "a.parquet")
    table = opened(tmp_path / "a.parquet", id_column="id")
    assert max(piece.nbytes for piece in table.ids()) < 9 << 20
    assert ids(table) == names


class ObjectStore(BaseHTTPRequestHandler):
    """Serves the server's `objects` as S3 and Azure do, or answers with its `status`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self):
        stored = self.server.objects.get("listing" if "comp=list" in self.path else self.path)
        status, body = self.server.status or (404 if stored is None else 200), stored or b""
        headers = {"ETag": f'"{hash(body)}"', "x-ms-blob-type": "BlockBlob", "x-ms-server-encrypted": "false"}
        headers |= dict.fromkeys(["Last-Modified", "x-ms-creation-time"], DATE)
        headers |= {"Content-Type": "application/octet-stream", "Accept-Ranges": "bytes"}
        if status == 200 and (span := self.headers["Range"] or self.headers["x-ms-range"]):
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            status, body = 206, body[first : last + 1]
            headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{len(stored)}"
        body = body if status < 300 else b""
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), ObjectStore) as server:
        server.objects, server.status, server.address = {}, None, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def s3_url(server, name):
    return f"s3://test:hush@rows/{name}?region=us-east-1&scheme=http&endpoint_override={server.address}"


@pytest.mark.parametrize(
    ("suffix", "phase", "status"),  # pyarrow itself tries a 503 for 6 s, and a 507 only once
    [(".npy", "opening", 507), (".npy", "reading", 507), (".parquet", "reading", 503)],
)
def test_s3_may_fail_for_a_while(server, suffix, phase, status):
    server.objects[f"/rows/a{suffix}"] = content(suffix)
    server.status = status if phase == "opening" else None
    with on_notice(lambda: setattr(server, "status", None)) as notices:
        table = open_inputs([s3_url(server, f"a{suffix}")])
        server.status = status if phase == "reading" else None
        assert np.array_equal(values(table, 20), ROWS)
    assert len(notices) == 2 and "hush" not in notices[0]


def test_s3_objects_that_are_forbidden_damaged_or_replaced_are_no_outage(server, caplog):
    whole = content(".parquet")
    server.objects = {"/rows/a.parquet": whole, "/rows/b.parquet": whole[:4] + b"\xff" * 800 + whole[804:]}
    with pytest.raises(InputError, match=r"b\.parquet"):
        values(open_inputs([s3_url(server, "b.parquet")]))
    table = open_inputs([s3_url(server, "a.parquet")])
    table.read(0, 20)
    server.objects["/rows/a.parquet"] = content(".parquet", ROWS[::-1])
    with pytest.raises(ChangedInputError):
        table.read(20, 40)
    server.status = 403
    with pytest.raises(InputError, match="ACCESS_DENIED"):
        open_inputs([s3_url(server, "a.parquet")])
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    "url",
    [
        "abfs://account.blob.core.windows.net/rows/in/a%20b.npy?credential_kind=anonymous",
        "abfs://rows@account.dfs.core.windows.net/in/a%20b.npy?credential_kind=anonymous",
        "abfs://account@127.0.0.1:10000/rows/in/a%20b.npy?enable_tls=false&credential_kind=anonymous",
    ],
)
def test_an_azure_url_gives_pyarrows_path(url):
    assert files.remote(url)[2] == pa.fs.FileSystem.from_uri(url)[1] == "rows/in/a b.npy"  # nothing is asked of it


def test_azurites_form_is_read(server):
    stored = server.objects["/account/rows/in/a.npy"] = content(".npy")
    facts = f"<Content-Length>{len(stored)}</Content-Length><Last-Modified>{DATE}</Last-Modified>"
    blob = f"<Blob><Name>in/a.npy</Name><Properties>{facts}</Properties></Blob>"
    server.objects["listing"] = f"<EnumerationResults><Blobs>{blob}</Blobs></EnumerationResults>".encode()
    table = open_inputs([f"abfs://account@{server.address}/rows/in/a.npy?enable_tls=false&credential_kind=anonymous"])
    assert np.array_equal(values(table, 20), ROWS)


def test_azures_errors_keep_the_signature_out_of_messages_and_tracebacks(server):
    server.status = 403
    url = f"abfs://account@{server.address}/rows/a.npy?enable_tls=false&sv=2020&sig=hush"
    with pytest.raises(InputError, match="403") as failure:
        open_inputs([url])
    assert "hush" not in "".join(traceback.format_exception(failure.value))


def test_a_file_url_is_read(tmp_path):
    assert np.array_equal(values(open_inputs([Path(saved(tmp_path / "a b.npy", ROWS)).as_uri()])), ROWS)
