"""What a build accepts, refuses and stores."""

import tracemalloc

import numpy as np
import oracle
import psutil
import pytest
import zarr
from stored import leftovers, rows_of, stored_bytes, verified_rows

import hashindex as hi
from hashindex.errors import IndexExistsError, InputError, LimitError
from hashindex.store.arrays import codes as stored_codes
from hashindex.store.arrays import hash_tables
from hashindex.writing import tasks

pytestmark = pytest.mark.usefixtures("skip_syncing")

VECTORS = np.random.default_rng(0).normal(size=(3_000, 10)).astype(np.float32)
CODES = oracle.random_codes(np.random.default_rng(0), 50, 16)


def with_row(row, value):
    vectors = VECTORS.copy()
    vectors[row] = value
    return vectors


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (with_row(2_999, np.nan), {}, "row 2,?999"),
        (with_row(2_500, np.inf), {}, "row 2,?500"),
        (with_row(2_998, 0), {"metric": "cosine"}, "row 2,?998 is all zeros"),
        (VECTORS.reshape(10, 300, 10), {}, "as a matrix"),
        ("no-such-file.npy", {}, "no-such-file"),
        (VECTORS, {"tables": 33}, "limit"),
        (VECTORS, {"max_memory": "plenty"}, "not a size"),
    ],
)
def test_bad_input_leaves_nothing_and_spares_an_old_index(tmp_path, source, options, message):
    hi.build_from_codes(CODES, tmp_path / "old")
    (tmp_path / "empty").mkdir()
    before = tree(tmp_path)
    for target in ("new/deep/index", "empty", "old"):
        # Training sees few rows, so that most of these faults surface halfway through writing.
        hasher = hi.LSH(16, train_size=5)
        with pytest.raises(InputError, match=message) as error:
            hi.build(source, tmp_path / target, hasher=hasher, overwrite=True, **options)
        assert "\n" not in str(error.value)
        assert tree(tmp_path) == before


def test_a_fitted_hasher_refuses_another_dimension(tmp_path):
    with pytest.raises(InputError, match="9 dimensions"):
        hi.build(VECTORS[:, :9], tmp_path / "index", hasher=hi.LSH(16).fit(VECTORS))
    assert not tree(tmp_path)


def test_an_index_is_replaced_only_on_request(tmp_path):
    reader = hi.build_from_codes(CODES, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(IndexExistsError, match="overwrite"):
        hi.build_from_codes(CODES[:3], tmp_path)

    def meanwhile(*_):
        seen.append(len(hi.open(tmp_path)))

    seen = []
    assert len(hi.build(VECTORS, tmp_path, hasher=hi.LSH(8), overwrite=True, progress=meanwhile))
    assert set(seen) == {50}
    assert leftovers(tmp_path) == {"notes.txt"}
    oracle.assert_exact(reader, CODES[:3], CODES)
    reader.refresh()
    assert (len(reader), reader.n_bits) == (3_000, 8)


@pytest.mark.parametrize("target", ["file", "folder", "array.zarr", "group.zarr", "dangling"])
def test_overwrite_replaces_nothing_but_an_index(tmp_path, target):
    (tmp_path / "folder").mkdir()
    for name in ("file", "folder/file"):
        (tmp_path / name).write_text("mine")
    zarr.save_array(tmp_path / "array.zarr", CODES)
    zarr.create_group(tmp_path / "group.zarr", attributes={"hashindex": "a note"})
    (tmp_path / "dangling").symlink_to("nowhere")
    before = tree(tmp_path)
    with pytest.raises(IndexExistsError, match="is not an index"):
        hi.build_from_codes(CODES, tmp_path / target, overwrite=True)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_a_stored_vector_finds_itself(tmp_path, metric):
    hi.build(VECTORS[:2_900], tmp_path, hasher=hi.ITQ(70), metric=metric).add(VECTORS[2_900:])
    index = hi.open(tmp_path)
    lims, _, ids = index.radius_search(VECTORS, 0)
    assert all(row in ids[lims[row] : lims[row + 1]] for row in range(len(VECTORS)))
    assert all(row in index.radius_search(VECTORS[row], 0).ids for row in range(0, 3_000, 37))


def test_a_seed_fixes_the_index_whatever_the_chunking(tmp_path, monkeypatch):
    def build(name, source, seed=3, **options):
        hasher = hi.ITQ(24, random_state=seed, train_size=500)
        hi.build(source, tmp_path / name, hasher=hasher, **options)
        return stored_bytes(tmp_path / name)

    expected = build("memory", VECTORS, threads=1)
    monkeypatch.setattr(tasks, "_TASK_BYTES", (2**12, 2**12))
    for number, chunks in enumerate([(3_000, 10), (701, 4), (250, 10)]):
        zarr.create_array(tmp_path / f"{number}.zarr", data=VECTORS, chunks=chunks)
        source = tmp_path / f"{number}.zarr"
        assert build(str(number), source, threads=number + 1, max_memory="64M") == expected
    assert build("other seed", VECTORS, seed=4) != expected


def test_tables_built_in_several_passes_equal_those_built_in_one(tmp_path, monkeypatch):
    codes = oracle.clustered_codes(np.random.default_rng(1), 60_000, 40, n_centres=3_000)
    passes, fill = set(), hash_tables.fill_buckets

    def noting_passes(ring, table, batch, first, cursors, start, entries):
        passes.add(start)
        fill(ring, table, batch, first, cursors, start, entries)

    hi.build_from_codes(codes, tmp_path / "one")
    monkeypatch.setattr(hash_tables, "fill_buckets", noting_passes)
    monkeypatch.setattr(stored_codes, "BATCH_BYTES", 2**16)
    hi.build_from_codes(codes, tmp_path / "several", max_memory="1M", threads=2)
    assert len(passes) > 2
    assert stored_bytes(tmp_path / "several") == stored_bytes(tmp_path / "one")


def test_one_code_is_found_after_reopening(tmp_path):
    hi.build_from_codes(CODES[:1], tmp_path).close()
    oracle.assert_exact(hi.open(tmp_path), CODES[:1], CODES[:1])


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, lambda a: a.repeat(2, axis=1)[:, ::2], lambda a: a[::-1]]
)
def test_any_memory_layout_is_stored_as_its_plain_copy(tmp_path, layout):
    codes = layout(CODES)
    codes.flags.writeable = False
    index = hi.build_from_codes(codes, tmp_path)
    index.add(codes)
    assert [code for _, code in verified_rows(tmp_path)] == [row.tobytes() for row in codes] * 2


def test_an_index_of_vectors_can_start_empty(tmp_path):
    hasher = hi.LSH(16).fit(VECTORS)
    index = hi.build(VECTORS[:0], tmp_path, hasher=hasher)
    index.add(VECTORS[0], ids=["first"])
    assert rows_of(index) == [("first", hasher.transform(VECTORS[:1]).tobytes())]


def test_memory_does_not_grow_with_the_index(tmp_path):
    def private_bytes():
        memory = psutil.Process().memory_info()
        return memory.rss - getattr(memory, "shared", memory.rss)

    codes = np.random.default_rng(0).integers(0, 256, (1_500_000, 8), dtype=np.uint8)
    small = hi.build_from_codes(codes[:3_000], tmp_path / "small")
    small.delete(5)
    small.compact()  # loads the kernels
    oracle.assert_exact(small, codes[:1], codes[:3_000][np.arange(3_000) != 5], ks=(1,), radii=())
    hi.build_from_codes(codes, tmp_path / "large", tables=2).delete(5)
    before = private_bytes()
    tracemalloc.start()
    try:
        index = hi.open(tmp_path / "large", threads=1, max_memory="24M")
        assert index.radius_search(codes[9], 1).ids.tolist() == [9]
        assert tracemalloc.get_traced_memory()[1] < 2**22 + 8 * 2**21  # beside the usual hit log
        assert private_bytes() - before < 2**23
        tracemalloc.reset_peak()
        index.compact()
        assert tracemalloc.get_traced_memory()[1] < 24 * 2**20 < index.info()["bytes"] / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "call",
    [
        lambda path: hi.build_from_codes(np.zeros((1, 1_025), np.uint8), path),
        lambda path: hi.build(VECTORS, path, hasher=hi.LSH(8_193)),
        lambda path: hi.build(np.ones((2, 65_537), np.float32), path),
        lambda path: hi.build_from_codes(np.broadcast_to(CODES[0], (2**40 + 1, 2)), path),
        lambda path: hi.build_from_codes(CODES[:1], path, ids=["x" * 4_097]),
        lambda path: hi.build_from_codes(
            CODES[:1], path, attributes={f"a{number}": [1] for number in range(65)}
        ),
    ],
    ids=["code bits", "hasher bits", "dimensions", "rows", "id length", "attributes"],
)
def test_input_past_a_limit_is_refused(tmp_path, call):
    with pytest.raises(LimitError):
        call(tmp_path / "index")
    assert not tree(tmp_path)
