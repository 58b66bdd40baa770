"""Work on a Dask cluster, a process pool or a thread pool gives exactly the local result."""

import logging
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import dask
import numpy as np
import oracle
import psutil
import pytest
import zarr
from commands import run
from distributed import Client, LocalCluster
from stored import assert_same, leftovers, stored_bytes

import hashindex as hi
from hashindex.errors import ClusterError, InputError
from hashindex.hashers.export import export_model
from hashindex.runtime.cluster import Workers
from hashindex.search import distributed as fan_out
from hashindex.store import manifest
from hashindex.writing import resources, tasks

pytestmark = [
    pytest.mark.usefixtures("skip_syncing"),
    pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and /proc"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

CODES = oracle.clustered_codes(np.random.default_rng(0), 5_000, 48, n_centres=400)
VECTORS = np.random.default_rng(0).normal(size=(3_000, 10)).astype(np.float32)
MEMORY_LIMIT = 500 * 2**20


def local_cluster(**options):
    return LocalCluster(
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        threads_per_worker=1,
        silence_logs=logging.CRITICAL,
        **options,
    )


@pytest.fixture(scope="module")
def client():
    with (
        local_cluster(n_workers=2, memory_limit=MEMORY_LIMIT) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("fork"))


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        yield request.getfixturevalue("client")
    else:
        with ThreadPoolExecutor(2) if request.param == "threads" else process_pool() as pool:
            yield pool


@pytest.fixture(autouse=True)
def many_tasks(monkeypatch):
    monkeypatch.setattr(tasks, "_TASK_BYTES", (2**14, 2**14))
    monkeypatch.setattr(resources, "_PARALLEL_ROWS", 0)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Three segments, with deleted rows."""
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 2_300)
    labels = {"ids": np.arange(5_000) * 3, "attributes": {"year": np.arange(5_000) % 7}}
    index = hi.build_from_codes(CODES, tmp_path / "index", **labels)
    index.delete(np.arange(0, 15_000, 33))
    return index


@pytest.fixture
def source(tmp_path):
    zarr.create_array(tmp_path / "vectors.zarr", data=VECTORS, chunks=(250, 10))
    return tmp_path / "vectors.zarr"


def joined(batches):
    return map(np.concatenate, zip(*batches, strict=True))


def worker_pids(client):
    """Those of two live workers, once a killed one has been replaced."""
    while True:
        client.wait_for_workers(2, timeout=300)
        if len(pids := set(client.run(os.getpid, on_error="ignore").values())) == 2:
            return pids


def search_processes(client):
    return [child for pid in worker_pids(client) for child in psutil.Process(pid).children()]


def test_searches_equal_the_local_ones(index, executor, tmp_path):
    other, queries = hi.build_from_codes(CODES[::-9], tmp_path / "other"), CODES[::40]
    for call in (
        partial(index.search, queries, 7),
        partial(index.search, queries[0], 6_000),
        partial(index.search, queries[:0]),
        partial(index.search, queries, 3, strategy="probe", where={"year": (2, 4)}),
        partial(index.search, queries, 3, allow=[3, 6, 14_997]),
        partial(index.search, queries, 3, allow=[]),
        partial(index.radius_search, queries, 3),
        partial(index.duplicates, 2, where={"year": [1, 2, 3]}),
        partial(other.duplicates, 1, other=index),
        partial(other.duplicate_groups, 2),
        lambda **options: joined(index.iter_search(queries, 2, **options)),
        lambda **options: joined(index.iter_radius_search(queries, 2, **options)),
    ):
        expected = list(call())
        assert_same(call(executor=executor), expected)


def test_a_flood_of_hits_streams_within_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(fan_out, "_LEAST_HITS", 1)
    codes = CODES[:1_500].copy()
    codes[100:1_400:9] = codes[0]
    index = hi.build_from_codes(codes, tmp_path, max_memory="1M")
    with process_pool() as pool:
        for call in (
            partial(index.iter_radius_search, codes[:20], 48),
            partial(index.iter_search, codes[:20], 400),
            partial(index.iter_duplicates, 1),
        ):
            batches = list(call(executor=pool))
            assert_same(joined(batches), list(joined(call())))
            assert max(len(batch[0]) for batch in batches) <= 1_500


def test_builds_and_adds_equal_the_local_ones(source, executor, tmp_path):
    for name, using in ("here", None), ("there", executor):
        index = hi.build(source, tmp_path / name, hasher=hi.LSH(24), executor=using)
        index.add(VECTORS[:900], executor=using)
    assert stored_bytes(tmp_path / "there") == stored_bytes(tmp_path / "here")
    assert not leftovers(tmp_path / "there")


def test_training_passes_run_on_the_workers(source):
    class Counting(ProcessPoolExecutor):
        def submit(self, *args):
            tasks.append(args)
            return super().submit(*args)

    def fitted(**options):
        hasher = hi.ASH(8, objective="paper", train_size="all", n_anchors=20)
        return export_model(hasher.fit(source, **options))[1].values()

    tasks, expected = [], fitted()
    with Counting(2, multiprocessing.get_context("fork")) as pool:
        assert_same(fitted(executor=pool), expected)
    assert tasks


def test_tasks_carry_paths_and_ranges(source, tmp_path, monkeypatch):
    sizes, submit = [], Workers._submit
    monkeypatch.setattr(
        Workers,
        "_submit",
        lambda *args: (sizes.append(len(pickle.dumps(args[1]))), submit(*args))[1],
    )
    monkeypatch.setattr(tasks, "_TASK_BYTES", (2**30, 2**30))
    with process_pool() as pool:
        index = hi.build(source, tmp_path / "index", hasher=hi.LSH(256), tables=0, executor=pool)
        assert max(sizes) < VECTORS.nbytes / 4
        sizes.clear()
        index.duplicates(3, executor=pool)
        assert max(sizes) < 3_000


def test_bad_input_on_a_worker_is_reported_and_leaves_nothing(executor, tmp_path):
    vectors = VECTORS.copy()
    vectors[2_000] = np.nan
    with pytest.raises(InputError, match=r"row 2,?000"):
        hi.build(vectors, tmp_path / "index", hasher=hi.LSH(24).fit(VECTORS), executor=executor)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("write", ["delete", "compact", "overwrite"])
def test_a_stale_handle_gets_its_own_snapshot(index, client, write):
    expected, writer = index.search(CODES[:70], 5), hi.open(index.path)
    writer.delete(np.unique(expected.ids))
    if write == "compact":
        writer.compact()
    elif write == "overwrite":
        writer = hi.build_from_codes(~CODES, index.path, overwrite=True)
    assert_same(writer.search(CODES[:70], 5, executor=client), writer.search(CODES[:70], 5))
    assert_same(index.search(CODES[:70], 5, executor=client), expected)


def test_workers_keep_segments_mapped_until_they_are_removed(tmp_path):
    def maps():
        (worker,) = pool._processes
        lines = Path(f"/proc/{worker}/maps").read_text().splitlines()
        return {line for line in lines if str(tmp_path) in line}

    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()  # forked before this process maps anything
        index = hi.build_from_codes(CODES.repeat(4, axis=0), tmp_path)
        index.search(CODES[:2], executor=pool)
        first = maps()
        index.delete(0)
        index.search(CODES[:2], executor=pool)
        assert maps() == first != set()
        index.compact()
        index.search(CODES[:2], executor=pool)
        assert maps() and not any("deleted" in line for line in maps())


@pytest.fixture
def lethal(monkeypatch, tmp_path):
    """The next call's second task kills its worker once, after doing its work."""

    def run_then_die(task, flag=str(tmp_path / "killed"), coordinator=os.getpid()):  # noqa: B008
        result = task()
        if os.getpid() != coordinator and not os.path.lexists(flag):
            Path(flag).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    def submit(workers, task, *rest, real=Workers._submit):
        submitted.append(task)
        return real(workers, partial(run_then_die, task) if len(submitted) == 2 else task, *rest)

    submitted = []
    monkeypatch.setattr(Workers, "_submit", submit)
    yield
    assert (tmp_path / "killed").exists()


def test_a_worker_killed_during_a_build(source, client, tmp_path, lethal):
    worker_pids(client)
    hi.build(source, tmp_path / "there", hasher=hi.LSH(24), executor=client)
    hi.build(source, tmp_path / "here", hasher=hi.LSH(24))
    assert stored_bytes(tmp_path / "there") == stored_bytes(tmp_path / "here")
    assert not leftovers(tmp_path / "there")


def test_a_worker_killed_during_a_search(index, client, lethal):
    worker_pids(client)
    executor = client.get_executor(pure=False)
    assert_same(index.search(CODES[:200], executor=executor), index.search(CODES[:200]))


def test_a_search_process_is_replaced_if_killed_and_ends_with_its_worker(index, client):
    expected = index.search(CODES[:200], executor=client)
    for child in search_processes(client):
        child.kill()
    assert_same(index.search(CODES[:200], executor=client), expected)
    child = next(
        child for child in search_processes(client) if child.status() != psutil.STATUS_ZOMBIE
    )
    child.parent().kill()
    with suppress(psutil.NoSuchProcess):
        for _ in range(3_000):
            if child.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.01)
        pytest.fail("the search process outlived its worker")


def test_a_process_pool_that_loses_a_worker(index):
    expected = list(joined(index.iter_search(CODES)))
    with process_pool() as pool:
        batches = index.iter_search(CODES, executor=pool)
        first = next(batches)
        # Inside a task: a kill in the middle of sending a result hangs Python's pool itself.
        death = pool.submit(signal.raise_signal, signal.SIGKILL)
        assert isinstance(death.exception(), BrokenExecutor)
        assert_same(joined([first, *batches]), expected)


def test_workers_survive_an_index_larger_than_their_memory(client, tmp_path, monkeypatch):
    monkeypatch.undo()
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2**63, (2_400_000, 32), dtype=np.int64).view(np.uint8)
    with hi.build_from_codes(codes, tmp_path / "index", tables=2) as index:
        queries, before = codes[::2_000].copy(), worker_pids(client)
        del codes
        assert index.info()["bytes"] > 2 * MEMORY_LIMIT
        for call in (partial(index.search, queries[:80]), partial(index.radius_search, queries, 1)):
            assert_same(call(executor=client), call())
        # Long enough for each nanny to have looked. It kills a worker that is over its limit.
        time.sleep(0.3)
        assert worker_pids(client) == before
        assert max(psutil.Process(pid).memory_info().rss for pid in before) < 0.8 * MEMORY_LIMIT
        assert max(child.memory_info().rss for child in search_processes(client)) > MEMORY_LIMIT
    hi.build_from_codes(queries, tmp_path / "index", overwrite=True)  # frees the disk


def test_a_path_that_workers_cannot_see(index, source, client, tmp_path, monkeypatch):
    worker_pids(client)
    monkeypatch.chdir(tmp_path)
    only_here = Path("/proc/self/cwd")  # another folder for each process
    with pytest.raises(ClusterError, match=r"cannot see.*/proc/self/cwd/index"):
        hi.open(only_here / "index").search(CODES[:5], executor=client)
    with pytest.raises(ClusterError, match="cannot see /proc/self/cwd/new"):
        hi.build_from_codes(CODES, only_here / "new", executor=client)
    np.save(tmp_path / "vectors.npy", VECTORS)
    for path in (source, tmp_path / "vectors.npy"):
        with pytest.raises(ClusterError, match=rf"cannot see.*{path.name}"):
            hi.build(only_here / path.name, tmp_path / "new", hasher=hi.LSH(8), executor=client)
    assert not (tmp_path / "new").exists()


def test_dask_runs_equal_tasks_each_time(client):
    results = Workers(client.get_executor()).run([partial(os.urandom, 16)] * 4)
    assert len(set(results)) == 4


def test_a_worker_on_another_version(index, client, monkeypatch):
    version = hi.__version__
    monkeypatch.setattr("hashindex.runtime.cluster.__version__", "99.0")
    with pytest.raises(ClusterError, match=rf"has hashindex {version}, and this process has 99\.0"):
        index.search(CODES[:5], executor=client)


def test_executors_that_cannot_work(index, client, tmp_path):
    closed = Client(client.scheduler.address, set_as_default=False)
    with ThreadPoolExecutor(1) as pool, closed:
        taken = closed.get_executor()
    for executor in (pool, closed, taken):
        with pytest.raises(ClusterError, match="check that it is running"):
            index.search(CODES[:5], executor=executor)
    with pytest.raises(InputError, match="or a Dask client"):
        hi.build(VECTORS, tmp_path / "new", executor="tcp://127.0.0.1:8786")
    assert not (tmp_path / "new").exists()


def test_input_that_cannot_travel_to_a_worker(client):
    with process_pool() as pool:
        for executor in (client, pool):
            with pytest.raises(InputError, match="cannot be sent to the executor"):
                list(Workers(executor).run([partial(id, threading.Lock())]))


def test_a_scheduler_that_stops_during_a_search(index):
    with local_cluster(n_workers=0) as cluster, ThreadPoolExecutor(1) as pool:
        with dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
            line = ["search", index.path, "0" * 12, "--scheduler", cluster.scheduler_address]
            refusal = run(line, status=1)
        assert "has no workers" in refusal.stderr
        with Client(cluster.scheduler_address, timeout=1, set_as_default=False) as waiting:
            search = pool.submit(index.search, CODES[:5], executor=waiting)
            while not (cluster.scheduler.tasks or search.done()):
                time.sleep(0.01)
            cluster.close()
            with pytest.raises(ClusterError, match="check that it is running"):
                search.result(120)


def test_the_command_line(client, tmp_path):
    np.save(codes := tmp_path / "codes.npy", CODES[:300])
    outputs, scheduler = [], client.cluster.scheduler
    for name, option in ("here", ()), ("there", ("--scheduler", client.scheduler.address)):
        for verb, *arguments in (
            ("build", codes, tmp_path / name, "--codes"),
            ("add", tmp_path / name, codes),
            ("search", tmp_path / name, codes, "-k", 3),
            ("duplicates", tmp_path / name, "-r", 1, "--groups"),
        ):
            n_tasks = scheduler.n_tasks
            result = run([verb, *arguments, *option])
            assert result.exit_code == 0, result.stderr
            assert (scheduler.n_tasks > n_tasks) == bool(option)
            outputs.append(result.stdout)
    assert outputs[4:] == outputs[:4]


def test_an_unreachable_scheduler(index):
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        result = run(["search", index.path, "0" * 12, "--scheduler", address], status=1)
    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    assert f"cannot reach a Dask scheduler at {address}" in result.stderr


@pytest.mark.parametrize("address", ["", "127.0.0.1", "nonsense://127.0.0.1", "127.0.0.1:port"])
def test_a_malformed_address(index, address):
    result = run(["search", index.path, "0" * 12, "--scheduler", address], status=1)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "check the address" in result.stderr


def test_true_neighbours_on_workers(tmp_path, executor):
    options = {"hasher": hi.LSH(32), "metric": "cosine", "store_vectors": True}
    rows = np.vstack([VECTORS, -VECTORS[:1_200]])  # enough for an inverted file
    local = hi.build(rows, tmp_path / "local", **options)
    spread = hi.build(rows, tmp_path / "spread", executor=executor, **options)
    assert "links" in stored_bytes(spread.path)[0]
    assert stored_bytes(spread.path) == stored_bytes(local.path)
    for goal in ({"scoring": "asymmetric"}, {"rerank": 50}, {"recall": 0.9}, {"recall": 1}):
        found = spread.search(VECTORS[:200], executor=executor, **goal)
        np.testing.assert_equal(tuple(found), tuple(local.search(VECTORS[:200], **goal)))


def test_distances_and_graphs_on_workers(tmp_path, executor):
    index = hi.build(VECTORS[:900], tmp_path / "i", hasher=hi.LSH(32), store_vectors=True)
    other = hi.build(VECTORS[800:1000], tmp_path / "o", hasher=hi.LSH(16), store_vectors=True)
    limit = float(np.median(index.neighbor_graph(3).distances))
    for call, options in (
        (index.neighbor_graph, {}),
        (index.radius_search, {"queries": VECTORS[:200], "distance": limit}),
        (index.duplicates, {"distance": limit}),
        (index.duplicates, {"distance": limit, "other": other}),
        (index.redundant, {"distance": limit}),
    ):
        found = call(executor=executor, **options)
        assert len(found[0]) > 100
        np.testing.assert_equal(tuple(found), tuple(call(**options)))
