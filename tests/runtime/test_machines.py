"""Defaults and results on other machines: containers, many processors, other instructions."""

import os
import pickle
import subprocess
import sys

import numpy as np
import oracle
import proclimits
import pytest

import hashindex as hi
from hashindex.kernels.instructions import HAS_AVX512
from hashindex.runtime import machine
from hashindex.runtime.memory import DEFAULT_MAX_MEMORY, require_memory, working_bytes
from hashindex.runtime.threads import thread_count

pytestmark = pytest.mark.usefixtures("skip_syncing")

MIB = 2**20
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+popcnt,+bmi,+bmi2,+fma"}
# The files of a container with 2.5 processors and 512 MiB, by the version of cgroups.
CGROUPS = {
    1: {
        "cgroup": "2:memory:/\n1:cpu,cpuacct:/\n",
        "mountinfo": "1 0 0:1 / {root}/memory rw - cgroup cgroup rw,memory\n"
        "2 0 0:2 / {root}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
        "cpu/cpu.cfs_quota_us": "250000",
        "cpu/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": f"{512 * MIB}",
        "memory/memory.usage_in_bytes": f"{500 * MIB}",
        "memory/memory.stat": "total_inactive_file 0\n",
    },
    2: {
        "cgroup": "0::/\n",
        "mountinfo": "1 0 0:1 / {root} rw - cgroup2 cgroup2 rw\n",
        "cgroup.controllers": "cpu memory",
        "cpu.max": "250000 100000",
        "memory.max": f"{512 * MIB}",
        "memory.current": f"{500 * MIB}",
        "memory.stat": "inactive_file 0\n",
    },
}


@pytest.fixture
def large_host(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(384), raising=False)


def forget_limits():
    proclimits.clear_cache()
    machine.container_limits.cache_clear()


@pytest.fixture(params=CGROUPS)
def container(request, large_host, tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("cgroups are Linux's")
    for name, text in (CGROUPS[request.param] | {"online": "0-383"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text.format(root=tmp_path))
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "mountinfo")
    monkeypatch.setattr("proclimits._cgroup._SYS_CPU_ONLINE", tmp_path / "online")
    forget_limits()
    yield
    forget_limits()


def test_defaults_follow_a_containers_limits(container):
    assert thread_count(None) == 3
    assert working_bytes(DEFAULT_MAX_MEMORY) == working_bytes("384M")
    assert working_bytes("2G") == 1748 * MIB  # the caller's word stands
    with pytest.raises(hi.LimitError, match="the result needs at least 600 MiB"):
        require_memory(600 * MIB, "the result", "ask for less")


def test_a_machine_with_384_processors(large_host, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "container_limits", lambda: (np.inf, np.inf))
    assert thread_count(None) == 384
    assert working_bytes(DEFAULT_MAX_MEMORY) == working_bytes("1G")
    vectors = np.random.default_rng(0).normal(size=(40_000, 16)).astype(np.float32)
    index = hi.build(vectors, tmp_path / "index", hasher=hi.ITQ(32))
    codes = index.hasher.transform(vectors)
    distances = index.search(vectors[:2_000], 3).distances
    for row in (0, 1_999):
        assert distances[row].tolist() == sorted(oracle.distances_to(codes[row], codes))[:3]


def run_python(script, variables, given=b""):
    return subprocess.run(
        [sys.executable, "-P", "-c", script],
        input=given,
        env=os.environ | variables,
        capture_output=True,
    )


@pytest.mark.skipif(not HAS_AVX512, reason="needs AVX-512")
def test_a_model_gives_the_same_codes_with_avx2_as_with_avx512():
    scales = np.arange(1, 101) ** -0.3
    vectors = (np.random.default_rng(0).normal(size=(20_000, 100)) * scales).astype(np.float32)
    hashers = hi.BAE(256), hi.BAE(100, metric="cosine"), hi.ASH(24), hi.SH(24), hi.KMH(24)
    fitted = [hasher.fit(vectors[:1_500]) for hasher in hashers]
    script = """
import pickle, sys
from hashindex.kernels.instructions import HAS_AVX512
assert not HAS_AVX512
hashers, vectors = pickle.load(sys.stdin.buffer)
pickle.dump([hasher.transform(vectors) for hasher in hashers], sys.stdout.buffer)
"""
    ran = run_python(script, AVX2, pickle.dumps((fitted, vectors)))
    assert ran.returncode == 0, ran.stderr
    for hasher, codes in zip(fitted, pickle.loads(ran.stdout), strict=True):
        assert np.array_equal(codes, hasher.transform(vectors)), hasher


def test_numba_without_its_compiler_is_refused_in_one_line(tmp_path):
    hi.build_from_codes(np.uint64([1, 2]), tmp_path / "index")
    script = f"from hashindex.cli.main import main; main(['info', {str(tmp_path / 'index')!r}])"
    ran = run_python(script, {"NUMBA_DISABLE_JIT": "1"})
    (line,) = ran.stderr.decode().splitlines()
    assert ran.returncode == 1 and line.endswith("unset NUMBA_DISABLE_JIT")
