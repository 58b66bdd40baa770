"""Zarr reads an index, and an index of each format version stays readable."""

import shutil

import numpy as np
import oracle
import pytest
import sample_index as sample
import zarr
from stored import assert_same, manifest_of, named_parts, verified_rows

import hashindex as hi
from hashindex.store.arrays import attributes
from hashindex.store.manifest import FORMAT_VERSION

LIVE = np.delete(np.arange(30), sample.DELETED)


@pytest.mark.filterwarnings("error")
def test_zarr_reads_every_array_without_a_warning(tmp_path):
    sample.write(tmp_path)
    index, group = hi.open(tmp_path), zarr.open_group(tmp_path, mode="r")
    read = {
        name: node[...]
        for name, node in group.members(max_depth=None)
        if isinstance(node, zarr.Array)
    }
    assert read.pop("hashindex-writer").size == 0
    assert group.attrs["hashindex"] == manifest_of(tmp_path / "zarr.json")
    assert read.keys() == {
        f"{part}/{name}"
        for part, names in named_parts(group.attrs["hashindex"]).items()
        for name in names
    }
    for name, array in read.items():
        part, _, array_name = name.partition("/")
        np.testing.assert_array_equal(array, index._snapshot.parts[part][array_name], strict=True)
    segment = group.attrs["hashindex"]["segments"][0]
    codes, mask = read[f"{segment['part']['name']}/codes"], read[f"{segment['live']['name']}/mask"]
    np.testing.assert_array_equal(codes, index.hasher.transform(sample.VECTORS))
    live = np.unpackbits(mask.view(np.uint8), bitorder="little")
    assert np.flatnonzero(live).tolist() == LIVE.tolist()


@pytest.fixture(params=sorted(folder.name for folder in sample.FOLDER.glob("version-*")))
def committed(request, tmp_path):
    """Opens a copy of one of a version's indexes."""

    def open_copy(name):
        folder = sample.FOLDER / request.param / name
        index = hi.open(shutil.copytree(folder, tmp_path / name))
        index.verify()
        return index

    return open_copy


@pytest.mark.parametrize("name", sample.WRITERS)
def test_an_index_of_version_1_is_read_as_it_is_until_a_write(tmp_path, name):
    def contents():
        return {file: file.is_dir() or file.read_bytes() for file in path.rglob("*")}

    path = shutil.copytree(sample.FOLDER / "version-1" / name, tmp_path / name)
    before, index = contents(), hi.open(path)
    rows = verified_rows(path)
    index.search_by_id([rows[0][0]])
    assert index.info()["format_version"] == 1
    assert contents() == before
    index.delete(rows[0][0])
    assert index.info()["format_version"] == FORMAT_VERSION == 2
    assert verified_rows(path) == rows[1:]


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("float32", {"quantised", "list_blocks", "links"}),
        ("lsh", {"attribute0_index", "attribute2_index"}),
    ],
)
def test_compacting_upgrades_version_1(tmp_path, monkeypatch, name, added):
    def arrays():
        return set().union(*named_parts(manifest_of(path / "zarr.json")).values())

    monkeypatch.setattr(attributes, "INDEXED_ROWS", 20)
    path = shutil.copytree(sample.FOLDER / "version-1" / name, tmp_path / name)
    index, rows = hi.open(path), verified_rows(path)
    assert "compact" in index.info()["upgrade"] and not added & arrays()
    index.compact()
    assert index.info()["upgrade"] is None and index.info()["format_version"] == FORMAT_VERSION
    assert added <= arrays() and not {"efforts", "cell_rows"} & arrays()
    assert verified_rows(path) == rows
    upgraded = manifest_of(path / "zarr.json")
    index.compact()
    assert manifest_of(path / "zarr.json") == upgraded


def test_compacting_rewrites_a_whole_segment_only_if_it_is_outdated(tmp_path, monkeypatch):
    path = shutil.copytree(sample.FOLDER / "version-1" / "ash", tmp_path / "ash")
    before = manifest_of(path / "zarr.json")
    hi.open(path).compact()
    assert manifest_of(path / "zarr.json") == before
    index = hi.build_from_codes(sample.CODES, tmp_path / "i", attributes={"a": np.arange(2_100)})
    monkeypatch.setattr(attributes, "INDEXED_ROWS", 20)  # so it lacks an index, as in version 1
    assert index.info()["upgrade"]
    index.compact()
    assert not index.info()["upgrade"]


def test_a_committed_index_still_works(committed):
    index = committed("lsh")
    codes = index.hasher.transform(sample.VECTORS)
    queries = hi.open_codes(codes, n_bits=20)
    ((ids, stored),) = index.iter_codes()
    assert (ids.tolist(), stored.tolist()) == (sample.NAMES[LIVE].tolist(), codes[LIVE].tolist())
    rankings = [oracle.ranking(code, codes[LIVE], ids) for code in codes]
    for strategy in ("scan", "probe"):
        found = index.search(queries, 5, strategy=strategy)
        assert oracle.listed_neighbors(found) == [hits[:5] for hits in rankings]
    where = {"year": 2001, "kind": ["cat", ""], "size": (1, 6)}
    found = index.radius_search(sample.VECTORS[0], 20, where=where)
    assert set(found.ids) == set(sample.NAMES[[6, 21]])
    assert index.delete(sample.NAMES[LIVE[::2]]) == 14  # through the stored hashes of the ids
    index.compact()
    assert len(index) == 14


def test_a_committed_index_returns_records_and_gains_an_attribute(committed):
    index = committed("lsh")
    new = {"year": [1999], "size": None, "kind": ["cat"], "weight": [0.5]}
    index.add(sample.VECTORS[:1], ids=["new"], attributes=new)
    assert index.get(["photo 1 é", "new"]).to_pylist() == [
        {"id": "photo 1 é", "year": 2001, "size": 0.25, "kind": "dog", "weight": None},
        {"id": "new", "year": 1999, "size": None, "kind": "cat", "weight": 0.5},
    ]


def test_a_committed_model_is_comparable_with_its_copy_in_a_new_index(committed, tmp_path):
    old = committed("ash")
    new = hi.build(sample.scattered(300, 8)[:1], tmp_path / "new", hasher=old.hasher)
    assert 0 in new.duplicates(0, other=old).right


def test_a_committed_index_of_codes_finds_them_through_its_tables(committed):
    index, live = committed("codes"), np.delete(np.arange(2_100), sample.DELETED)
    assert index.info()["tables"] > 0
    queries = sample.CODES[::150] ^ np.uint8(1)
    expected = [oracle.ranking(code, sample.CODES[live], live * 3)[:5] for code in queries]
    for strategy in ("scan", "probe"):
        assert oracle.listed_neighbors(index.search(queries, 5, strategy=strategy)) == expected


def test_a_committed_ash_model_gives_the_codes_that_it_gave(committed):
    index = committed("ash")
    ((_, codes),) = index.iter_codes()
    np.testing.assert_array_equal(index.hasher.transform(sample.scattered(300, 8)), codes)


@pytest.mark.parametrize("kind", sample.POINT_KINDS)
def test_a_committed_index_of_vectors_finds_true_neighbours_as_it_changes(committed, kind):
    index, rows = committed(kind), sample.scattered(16_800, 4)
    queries, live = rows[16_600:], np.arange(16_600) < 16_500
    live[sample.DELETED], odd = False, np.arange(16_600) % 2 == 1
    best = (1, 1) if kind == "float32" else (0.99, 0.98)
    distances = oracle.true_distances(queries, rows[:16_600], sample.POINT_KINDS[kind])

    def check():
        assert len(index) == live.sum()
        for recall, least, is_allowed in (
            (0.95, 0.93, live),
            (0.95, 0.93, live & odd),
            (*best, live),
        ):
            allow = None if is_allowed is live else np.flatnonzero(is_allowed)
            found = index.search(queries, recall=recall, allow=allow)
            assert is_allowed[found.ids].all()
            np.testing.assert_allclose(
                found.distances, np.take_along_axis(distances, found.ids, 1), rtol=1e-5, atol=1e-6
            )
            assert oracle.recall_of(found.ids, np.where(is_allowed, distances, np.inf)) >= least
            assert_same(
                index.search(queries[0], recall=recall, allow=allow),
                (found.distances[:1], found.ids[:1]),
            )

    check()
    live[index.add(rows[16_500:16_600])] = True
    index.delete(np.arange(100, 200))
    live[100:200] = False
    check()
    index.compact()
    check()
