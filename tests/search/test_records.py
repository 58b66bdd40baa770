"""Rows come back by id: their attributes, vectors, codes and neighbours."""

import numpy as np
import oracle
import pytest

import hashindex as hi
from hashindex.errors import InputError
from hashindex.store import manifest

pytestmark = pytest.mark.usefixtures("skip_syncing")

VECTORS = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
IDS = {
    "auto": np.arange(300),
    "int": np.arange(300) * -7 + 500,
    "str": np.array([f"note-{row}" for row in range(300)], object),
}
ASKED = [299, 0, 150, 0, 42]


@pytest.fixture(params=IDS)
def sample(request, quick_path, monkeypatch):
    """Three segments, and row 5 deleted."""
    monkeypatch.setattr(manifest, "MAX_SEGMENT_ROWS", 100)
    ids = IDS[request.param]
    index = hi.build(
        VECTORS,
        quick_path,
        hasher=hi.LSH(20),
        store_vectors=True,
        ids=None if request.param == "auto" else ids,
        attributes={"text": [f"row {row}" for row in range(300)], "id": np.arange(300) % 2},
    )
    index.delete(ids[5])
    return index, ids


def test_rows_come_in_the_order_asked(sample):
    index, ids = sample
    assert index.get(ids[ASKED]).to_pylist() == [
        {"id": ids[row], "text": f"row {row}", "id_": row % 2} for row in ASKED
    ]
    assert index.get(ids[7], "text").to_pydict() == {"id": [ids[7]], "text": ["row 7"]}
    assert index.get(ids[:4].reshape(2, 2), []).to_pydict() == {"id": ids[:4].tolist()}
    np.testing.assert_array_equal(index.vectors(ids[ASKED]), VECTORS[ASKED], strict=True)
    np.testing.assert_array_equal(index.codes(ids[ASKED]), index.hasher.transform(VECTORS[ASKED]))
    assert (index.vectors([]).shape, index.codes([]).shape) == ((0, 8), (0, 3))


def test_only_live_ids_are_in_the_index(sample):
    index, ids = sample
    assert [row for row in range(300) if ids[row] not in index] == [5]
    assert not any(other in index for other in ("note", 10**6, 2**70, 1.0, None, True, [0]))
    for fetch in (index.get, index.vectors, index.codes, index.search_by_id):
        with pytest.raises(InputError, match=f"{ids[5]}'? is not in the index"):
            fetch(ids[4:7])
    with pytest.raises(InputError, match="no attribute 'txet'"):
        index.get(ids[:1], ["txet"])


def test_a_search_by_id_leaves_out_the_row_itself(sample):
    index, ids = sample
    distances = oracle.true_distances(VECTORS[ASKED], VECTORS, "l2")
    distances[:, 5] = distances[np.arange(5), ASKED] = np.inf
    for where in (None, "id = 1"):
        distances[:, ::2] += np.inf if where else 0
        found = index.search_by_id(ids[ASKED], 4, recall=1, where=where)
        assert found.ids.tolist() == ids[distances.argsort()[:, :4]].tolist()
        np.testing.assert_allclose(found.distances, np.sort(distances)[:, :4], rtol=1e-5)


def test_a_search_by_id_among_copies_and_too_few_rows(quick_path):
    index = hi.build_from_codes(["00", "00", "00", "03"], quick_path)
    assert index.search_by_id([0, 1, 2], 1).ids.tolist() == [[1], [0], [0]]
    distances, ids = index.search_by_id(1, 4)
    assert (ids.tolist(), distances[0, :3].tolist()) == ([[0, 2, 3, -1]], [0, 0, 2])
    with pytest.raises(InputError, match="padding"):
        index.get(ids)
    with pytest.raises(InputError, match="stores no vectors"):
        index.vectors(1)


def test_float64_rows_get_their_centre_back(quick_path):
    places = VECTORS.astype(np.float64) + 5_400_000
    index = hi.build(places, quick_path, hasher=hi.LSH(16), store_vectors=True)
    np.testing.assert_allclose(index.vectors(ASKED), places[ASKED], rtol=0, atol=1e-5)
    nearest = oracle.true_distances(VECTORS[:1], VECTORS, "l2").argsort()[:, 1:4]
    assert index.search_by_id(0, 3, recall=1).ids.tolist() == nearest.tolist()


def test_codes_that_are_not_for_hamming_distance_rank_by_it_only_on_request(quick_path):
    index = hi.build(VECTORS, quick_path, metric="ip", hasher=hi.LSH(16))
    with pytest.raises(InputError, match="needs the vectors"):
        index.search_by_id(0)
    assert index.search_by_id(0, scoring="hamming").distances.dtype == np.int32
