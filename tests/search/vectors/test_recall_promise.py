"""A recall target holds for queries and rows that are unlike those the index was calibrated on."""

import shutil
from functools import partial

import numpy as np
import pytest
from oracle import recall_of, true_distances

import hashindex as hi

METRICS = ("l2", "cosine", "ip")
TARGETS = (0.9, 0.95, 0.99)
N_ROWS, N_QUERIES, WIDTH = 20_000, 200, 32
SPREADS = np.arange(1, WIDTH + 1) ** -0.35


def shots(rng, centres, count):
    rows = centres[rng.integers(len(centres), size=count)]
    return (rows + 0.6 * SPREADS * rng.normal(size=rows.shape)).astype(np.float32)


class Corpus:
    """Shots of identities. Under ip they have an offset and uneven lengths, as items do."""

    def __init__(self, folder, metric, store_vectors):
        rng, self.metric = np.random.default_rng(0), metric
        self.centres = SPREADS * rng.normal(size=(2_000, WIDTH))
        rows = shots(rng, self.centres, N_ROWS + N_QUERIES)
        if metric == "ip":
            rows += 2 * SPREADS * rng.normal(size=WIDTH)
            rows *= rng.lognormal(size=(len(rows), 1))
        self.rows, self.held_out = rows[:N_ROWS], rows[N_ROWS:]
        np.save(folder / "rows.npy", self.rows)
        self.path = folder / "index.hx"
        hi.build(folder / "rows.npy", self.path, metric=metric, store_vectors=store_vectors).close()


@pytest.fixture(scope="module", params=METRICS)
def corpus(request, tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("promise"), request.param, True)


@pytest.fixture
def index(corpus, tmp_path):
    with hi.open(shutil.copytree(corpus.path, tmp_path / "copy.hx")) as index:
        yield index


def assert_promise(search, distances, k=10):
    recalls = [recall_of(search(k=k, recall=target).ids, distances) for target in TARGETS]
    assert (np.array(recalls) >= np.array(TARGETS) - 0.02).all(), recalls


KINDS = {
    "held out": lambda rng, corpus: corpus.held_out,
    "other identities": lambda rng, _: shots(rng, SPREADS * rng.normal(size=(999, WIDTH)), 200),
    "means of 5": lambda _, corpus: corpus.rows[: 5 * N_QUERIES].reshape(-1, 5, WIDTH).mean(1),
    "opposites": lambda _, corpus: -corpus.held_out,
    "strong where rows are weak": lambda _, corpus: corpus.held_out[:, ::-1],
    "across a gap": lambda rng, corpus: corpus.held_out / 2 + np.float32(rng.normal(size=WIDTH)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_queries_of_another_kind(corpus, index, kind):
    queries = KINDS[kind](np.random.default_rng(1), corpus)
    distances = true_distances(queries, corpus.rows, corpus.metric)
    for k in (1, 10, 100):
        assert_promise(partial(index.search, queries), distances, k)


def test_one_query_a_call_finds_what_a_batch_does(corpus, index):
    queries = KINDS["other identities"](np.random.default_rng(1), corpus)
    alone = np.vstack([index.search(query, recall=0.9).ids for query in queries])
    assert np.array_equal(alone, index.search(queries, recall=0.9).ids)


@pytest.mark.parametrize("share", [0.9, 0.5, 0.05])
@pytest.mark.parametrize("is_related", [False, True])
def test_filters(corpus, index, share, is_related):
    """A related filter keeps the side of the rows that the queries are not on."""
    queries = corpus.held_out.copy()
    queries[:, 0] = np.abs(queries[:, 0])
    keys = corpus.rows[:, 0] if is_related else np.random.default_rng(1).random(N_ROWS)
    is_allowed = keys < np.quantile(keys, share)
    distances = np.where(is_allowed, true_distances(queries, corpus.rows, corpus.metric), np.inf)
    assert_promise(partial(index.search, queries, allow=np.flatnonzero(is_allowed)), distances)


def test_deleting_the_neighbours_of_the_queries(corpus, index):
    distances = true_distances(corpus.held_out, corpus.rows, corpus.metric)
    nearest = np.unique(distances.argpartition(25)[:, :25])
    index.delete(nearest)
    distances[:, nearest] = np.inf
    assert_promise(partial(index.search, corpus.held_out), distances)


def test_rows_of_a_rare_kind_are_found_before_and_after_a_merge(corpus, index, tmp_path):
    rng = np.random.default_rng(1)
    rare = np.float32(rng.normal(size=(600, 4)) @ (SPREADS[::-1] * rng.normal(size=(4, WIDTH))))
    queries, added = rare[:N_QUERIES], rare[N_QUERIES:]
    np.save(tmp_path / "added.npy", added)
    index.add(tmp_path / "added.npy")
    distances = true_distances(queries, np.vstack([corpus.rows, added]), corpus.metric)
    assert_promise(partial(index.search, queries), distances)
    index.compact()
    assert_promise(partial(index.search, queries), distances)
    if corpus.metric != "ip":
        assert index.search(added, k=1, recall=0.9).ids[:, 0].tolist() == [
            *range(N_ROWS, N_ROWS + len(added))
        ]


def test_a_higher_target_never_gives_less(corpus, index):
    queries = np.vstack([make(np.random.default_rng(1), corpus)[:50] for make in KINDS.values()])
    targets = (0.5, 0.8, 0.9, 0.95, 0.97, 0.99, 0.999, 1)
    distances = np.array([index.search(queries, recall=target).distances for target in targets])
    assert (np.diff(distances, axis=0) <= 1e-6 * np.abs(distances[1:])).all()


@pytest.mark.parametrize("corpus", ["l2", "cosine"], indirect=True)
def test_a_stored_row_finds_itself(corpus, index):
    found = index.search(corpus.rows[::5], k=1, recall=0.9)
    assert np.array_equal(found.ids[:, 0], np.arange(0, N_ROWS, 5))
    assert np.abs(found.distances).max() < 1e-6
