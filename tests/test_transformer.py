"""KNeighborsTransformer, with the libraries that take one."""

import gc
import pickle

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE, Isomap, trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import hashindex as hi

pytestmark = pytest.mark.usefixtures("skip_syncing")
ROWS, CLASSES = make_blobs(300, 10, centers=3, random_state=0)


def test_the_checks_of_scikit_learn_pass():
    check_estimator(hi.KNeighborsTransformer(), on_skip=None)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_the_graph_is_that_of_scikit_learn(metric, mode):
    options = {"n_neighbors": 7, "metric": metric, "mode": mode}
    ours, theirs = hi.KNeighborsTransformer(**options), neighbors.KNeighborsTransformer(**options)
    for call in (
        lambda each: each.fit_transform(ROWS[:250]),
        lambda each: each.transform(ROWS[250:]),
        lambda each: each.kneighbors_graph(mode=mode),
    ):
        found, expected = call(ours), call(theirs)
        assert (found.format, found.shape) == ("csr", expected.shape)
        assert np.array_equal(found.indptr, expected.indptr)
        assert np.array_equal(found.indices, expected.indices)
        assert np.allclose(found.data, expected.data, atol=1e-5)


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
def test_estimators_take_the_graph():
    def after_graph(estimator):
        return make_pipeline(hi.KNeighborsTransformer(n_neighbors=31), estimator)

    tsne = TSNE(metric="precomputed", perplexity=10, init="random", max_iter=400, random_state=0)
    assert trustworthiness(ROWS, after_graph(tsne).fit_transform(ROWS)) > 0.9
    one_blob = ROWS[CLASSES == 0]
    embedded = after_graph(Isomap(n_neighbors=30, metric="precomputed")).fit_transform(one_blob)
    assert np.allclose(
        abs(embedded), abs(Isomap(n_neighbors=30).fit_transform(one_blob)), atol=1e-3
    )


def test_dbscan_takes_the_graph():
    steps = hi.KNeighborsTransformer(n_neighbors=30), DBSCAN(eps=5, metric="precomputed")
    assert adjusted_rand_score(CLASSES, make_pipeline(*steps).fit_predict(ROWS)) > 0.99


def test_scanpy_takes_the_transformer():
    scanpy = pytest.importorskip("scanpy")
    ours, theirs = (scanpy.AnnData(ROWS.astype(np.float32)) for _ in range(2))
    scanpy.pp.neighbors(ours, transformer=hi.KNeighborsTransformer(n_neighbors=15))
    scanpy.pp.neighbors(theirs, transformer=neighbors.KNeighborsTransformer(n_neighbors=15))
    for name in ("distances", "connectivities"):
        assert ours.obsp[name].nnz > 4_000 and abs(ours.obsp[name] - theirs.obsp[name]).max() < 1e-3


def test_umap_takes_the_neighbors():
    umap = pytest.importorskip("umap")
    distances, numbers = hi.KNeighborsTransformer(n_neighbors=15).fit(ROWS).kneighbors(ROWS)
    model = umap.UMAP(n_neighbors=15, precomputed_knn=(numbers, distances), random_state=0)
    assert trustworthiness(ROWS, model.fit_transform(ROWS)) > 0.9


def test_a_pickle_outlives_the_temporary_index():
    transformer = hi.KNeighborsTransformer().fit(ROWS)
    folder, saved = transformer._index.path.parent, pickle.dumps(transformer)
    expected = transformer.transform(ROWS)
    del transformer
    gc.collect()
    assert not folder.exists()
    assert (pickle.loads(saved).transform(ROWS) != expected).nnz == 0


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="euclidean"):
        hi.KNeighborsTransformer(metric="manhattan").fit(ROWS)
    with pytest.raises(ValueError, match="lower n_neighbors"):
        hi.KNeighborsTransformer(n_neighbors=5).fit_transform(ROWS[:5])
