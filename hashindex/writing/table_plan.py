"""Chooses a segment's tables: how many, and which bits each one reads."""

import math

import numpy as np

MIN_ROWS = 2_048  # a scan of fewer rows is as quick as a lookup
_BUCKET_BITS = 3  # at least 8 rows a bucket: vector filters make a row cheaper than a probe
_MAX_AUTO_TABLES = 16
_MAX_KEY_BITS = 24
_SAMPLE_ROWS = 1_024
_RAREST_SHARE = 0.05  # a bit that almost never changes would only swell the buckets


def plan_tables(
    codes: np.ndarray, n_bits: int, tables: int | None
) -> tuple[np.ndarray, int] | None:
    """The [table, share] bit numbers and the length of a key, or None for no tables."""
    n_rows = len(codes)
    if tables == 0 or (tables is None and n_rows < MIN_ROWS):
        return None
    sample = codes[np.sort(np.random.default_rng(0).integers(n_rows, size=_SAMPLE_ROWS))]
    ones = np.unpackbits(sample, axis=1, count=n_bits).sum(axis=0, dtype=np.uint16) / _SAMPLE_ROWS
    balance = np.minimum(ones, 1 - ones)
    n_useful = int(np.count_nonzero(balance >= min(_RAREST_SHARE, balance.max() / 2)))
    row_bits = math.log2(n_rows)
    if tables is None:
        tables = min(_MAX_AUTO_TABLES, math.ceil(n_useful / (row_bits - _BUCKET_BITS)))
    tables = min(tables, n_bits)
    share = max(1, n_useful // tables)
    # In their own order the bits of a key and its sketch lie in few bytes, and are quick to read.
    bits = np.sort(np.argsort(-balance, kind="stable")[: tables * share])
    key_bits = max(1, min(share, int(row_bits) - _BUCKET_BITS, _MAX_KEY_BITS))
    return bits.astype(np.uint16).reshape(tables, share), key_bits
