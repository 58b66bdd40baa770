"""An index inside other programs: threads, children, read-only places and the kernel cache."""

import ctypes
import gc
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import psutil
import pytest
from stored import assert_same

import hashindex as hi
from hashindex.errors import InputError
from hashindex.kernels.hamming.scan import scan

pytestmark = pytest.mark.usefixtures("skip_syncing")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")

CODES = oracle.random_codes(np.random.default_rng(0), 50_000, 64)
QUERIES = CODES[:400]

# Prints the name of each kernel that it compiles.
PRELUDE = """
import logging, sys
import numpy as np
import hashindex as hi
logging.getLogger("hashindex.compile").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("hashindex.compile").setLevel("INFO")
"""
ONE_KERNEL = """
from hashindex.kernels.text.strings import hash_strings
assert hash_strings(np.int64([0, 1]), np.uint8([97]))[0] == 0xAF63DC4C8601EC8C
"""


@pytest.fixture
def index(tmp_path):
    index = hi.build_from_codes(CODES, tmp_path / "index", threads=2)
    answers(index)  # starts the pool, and leaves the kernels in the cache
    return index


def answers(index):
    return *index.search(QUERIES, 5), *index.radius_search(QUERIES, 6, strategy="probe")


def start_python(script, *arguments, variables=None, **options):
    return subprocess.Popen(
        [sys.executable, "-P", "-W", "error", "-c", PRELUDE + script, *map(str, arguments)],
        env=os.environ | (variables or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def output_of(process):
    with process:
        output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    return output


def test_threads_search_while_one_writes(index):
    expected = answers(index)

    def work(number):
        if number % 4:
            assert_same(answers(index), expected)
        else:  # far from every query, so that the answers stay
            index.delete(index.add(~QUERIES[[0, 0]])[0])

    far = oracle.distances_to(~QUERIES[0], QUERIES).min()
    assert far > expected[0].max()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(24)))
    assert len(index) == len(CODES) + 6


def answer_and_add(index, expected):
    assert_same(answers(index), expected)
    index.add(~QUERIES[0])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", [pytest.param("fork", marks=on_linux), "spawn"])
def test_children_search_and_write(index, method):
    expected, done = answers(index), threading.Event()

    def keep_busy():
        while method == "fork" and not done.is_set():
            answers(hi.open(index.path))

    context = multiprocessing.get_context(method)
    n_children = 6 if method == "fork" else 1
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for _ in range(n_children):
                child = context.Process(target=answer_and_add, args=(index, expected), daemon=True)
                child.start()
                child.join(600)
                assert child.exitcode == 0
        finally:
            done.set()
        busy.result()
    assert len(hi.open(index.path)) == len(CODES) + n_children


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_write_does_not_keep_the_lock(index):
    context, children = multiprocessing.get_context("fork"), []
    leave = context.Event()

    def fork_once(*_):
        if not children:
            children.append(context.Process(target=leave.wait, daemon=True))
            children[0].start()

    index.add(CODES[0], progress=fork_once)
    assert hi.open(index.path, lock_timeout=0).delete(0) == 1
    leave.set()
    children[0].join()


def test_an_index_pickles_as_its_path(index):
    pickled = pickle.dumps(index)
    assert len(pickled) < 300 + len(str(index.path))
    assert_same(answers(pickle.loads(pickled)), answers(index))


@on_linux
def test_close_releases_every_file(index):
    def held():
        process = psutil.Process()
        files = (*process.open_files(), *process.memory_maps())
        return [file.path for file in files if str(index.path) in file.path]

    gc.disable()
    try:
        index.add(CODES[0])
        kept = answers(index), index.search(QUERIES, allow=[1]), index.duplicates(1)
        assert held()
        index.close()
        assert not held()
    finally:
        gc.enable()
    assert kept[0][1][0, 0] == 0
    for call in (lambda: answers(index), lambda: index.delete(1), index.refresh, index.verify):
        with pytest.raises(InputError, match="closed"):
            call()
    index.close()


def test_beside_faiss_and_scikit_learn_and_after_the_main_thread(index):
    pytest.importorskip("faiss")
    script = """
import threading, warnings
with warnings.catch_warnings(action="ignore"):
    import faiss
from sklearn.cluster import KMeans

index = hi.open(sys.argv[1], threads=2)
codes = np.concatenate([codes for _, codes in index.iter_codes()])
flat = faiss.IndexBinaryFlat(64)
flat.add(codes)

def compare():
    assert (index.search(codes[:400], 5)[0] == flat.search(codes[:400], 5)[0]).all()
    print("equal")

def compare_late():
    threading.main_thread().join()
    compare()

compare()
KMeans(3, n_init=1).fit(codes[:2000])
compare()
threading.Thread(target=compare_late).start()
"""
    assert output_of(start_python(script, index.path)).count("equal") == 3


def obey_permissions():
    """Root ignores them, unless the program that it starts lacks CAP_DAC_OVERRIDE."""
    drop_from_bounding_set, dac_override = 24, 1
    if os.geteuid() == 0 and ctypes.CDLL(None).prctl(drop_from_bounding_set, dac_override, 0, 0, 0):
        raise PermissionError("cannot give up CAP_DAC_OVERRIDE")


@on_linux
def test_a_read_only_index_install_and_home(index, tmp_path):
    package = tmp_path / "site/hashindex"
    shutil.copytree(Path(hi.__file__).parent, package, ignore=shutil.ignore_patterns("*.nbc"))
    cache = package / "kernels/hamming/__pycache__"
    shutil.copytree(scan._cache.cache_path, cache, dirs_exist_ok=True)
    script = """
assert hi.__file__.startswith(sys.argv[2])
index = hi.open(sys.argv[1], threads=2)
index.verify()
codes = next(index.iter_codes())[1]
assert index.search(codes[:400], 5).ids[:, 0].tolist() == list(range(400))
try:
    index.delete(1)
except hi.HashIndexError as error:
    print(error)
"""
    home = str(tmp_path / "site")
    variables = {"HOME": home, "XDG_CACHE_HOME": home, "PYTHONPATH": home, "NUMBA_CACHE_DIR": ""}
    before = set(tmp_path.rglob("*"))
    for path in before:
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        options = {"variables": variables, "preexec_fn": obey_permissions}
        output = output_of(start_python(script + ONE_KERNEL, index.path, home, **options))
    finally:
        for path in before:
            path.chmod(path.stat().st_mode | 0o200)
    refusal, compiled = output.splitlines()
    assert refusal.startswith(f"cannot write {index.path}: Permission denied")
    assert compiled == "compiling strings.hash_strings"  # the warm kernels were loaded
    assert set(tmp_path.rglob("*")) == before


def test_processes_start_together_on_a_cold_or_damaged_kernel_cache(tmp_path):
    def compiles(n_processes):
        variables = {"NUMBA_CACHE_DIR": str(tmp_path)}
        started = [start_python(ONE_KERNEL, variables=variables) for _ in range(n_processes)]
        return sum("compiling" in output_of(process) for process in started)

    assert compiles(2)
    (file,) = (path for path in tmp_path.rglob("*") if path.is_file())
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2] + bytes(64) + content[len(content) // 2 + 64 :])
    assert compiles(2)
    assert not compiles(1)
