"""The lists and links as they are written, the way to them, and what damage to them does."""

import shutil

import numpy as np
import oracle
import pytest
import zarr
from stored import manifest_of

import hashindex as hi
from hashindex.errors import DamagedIndexError
from hashindex.kernels.jit import read_only
from hashindex.store import parts
from hashindex.writing.ivf import centroids as centroid_stages
from hashindex.writing.ivf.centroids import Router

N_ROWS, WIDTH, N_BITS, NO_ROW = 12_000, 12, 45, 2**32 - 1
ROWS, QUERIES = np.split(
    np.random.default_rng(0).normal(1, 3, (N_ROWS + 200, WIDTH)).astype(np.float32), [N_ROWS]
)


class Written:
    """A segment and its model, as Zarr reads them."""

    def __init__(self, index):
        self.index, self.metric = index, index.info()["metric"]
        manifest = manifest_of(index.path / "zarr.json")
        for part in manifest["segments"][0]["part"], manifest["model"]["part"]:
            for name, array in zarr.open_group(index.path / part["name"], mode="r").arrays():
                setattr(self, name, array[...])
        whole, steps, _, self.errors, self.place_rows = oracle.quantised_parts(
            self.quantised, WIDTH
        )
        self.rows = whole * steps[:, None]  # by place
        whole, steps, *_ = oracle.quantised_parts(self.centroids, WIDTH)
        self.points = whole * steps[:, None]
        self.slot_lists = np.arange(len(self.points)).repeat((self.list_sizes + 15) // 16 * 16)

    def standardised(self, vectors):
        if self.metric == "cosine":
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return (vectors - self.mean) * self.scale[0]

    def distances_to_lists(self, rows):
        return np.where(self.list_sizes, oracle.true_distances(rows, self.points, "l2"), np.inf)


@pytest.fixture(scope="module", params=["l2", "ip", "cosine"])
def written(request, tmp_path_factory):
    options = {"hasher": hi.BAE(N_BITS, train_size=2000), "metric": request.param}
    options |= {"store_vectors": True, "attributes": {"tenth": np.arange(N_ROWS) % 10}}
    return Written(hi.build(ROWS, tmp_path_factory.mktemp("written") / "index", **options))


def test_quantised_rows_are_within_their_errors(written):
    moved = np.linalg.norm(written.rows - written.standardised(ROWS[written.place_rows]), axis=1)
    assert (moved <= 1.001 * written.errors).all()


def test_each_row_has_a_place_beside_near_rows(written):
    assert written.row_places[written.place_rows].tolist() == list(range(N_ROWS))
    assert np.mean(np.diff(written.place_lists[:, 0]) == 0) > 0.3  # chance gives 0.003


def test_each_row_is_an_entry_of_two_lists(written):
    lists, is_real = written.place_lists, written.entry_places != NO_ROW
    entries = np.column_stack([written.slot_lists, written.entry_places])[is_real].tolist()
    assert entries == sorted(
        [each, place] for place, own in enumerate(lists.tolist()) for each in own
    )
    assert (lists[:, 0] != lists[:, 1]).all()
    sizes = np.bincount(lists.ravel(), minlength=len(written.points))
    np.testing.assert_array_equal(sizes, written.list_sizes)
    distances = written.distances_to_lists(written.rows)
    own = distances[np.arange(N_ROWS), lists[:, 0]]
    assert np.mean(own <= 1.01 * distances.min(axis=1)) > 0.97
    counts = np.bincount(lists[:, 0], minlength=len(sizes))
    radii = np.sqrt(np.bincount(lists[:, 0], own**2, len(sizes)) / counts.clip(1))
    np.testing.assert_allclose(written.list_radii[counts > 4], radii[counts > 4], rtol=0.03)


def test_an_entry_estimates_its_key_to_within_its_error(written):
    codes, offsets, scales, errors = oracle.block_entries(written.list_blocks)
    is_real = written.entry_places != NO_ROW
    assert (offsets[~is_real] > 1e38).all()
    places = written.entry_places[is_real]
    numbers, rows = written.place_rows[places], written.rows[places]
    np.testing.assert_array_equal(codes[is_real, :6], written.codes[numbers])
    bits = np.unpackbits(codes[is_real], axis=1, count=N_BITS)
    decoded = (written.decoder_origin + bits @ written.decoder_directions) * scales[is_real, None]
    np.testing.assert_allclose(errors[is_real], np.linalg.norm(rows - decoded, axis=1), rtol=0.01)
    if written.metric == "ip":
        assert not offsets[is_real].any()
        return
    # The estimate is exact for a query a quarter of the way from the centroid to the row.
    queries = 0.75 * written.points[written.slot_lists[is_real]] + 0.25 * rows
    estimates = offsets[is_real] + (queries * (queries - 2 * decoded)).sum(axis=1)
    np.testing.assert_allclose(estimates, ((queries - rows) ** 2).sum(axis=1), atol=0.01)


def test_routing_finds_the_nearest_centroids(written):
    centroids = written.index._snapshot.segments[0].inverted_file.centroids
    if written.metric == "ip":
        pytest.skip("the stored centroids are ranked by product, and a router goes by distance")
    router = Router(centroids, written.list_sizes > 0, written.index.hasher)
    queries = written.standardised(QUERIES).astype(np.float32)
    for count in (1, 6, 100):
        chosen = router(read_only(queries), count)
        assert (np.diff(np.sort(chosen)) > 0).all() and written.list_sizes[chosen].all()
        assert oracle.recall_of(chosen, written.distances_to_lists(queries)) > 0.93


def test_links_lead_to_near_rows_and_back(written):
    links = written.links.astype(np.int64)
    ordered = np.sort(links)
    assert ((np.diff(ordered) > 0) | (ordered[:, 1:] == NO_ROW)).all()
    assert (links[:, :8] < N_ROWS).all() and (links != np.arange(N_ROWS)[:, None]).all()
    placed = ROWS[written.place_rows]
    distances = oracle.true_distances(placed[::40], placed, written.metric)
    np.fill_diagonal(distances[:, ::40], np.inf)
    assert oracle.recall_of(links[::40, :8], distances) > 0.5  # chance gives 0.001
    for row, own in enumerate(links[:300].tolist()):
        givers = set(np.flatnonzero((links[:, :8] == row).any(axis=1))) - set(own[:8])
        back = set(own[8:]) - {NO_ROW}
        assert back <= givers and len(back) == min(8, len(givers))


def test_a_higher_target_takes_no_less_confidence(written):
    assert (np.diff(written.calibration_confidences) >= 0).all()
    assert (written.calibration_recalls >= written.calibration_targets - 1e-6).all()


DAMAGES = {
    "random": lambda rng, content: rng.integers(0, 256, len(content), dtype=np.uint8),
    "sprinkled": lambda rng, content: np.where(rng.random(len(content)) < 0.02, 127, content),
    "zeros": lambda rng, content: np.zeros_like(content),
    "huge": lambda rng, content: np.full_like(content, 127),
    "hugely negative": lambda rng, content: np.full_like(content, 254),
    "NaN": lambda rng, content: np.full_like(content, 255),
    "infinite": lambda rng, content: np.resize(np.uint8([128, 127, 0, 0]), len(content)),
}


@pytest.mark.parametrize(
    "name",
    ["entry_places", "list_blocks", "place_lists", "row_places", "links", "quantised", "vectors"],
)
@pytest.mark.parametrize("written", ["l2", "ip"], indirect=True)
def test_damage_to_a_large_array_cannot_crash_or_hang_a_search(
    written, name, tmp_path, monkeypatch
):
    monkeypatch.setattr(parts, "SMALL_FILE", 0)
    path, rng = shutil.copytree(written.index.path, tmp_path / "i"), np.random.default_rng(0)
    (chunk,) = path.glob(f"segment-*/{name}/0*")
    content = np.fromfile(chunk, np.uint8)
    for damage in DAMAGES.values():
        damage(rng, content).astype(np.uint8).tofile(chunk)
        with hi.open(path, threads=1) as index:
            for where in (None, "tenth < 4", "tenth < 8"):
                for k, recall in (10, 0.9), (100, 0.99), (3, 1):
                    ids = index.search(QUERIES[:3], k, recall=recall, where=where).ids
                    assert -1 <= ids.min() <= ids.max() < N_ROWS
            with pytest.raises(DamagedIndexError, match=name):
                index.verify()


def test_damage_to_what_steers_a_search_is_refused_on_opening(written, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "SMALL_FILE", 0)
    path = shutil.copytree(written.index.path, tmp_path / "i")
    patterns = "centroid*", "group_blocks", "list_sizes", "list_radii", "calibration_*"
    chunks = [chunk for pattern in patterns for chunk in path.glob(f"segment-*/{pattern}/0*")]
    assert len(chunks) >= 10
    for chunk in chunks:
        content = chunk.read_bytes()
        chunk.write_bytes(bytes([content[0] ^ 1]) + content[1:])
        with pytest.raises(DamagedIndexError, match=chunk.parent.name):
            hi.open(path)
        chunk.write_bytes(content)


def test_scouts_find_the_groups_that_near_rows_need(tmp_path, monkeypatch):
    monkeypatch.setattr(centroid_stages, "_MANY_BLOCKS", 0)
    monkeypatch.setattr(centroid_stages, "_NEAR_ROWS", 200)
    rows = np.random.default_rng(0).random((60_000, 3), np.float32)
    index = hi.build(rows, tmp_path / "i", hasher=hi.LSH(64), store_vectors=True)
    segment = index._snapshot.segments[0]
    whole, steps, *_ = oracle.quantised_parts(segment.quantised.values[::50], 3)
    points, point_steps, *_ = oracle.quantised_parts(segment.inverted_file.centroids.quantised, 3)
    distances = oracle.true_distances(whole * steps[:, None], points * point_steps[:, None], "l2")
    distances[:, segment.inverted_file.lists.sizes == 0] = np.inf
    own = np.take_along_axis(distances, segment.inverted_file.lists.place_lists[::50, :1], 1)
    assert np.mean(own[:, 0] <= 1.1 * distances.min(axis=1)) > 0.9
