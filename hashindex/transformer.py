"""A neighbour graph as a step of a scikit-learn pipeline."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import numpy as np

from hashindex.api import build
from hashindex.errors import InputError
from hashindex.index import Index
from hashindex.runtime.threads import thread_count
from hashindex.search.graph import sparse_rows
from hashindex.validation import import_extra, one_of, whole_number

import_extra("sklearn", "sklearn", "KNeighborsTransformer")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_METRICS = {"euclidean": "l2", "l2": "l2", "sqeuclidean": "l2", "cosine": "cosine"}
_MODES = ("distance", "connectivity")
_FLOATS = (np.float32, np.float64)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns rows into a sparse graph of their nearest fitted rows, as scikit-learn's class does.

    The index lies in a temporary folder for as long as the transformer lives. A pickle holds the
    fitted rows, from which the index is built again.

    Args:
        n_neighbors: The neighbours of a row. In "distance" mode one more is listed, since a
            fitted row is its own nearest.
        mode: "distance", or "connectivity" for ones.
        metric: "euclidean", "sqeuclidean" or "cosine".
        recall: The share of the true neighbours to find; 1 is exact.
        n_jobs: Threads. By default, and for −1, every core that the process may use.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(100, 8))
        >>> graph = hi.KNeighborsTransformer(n_neighbors=3).fit_transform(rows)
        >>> graph.shape, graph.nnz
        ((100, 100), 400)
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        metric: str = "euclidean",
        recall: float = 0.95,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.mode, self.metric = n_neighbors, mode, metric
        self.recall, self.n_jobs = recall, n_jobs

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_index"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fit_X" in state:
            self._index = self._built()

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows.

        Args:
            X: A dense matrix.
            y: Ignored.
        """
        whole_number(self.n_neighbors, "n_neighbors", 1)
        one_of(self.mode, "mode", _MODES)
        self.effective_metric_ = one_of(self.metric, "metric", _METRICS)
        self.effective_metric_params_: dict[str, Any] = {}
        self._fit_X = validate_data(self, X, dtype=_FLOATS)
        self.n_samples_fit_ = self._n_features_out = len(self._fit_X)
        self._index = self._built()
        return self

    def transform(self, X: Any) -> Any:
        """A CSR matrix [row of X, fitted row]. Each row's entries are stored from the nearest on.

        Args:
            X: A dense matrix.
        """
        is_distance = one_of(self.mode, "mode", _MODES) == "distance"
        return self.kneighbors_graph(X, self.n_neighbors + is_distance, self.mode)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and the numbers of the nearest fitted rows, each [row of X, neighbour].

        Args:
            X: A dense matrix. By default the fitted rows, each of which is then left out itself.
            n_neighbors: By default the transformer's own.
            return_distance: False returns only the numbers.
        """
        check_is_fitted(self)
        k = whole_number(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors", 1)
        rows = None if X is None else validate_data(self, X, dtype=_FLOATS, reset=False)
        if k + (rows is None) > self.n_samples_fit_:
            raise InputError(
                f"{k:,} neighbours are needed of n_samples = {self.n_samples_fit_:,} fitted rows; "
                "lower n_neighbors"
            )
        if rows is None:
            distances, numbers = self._index.neighbor_graph(k, recall=self.recall)
        else:
            distances, numbers = self._index.search(rows, k, recall=self.recall)
        distances = distances.astype(np.float64) ** (1 + (self.effective_metric_ == "sqeuclidean"))
        return (distances, numbers) if return_distance else numbers

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix.

        Args:
            X, n_neighbors: As for `kneighbors`.
            mode: "distance", or "connectivity" for ones.
        """
        is_distance = one_of(mode, "mode", _MODES) == "distance"
        distances, numbers = self.kneighbors(X, n_neighbors)
        values = distances if is_distance else np.ones_like(distances)
        return sparse_rows(values, numbers, self.n_samples_fit_)

    def _built(self) -> Index:
        threads = self.n_jobs
        if isinstance(threads, int) and threads < 0:  # as joblib counts
            threads = max(1, thread_count(None) + 1 + threads)
        folder, metric = tempfile.mkdtemp(prefix="hashindex-"), _METRICS[self.effective_metric_]
        try:
            path = Path(folder, "rows.hx")
            index = build(self._fit_X, path, metric=metric, store_vectors=True, threads=threads)
        except BaseException:
            _remove(folder, os.getpid())
            raise
        weakref.finalize(index, _remove, folder, os.getpid())
        return index


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves it to its parent
        shutil.rmtree(folder, ignore_errors=True)
