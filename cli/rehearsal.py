"""Small uses of every feature. Between them they call each kernel with each type that it is given.

`.ci/run` fails if the tests compile a kernel that these did not.
"""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hashindex as hi
from hashindex.export import delimited

_N_ROWS = 9_000  # enough for tables, value indexes, and lists under a filter that keeps half


def rehearse(scene: Callable[[], None]) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        scene()


def _vectors(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_rows, 8), np.float32)


def _codes() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (_N_ROWS, 4), np.uint8)


def _true_neighbors() -> None:
    rows, attributes = _vectors(_N_ROWS), {"side": np.arange(_N_ROWS) % 2}
    with hi.build(rows, "vectors", store_vectors=True, attributes=attributes) as index:
        index.search(rows[:20], where="side = 1")
        index.search(rows[0], recall=1)


def _hamming_search() -> None:
    codes = _codes()
    with hi.build_from_codes(codes, "codes") as index:
        index.add(codes[:9])
        for strategy in ("scan", "probe"):
            index.search(codes[:2], strategy=strategy, allow=np.arange(_N_ROWS // 2))
        index.search(codes[:2], _N_ROWS)
    # A dense cluster, and a chain that no one row is near all of.
    with hi.build_from_codes(codes & np.array([255, 3, 0, 0], np.uint8), "near") as index:
        index.redundant(5)


def _ranking_by_codes() -> None:
    rows = _vectors(300)
    for metric, stored in ("l2", True), ("ip", "float16"):
        with hi.build(rows, metric, metric=metric, store_vectors=stored) as index:
            index.search(rows[:2], scoring="asymmetric")
            index.search(rows[:2], rerank=20)


def _learning() -> None:
    for scoring in ("hamming", "asymmetric"):
        hi.evaluate(_vectors(400), methods=["ash", "dph"], bits=8, scoring=scoring, n_queries=20)


def _text() -> None:
    names = [f"row {number}" for number in range(_N_ROWS)]
    attributes = {"name": names, "tags": [[name] for name in names]}
    with hi.build_from_codes(_codes(), "names", ids=names, attributes=attributes) as index:
        for where in ("name = 'row 1'", "name > 'row 8'", "'row 2' in tags"):
            index.search(["00ff00ff"], where=where, strategy="scan")
        index.get(names[:2])
    with hi.build_from_codes(
        hi.open_codes(["12", "7"], n_bits=8, layout="integers"), "numbers", ids=[4, 2]
    ) as index:
        index.delete([2])
    Path("sizes.csv").write_text("id,size\nb,1\na,2\n", encoding="utf-8")
    hi.build_from_codes(
        ["00", "ff"], "sized", ids=["a", "b"], attributes={"size": Path("sizes.csv")}
    )
    list(delimited.lines(["id"], [np.arange(2)], "tsv"))


SCENES = _true_neighbors, _hamming_search, _learning, _ranking_by_codes, _text
