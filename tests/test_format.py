"""Zarr reads an index, and an index of each format version stays readable."""

import shutil

import numpy as np
import oracle
import pytest
import sample_index as sample
import zarr
from stored import manifest_of, named_parts

import hashindex as hi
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


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_committed_index_still_works(tmp_path, version):
    path = shutil.copytree(sample.FOLDER / f"version-{version}", tmp_path / "index")
    index = hi.open(path)
    index.verify()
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
