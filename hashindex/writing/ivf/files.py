"""What the stages of an inverted file hand to their tasks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.kernels.vectors.layout import Rows
from hashindex.kernels.vectors.quantised import rounded_vectors
from hashindex.runtime.paging import Paging
from hashindex.search.vectors.exact import ExactSearch, measurable_rows
from hashindex.search.vectors.lists import ListSearch
from hashindex.search.vectors.places import AllowedPlaces
from hashindex.store import masks
from hashindex.store.arrays.inverted_file import Centroids, InvertedFile, InvertedLists, Links
from hashindex.store.arrays.quantised import QuantisedRows
from hashindex.store.files import ArrayFile
from hashindex.store.output import Output
from hashindex.writing import shuffle, tasks
from hashindex.writing.tasks import Task

_HELD_OUT_ROWS = 1_024
_MOST_RUNS = 4_096  # where memory allows, since a shuffle's pieces number their square
SPARE_BYTES = 16 * 2**20  # for a task's batches and their temporaries


@dataclass(frozen=True)
class Files:
    """The segment so far. Its later groups are None until their stages have run."""

    hasher: Hasher
    vectors: ArrayFile
    codes: ArrayFile
    quantised: QuantisedRows[ArrayFile]
    centroids: Centroids[ArrayFile] | None = None
    lists: InvertedLists[ArrayFile] | None = None
    links: Links[ArrayFile] | None = None

    @property
    def n_rows(self) -> int:
        return self.vectors.shape[0]

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    def standardised(self, vectors: np.ndarray) -> np.ndarray:
        return self.hasher.decoder_.standardise(np.asarray(vectors, np.float32))

    def rounded(self, start: int, stop: int) -> np.ndarray:
        """The standardised vectors at some places, as their quantised rows have them."""
        return rounded_vectors(self.quantised.values.read_rows(start, stop), self.width)

    def held_out(self) -> np.ndarray:
        """The rows that stand in for queries. Like those, they do not place centroids."""
        count = min(_HELD_OUT_ROWS, self.n_rows // 8)
        return np.random.default_rng(1).choice(self.n_rows, count, False)

    def run_rows(self, record_bytes: int) -> int:
        """The rows of one task, which holds this many bytes of records for each."""
        usual = max(tasks.task_rows(self.n_rows, 4 * self.width, 1), self.n_rows // _MOST_RUNS)
        return min(usual, shuffle.rows_of_run(self.n_rows, record_bytes))

    def search(self, mask: np.ndarray | None = None) -> ListSearch:
        """The real search, on what has been written."""
        rows, in_order, file = self._maps
        count = self.n_rows if mask is None else masks.count_rows(mask)
        allowed = AllowedPlaces(mask, count, in_order)
        exact = ExactSearch(rows._replace(quantised=in_order.values), allowed, Paging(False), False)
        return ListSearch(rows, exact, file, self.hasher.decoder_)

    @cached_property
    def _maps(self) -> tuple[Rows, QuantisedRows[np.ndarray], InvertedFile]:
        """The tasks of one process share them. In a new map, every page would fault again."""
        quantised, vectors = (
            file.read(scattered=True) for file in (self.quantised.values, self.vectors)
        )
        lists, links = mapped(self.lists, scattered=True), mapped(self.links, scattered=True)
        file = InvertedFile(mapped(self.centroids), lists, links)
        return (
            measurable_rows(self.hasher.decoder_, quantised, vectors),
            mapped(self.quantised),
            file,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, tuple(getattr(self, each.name) for each in fields(self))


def mapped(group: Any, scattered: bool = False) -> Any:
    """A group of files as the same group of arrays."""
    return group and type(group)(*(file.read(scattered) for file in vars(group).values()))


def span_tasks(
    work: Callable[[int, int, Output], None],
    spans: Iterable[tuple[int, int]],
    n_bytes: int,
    maps_files: bool = False,
) -> list[Task]:
    """A task for each span. Each holds `n_bytes`, beside its batches."""
    n_bytes += SPARE_BYTES
    return [Task(f"{a} {b}", b - a, partial(work, a, b), maps_files, n_bytes) for a, b in spans]
