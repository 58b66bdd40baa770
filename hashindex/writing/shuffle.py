"""Sorts more records than memory holds into buckets, by way of the disk.

Each task of one stage writes a *run*: its own records, sorted by bucket. A task of a later stage
reads its buckets' piece of every run. So each record is written once and read once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hashindex.runtime.memory import returnable_zeros, rows_within
from hashindex.runtime.threads import spans
from hashindex.store.draft import Draft
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output

MOST_BUCKETS = 2**16
_LEAST_RUN_BYTES = 8 * 2**20
_PIECE_BYTES = 2**16  # shorter reads would waste the disk's time


def rows_of_run(n_rows: int, row_bytes: int) -> int:
    """The most rows whose records a task should hold. It grows as the root of all of them, so that
    a run's piece for each of as many tasks stays long."""
    return rows_within(
        max(_LEAST_RUN_BYTES, math.isqrt(n_rows * row_bytes * _PIECE_BYTES)), row_bytes
    )


@dataclass(frozen=True)
class Shuffle:
    records: ArrayFile  # [record, word]
    starts: ArrayFile  # [run, bucket + 1]: the record at which each piece starts
    run_size: int

    @classmethod
    def create(
        cls, draft: Draft, name: str, shape: tuple[int, int], run_size: int, n_buckets: int
    ) -> Shuffle:
        """`shape` counts the records, and the uint32 words of each."""
        assert n_buckets <= MOST_BUCKETS
        starts = draft.scratch(
            f"{name}_starts", "uint32", (-(-shape[0] // run_size), n_buckets + 1)
        )
        return cls(draft.scratch(name, "uint32", shape), starts, run_size)

    def write(self, output: Output, first: int, buckets: np.ndarray, records: np.ndarray) -> None:
        """The run from record `first`. Each bucket's records keep their order."""
        order = buckets.astype(np.uint16).argsort(kind="stable")
        for start, stop in spans(len(order), rows_within(BATCH_BYTES, records[0].nbytes)):
            output.write(self.records, first + start, records.take(order[start:stop], axis=0))
        sizes = np.bincount(buckets, minlength=self.starts.shape[1] - 1)
        output.write(self.starts, first // self.run_size, first + np.append(0, sizes.cumsum()))

    def bucket_sizes(self) -> np.ndarray:
        return np.diff(self.starts.read().sum(axis=0, dtype=np.int64))

    def batches(self, first: int, stop: int, max_bytes: int = BATCH_BYTES) -> Iterator[np.ndarray]:
        """The records of some buckets, run after run. A batch lasts until the next is asked for."""
        pieces = self.starts.read()[:, [first, stop]].astype(np.int64)
        size = min(rows_within(max_bytes, 4 * self.records.shape[1]), np.diff(pieces).sum())
        batch, count = returnable_zeros((size, self.records.shape[1]), np.uint32), 0
        with self.records.reading() as read_into:
            for start, end in pieces.tolist():
                while taken := min(end - start, size - count):
                    read_into(batch[count : count + taken], start)
                    start, count = start + taken, count + taken
                    if count == size:
                        yield batch
                        count = 0
        if count:
            yield batch[:count]
