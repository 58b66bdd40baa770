"""Hashers as scikit-learn's transformers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import hashindex as hi

VECTORS = np.random.default_rng(0).normal(size=(60, 6)).astype(np.float32)
TABLE = pd.DataFrame(VECTORS, index=range(500, 440, -1), columns=list("abcdef"))
# docs/methods.md lists these.
NOT_APPLICABLE = {
    "check_fit1d": "a 1-D array is one vector",
    "check_fit2d_predict1d": "a 1-D array is one vector",
    "check_dtype_object": "an array of Python objects is refused, not converted",
    "check_complex_data": "refused in other words",
    "check_estimators_empty_data_messages": "refused in other words",
    "check_n_features_in_after_fitting": "refused in other words",
}


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore:Skipping check")
@pytest.mark.parametrize("hasher", [hi.ASH(8), hi.LSH(8)], ids=["ash", "lsh"])
def test_the_estimator_checks_pass_but_for_those_listed(hasher):
    results = check_estimator(hasher, on_fail=None)
    failed = {each["check_name"] for each in results if each["status"] == "failed"}
    assert failed == NOT_APPLICABLE.keys()


@pytest.mark.parametrize(
    "rows", [VECTORS.astype(object), VECTORS * 1j, VECTORS[:, :0], VECTORS[:, :1]]
)
def test_what_the_listed_checks_want_refused_is_a_value_error(rows):
    with pytest.raises(ValueError, match=r"real numbers|dimension"):
        hi.LSH(8).fit(VECTORS).transform(rows)


def test_a_clone_is_unfitted_and_a_pipeline_sets_parameters():
    assert not clone(hi.ITQ(8).fit(VECTORS)).is_fitted
    pipeline = clone(make_pipeline(StandardScaler(), hi.DPH(objective="paper")))
    pipeline.set_params(dph__n_bits=16)
    assert pipeline.fit(VECTORS, np.arange(60)).transform(VECTORS).shape == (60, 2)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_pipeline_gives_the_frames_that_it_is_asked_for(library):
    pipeline = make_pipeline(StandardScaler(), hi.ITQ(20))
    expected = pipeline.fit_transform(TABLE)
    pipeline = clone(pipeline.set_output(transform=library.__name__))
    for frame in (pipeline.fit_transform(TABLE), pipeline.transform(TABLE)):
        assert isinstance(frame, library.DataFrame)
        assert frame.to_numpy().dtype == np.uint8 and np.array_equal(frame.to_numpy(), expected)
        assert list(frame.columns) == ["itq0", "itq1", "itq2"]
        assert list(frame.columns) == list(pipeline.get_feature_names_out())
        assert library is pl or frame.index.equals(TABLE.index)


def test_a_column_of_vectors_is_hashed_beside_other_columns():
    table = pd.DataFrame({"embedding": list(VECTORS), "year": 2024}, index=TABLE.index)
    columns = make_column_transformer((hi.LSH(16), ["embedding"]), remainder="passthrough")
    frame = columns.set_output(transform="pandas").fit_transform(table)
    assert list(frame.columns) == ["lsh__lsh0", "lsh__lsh1", "remainder__year"]
    assert np.array_equal(frame.iloc[:, :2], hi.LSH(16).fit_transform(VECTORS))


def test_the_global_setting_counts_unless_the_hasher_has_its_own(tmp_path):
    hasher = hi.LSH(16).fit(VECTORS)
    with config_context(transform_output="pandas"):
        assert isinstance(hasher.set_output().transform_queries(TABLE.iloc[0]), pd.DataFrame)
        index = hi.build(VECTORS, tmp_path / "x.hx", hasher=hasher)
        assert index.search(VECTORS[7], k=1).distances.tolist() == [[0]]
        assert isinstance(hasher.set_output(transform="default").transform(TABLE), np.ndarray)
    with pytest.raises(hi.InputError, match="one of default, pandas, polars"):
        hasher.set_output(transform="arrow")
    with pytest.raises(hi.NotFittedError):
        hi.LSH().get_feature_names_out()
