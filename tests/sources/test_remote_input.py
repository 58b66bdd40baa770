"""URLs, against an S3 server and a web server that the tests start on loopback."""

import json
import logging
import multiprocessing
import os
import pickle
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
import zarr
from commands import refusal
from moto.server import ThreadedMotoServer

import hashindex as hi
from hashindex.errors import InputError, SourceChangedError, StorageError
from hashindex.sources.io import remote
from hashindex.sources.open import reopen

VECTORS = np.random.default_rng(0).random((120, 8), np.float32)
FILES = ["a.zarr", "shards.zarr", "a.npy", "a.h5", "a.parquet"]
SECRET = "dummy-secret"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    zarr.create_array(folder / "a.zarr", data=VECTORS, chunks=(40, 4))
    zarr.create_array(folder / "shards.zarr", data=VECTORS, chunks=(20, 8), shards=(60, 8))
    np.save(folder / "a.npy", VECTORS)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=VECTORS, chunks=(50, 8))
    pq.write_table(pa.table({"x": list(VECTORS)}), folder / "a.parquet")
    (folder / "a.csv").write_text("id,hash\nx,00ff\ny,a100\n")
    return folder


@pytest.fixture(scope="module")
def s3(folder):
    """Storage options for a bucket that holds the folder's files."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"key": "dummy-key", "secret": SECRET, "endpoint_url": endpoint}
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        system = s3fs.S3FileSystem(**options)
        system.mkdir("bucket")
        system.put(f"{folder}/", "bucket/", recursive=True)
        yield options
    server.stop()


@pytest.fixture
def web(folder, monkeypatch):
    """A server whose `failures` maps a path to the statuses that it answers with first."""
    monkeypatch.setattr(remote, "_WAITS", (0, 0, 0))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("?")[0].lstrip("/")
            if server.token and self.path.partition("?")[2] != server.token:
                return self.send_error(403)
            if statuses := server.failures.get(name):
                return self.send_error(statuses.pop())
            if not (folder / name).is_file():
                return self.send_error(404)
            content = (folder / name).read_bytes()
            if wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
                first, last = wanted.groups()
                stop = int(last) + 1 if first and last else None
                content = content[int(first or f"-{last}") : stop]
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.failures, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        server.token = None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def check_rows(source):
    assert np.array_equal(source.read(10, 120), VECTORS[10:])
    assert np.array_equal(source.take(np.array([1, 119]), 2**25), VECTORS[[1, 119]])
    assert np.array_equal(pickle.loads(pickle.dumps(source)).read(0, 5), VECTORS[:5])
    assert reopen(source.location()).fingerprint() == source.fingerprint()


@pytest.mark.parametrize("name", FILES)
def test_each_format_is_read_from_s3(s3, name, caplog):
    caplog.set_level(logging.DEBUG, "hashindex")
    source = hi.open_vectors(f"s3://bucket/{name}", storage_options=s3)
    check_rows(source)
    assert "dummy" not in json.dumps([source.location(), repr(source), caplog.text])


@pytest.mark.parametrize("name", FILES)
def test_each_format_is_read_from_a_web_server(web, name):
    check_rows(hi.open_vectors(f"{web.url}/{name}"))


def test_hashes_are_read_from_a_url(s3, web):
    for source in (hi.open_codes("s3://bucket/a.csv"), hi.open_codes(f"{web.url}/a.csv?sig=1")):
        assert source.read(0, 2).tobytes().hex() == "00ffa100"
        assert source.ids.tolist() == ["x", "y"]


def test_a_change_on_s3_is_noticed(s3, folder):
    system = s3fs.S3FileSystem(**s3)
    system.put(f"{folder}/a.zarr/", "bucket/b.zarr/", recursive=True)
    source = hi.open_vectors("s3://bucket/b.zarr", storage_options=s3)
    before = source.fingerprint()
    system.copy("bucket/b.zarr/c/0/0", "bucket/b.zarr/c/0/1")
    assert source.fingerprint() != before
    system.rm("bucket/b.zarr/c/1/1")
    with pytest.raises(InputError, match="rows 40 to 79"):
        source.read(0, 120)
    with pytest.raises(InputError, match="does not exist"):
        hi.open_vectors("s3://bucket/absent.zarr", storage_options=s3)


@pytest.mark.parametrize("name, part", [("a.zarr", "a.zarr/c/1/0"), ("a.npy", "a.npy")])
def test_a_failed_request_is_retried_or_reported(web, name, part):
    source = hi.open_vectors(f"{web.url}/{name}", allow_missing_chunks=True)
    web.failures[part] = [503, 500]
    assert np.array_equal(source.read(0, 120), VECTORS)
    for status in (503, 403):
        web.failures[part] = [status] * 50
        with pytest.raises(StorageError, match=str(status)):
            source.read(0, 120)
        assert 50 - len(web.failures[part]) <= 12  # it also asks whether the file has changed
    with pytest.raises(StorageError, match="403"):
        hi.open_vectors(f"{web.url}/{name}").read(0, 120)


def test_credentials_in_a_url_are_not_repeated(web):
    url = f"{web.url}/a.npy?signature={SECRET}".replace("//", f"//user:{SECRET}@")
    source = hi.open_vectors(url)
    web.failures["a.npy"] = [403]
    with pytest.raises(StorageError) as caught:
        source.read(0, 1)
    assert SECRET not in f"{source!r} {source.location()} {source.fingerprint()} {caught.value}"


def test_a_url_with_a_space_loses_its_credentials_too(web):
    url = f"{web.url}/my rows.csv?signature={SECRET}"
    file = remote.RemoteFile(url, {"endpoint_url": None})
    assert file.location()["source"] == f"{web.url}/my rows.csv"
    assert SECRET not in str(file.failure(OSError(f"no answer from {url}"), "text"))


@pytest.mark.parametrize(
    ("name", "options", "status"),
    [
        ("a.csv", "--method lsh", 2),
        ("a.npy", "--attribute year", 2),
        ("a.jpg", "--hash phash", 1),
    ],
)
def test_the_command_line_repeats_no_credentials(web, tmp_path, name, options, status):
    url = f"{web.url}/{name}?signature={SECRET}"
    message = refusal(["build", url, tmp_path / "i", *options.split()], status)
    assert name in message and SECRET not in message


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_a_remote_source(web):
    source = hi.open_vectors(f"{web.url}/a.zarr")
    source.read(0, 1)
    child = multiprocessing.get_context("fork").Process(target=check_rows, args=(source,))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("name", ["changing.npy", "changing.zarr"])
def test_a_change_is_noticed_without_an_etag(web, folder, tmp_path, name):
    def save(rows):
        if name.endswith("npy"):
            np.save(folder / name, rows)
        else:
            zarr.create_array(folder / name, data=rows, compressors=None, overwrite=True)

    save(VECTORS)
    index = hi.build(f"{web.url}/{name}", tmp_path / "i", hasher=hi.LSH(32))
    assert index.search(VECTORS[7], 1, rerank=120).ids.tolist() == [[7]]
    save(np.vstack([VECTORS[:60], VECTORS[:1], VECTORS[61:]]))
    with pytest.raises(SourceChangedError):
        index.search(VECTORS[7], 1, rerank=120)


@pytest.mark.parametrize("name", ["a.zarr", "shards.zarr"])
def test_a_query_token_goes_with_every_zarr_key(web, name):
    web.token = "sig=a%2Bb&sv=1"
    source = hi.open_vectors(f"{web.url}/{name}?{web.token}")
    assert np.array_equal(source.read(0, 120), VECTORS)
    assert "sig" not in source.fingerprint() + source.name


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_is_read_from_a_bucket_that_cannot_be_listed(s3, tmp_path, monkeypatch, zarr_format):
    zarr.create_array(tmp_path, data=VECTORS, chunks=(40, 8), zarr_format=zarr_format)
    s3fs.S3FileSystem(**s3).put(f"{tmp_path}/", f"bucket/v{zarr_format}/", recursive=True)
    call = s3fs.S3FileSystem._call_s3

    async def without_listing(self, method, *args, **options):
        """Such a bucket also answers 403 for a key that is absent."""
        try:
            if not method.startswith("list_"):
                return await call(self, method, *args, **options)
        except FileNotFoundError:
            pass
        raise PermissionError("Access Denied")

    async def no_pages(self, *args, **options):
        raise PermissionError("Access Denied")

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", without_listing)
    monkeypatch.setattr(s3fs.S3FileSystem, "_lsdir", no_pages)
    check_rows(hi.open_vectors(f"s3://bucket/v{zarr_format}", storage_options=s3))


def test_hdf5_that_needs_other_files_is_refused_by_url(web, folder):
    layout = h5py.VirtualLayout(VECTORS.shape, "f4")
    layout[:] = h5py.VirtualSource("a.h5", "x", VECTORS.shape)
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
        file["linked"] = h5py.ExternalLink("a.h5", "x")
    for array in ("v", "linked"):
        with pytest.raises(InputError, match="other files"):
            hi.open_vectors(f"{web.url}/virtual.h5", array=array)


def test_a_folder_or_a_glob_on_s3_is_one_source(s3, tmp_path):
    for number, rows in enumerate(np.split(VECTORS, 12)):
        table = pa.table({"id": range(10 * number, 10 * number + 10), "x": list(rows)})
        pq.write_table(table, tmp_path / f"{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    s3fs.S3FileSystem(**s3).put(f"{tmp_path}/", "bucket/parts/", recursive=True)
    check_rows(source := hi.open_vectors("s3://bucket/parts", storage_options=s3))
    assert source.ids.tolist() == list(range(120))
    assert hi.open_vectors("s3://bucket/parts/1*.parquet", storage_options=s3).n_rows == 30
