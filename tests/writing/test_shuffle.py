"""The sort by way of the disk, against a sort in memory."""

import numpy as np
import pytest

from hashindex.store.draft import Draft
from hashindex.store.output import Output
from hashindex.writing.shuffle import Shuffle, rows_of_run


@pytest.mark.usefixtures("skip_syncing")
@pytest.mark.parametrize("seed", range(12))
def test_buckets_come_back_whole_and_in_order(tmp_path, seed):
    rng, draft = np.random.default_rng(seed), Draft(tmp_path, "segment-0")
    n, width, run_size, n_buckets = map(int, rng.integers([1, 1, 500, 1], [30_000, 5, 9_000, 40]))
    records = rng.integers(2**32, size=(n, width), dtype=np.uint32)
    buckets = (n_buckets * rng.random(n) ** (1 + seed)).astype(int)
    shuffle = Shuffle.create(draft, "records", records.shape, run_size, n_buckets)
    for start in rng.permutation(range(0, n, run_size)).tolist():
        output, run = Output(), slice(start, start + run_size)
        shuffle.write(output, start, buckets[run], records[run])
        draft.accept(output.close())
    assert shuffle.bucket_sizes().tolist() == np.bincount(buckets, minlength=n_buckets).tolist()
    for first, stop in np.sort(rng.integers(n_buckets + 1, size=(5, 2))).tolist():
        max_bytes = int(rng.integers(200, 50_000))
        batches = [batch.tolist() for batch in shuffle.batches(first, stop, max_bytes)]
        assert all(0 < 4 * width * len(batch) <= max_bytes for batch in batches)
        wanted = [row for row in range(n) if first <= buckets[row] < stop]
        wanted.sort(key=lambda row: (row // run_size, buckets[row]))
        assert [record for batch in batches for record in batch] == records[wanted].tolist()


def test_a_run_grows_as_the_root_of_the_rows():
    assert rows_of_run(10**8, 200) == pytest.approx(2 * rows_of_run(25 * 10**6, 200), abs=2)
