"""What the stages of an inverted file hand to their tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hashindex.hashers.base import Hasher
from hashindex.learning.job import THREAD_BYTES
from hashindex.runtime.memory import returnable_zeros, rows_within
from hashindex.runtime.threads import spans
from hashindex.search.vectors.exact import ExactSearch, measurable_rows
from hashindex.search.vectors.lists import ListSearch
from hashindex.store import masks
from hashindex.store.arrays.inverted_file import Centroids, InvertedFile, InvertedLists, Links
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output
from hashindex.writing import tasks
from hashindex.writing.new_segment import NewSegment
from hashindex.writing.tasks import Task

_HELD_OUT_ROWS = 1_024
_RUN_BYTES = 4 * BATCH_BYTES  # that are written at once
FILLING_BYTES = _RUN_BYTES + 2 * BATCH_BYTES  # the memory of `fill_rows`


@dataclass(frozen=True)
class Files:
    """The segment so far. Its later groups are None until their stages have run."""

    hasher: Hasher
    vectors: ArrayFile
    quantised: ArrayFile
    codes: ArrayFile
    centroids: Centroids[ArrayFile] | None = None
    lists: InvertedLists[ArrayFile] | None = None
    links: Links[ArrayFile] | None = None

    def standardised(self, vectors: np.ndarray) -> np.ndarray:
        return self.hasher.decoder_.standardise(np.asarray(vectors, np.float32))

    def held_out(self) -> np.ndarray:
        """The rows that stand in for queries. Like those, they do not place centroids."""
        n_rows = self.vectors.shape[0]
        return np.random.default_rng(1).choice(n_rows, min(_HELD_OUT_ROWS, n_rows // 8), False)

    def search(self, mask: np.ndarray | None = None) -> ListSearch:
        """The real search, on what has been written."""
        decoder, codes = self.hasher.decoder_, self.codes.read()
        rows = measurable_rows(decoder, self.quantised.read(), self.vectors.read())
        exact = ExactSearch(rows, mask, len(codes) if mask is None else masks.count_rows(mask))
        file = InvertedFile(*(mapped(group) for group in (self.centroids, self.lists, self.links)))
        return ListSearch(exact, file, codes, decoder)


def mapped(group: Any) -> Any:
    """A group of files as the same group of arrays."""
    return group and type(group)(*(file.read() for file in vars(group).values()))


def row_tasks(
    work: Callable[[int, int, Output], None],
    file: ArrayFile,
    n_bytes: int,
    maps_files: bool = False,
) -> list[Task]:
    """A task for each run of a file's rows. Each takes `n_bytes` of memory."""
    n_rows = file.shape[0]
    runs = spans(n_rows, tasks.task_rows(n_rows, file.size // n_rows, 1))
    return [Task(f"{a} {b}", b - a, partial(work, a, b), maps_files, n_bytes) for a, b in runs]


def gathered(
    rows_of: Callable[[int, int], np.ndarray], n_rows: int, width: int, dtype: str, first: int = 0
) -> np.ndarray:
    """`rows_of(first, first + n_rows)`, worked out in parts whose temporaries are small."""
    whole = returnable_zeros((n_rows, width), dtype)
    for start, stop in spans(n_rows, rows_within(BATCH_BYTES // 8, whole[:1].nbytes)):
        whole[start:stop] = rows_of(first + start, first + stop)
    return whole


def fill_rows(
    rows_of: Callable[[int, int], np.ndarray],
    file: ArrayFile,
    start: int,
    stop: int,
    output: Output,
) -> None:
    """Write `rows_of(start, stop)` to those rows of a file."""
    for first, last in spans(stop, rows_within(_RUN_BYTES, file.size // file.shape[0]), start):
        output.write(file, first, gathered(rows_of, last - first, file.shape[1], file.dtype, first))


def run_alone(
    segment: NewSegment,
    stage: str,
    work: Callable[[int, Output], Any],
    thread_bytes: int = THREAD_BYTES,
) -> Any:
    """Run a stage that is one task, which is told how many threads it may use."""
    resources = segment.resources.for_rows(segment.n_rows)
    threads = resources.threads_within(thread_bytes) if resources.executor is None else 1
    return segment.run(stage, [Task("all", segment.n_rows, partial(work, threads), True)])[0]
