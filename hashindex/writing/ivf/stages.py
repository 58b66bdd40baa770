"""Runs the stages of an inverted file in order. Each reads what the earlier ones wrote."""

from functools import partial

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.kernels.vectors.quantised import quantise
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.inverted_file import LEAST_ROWS
from hashindex.store.arrays.quantised import QuantisedRows
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.output import Output
from hashindex.writing.ivf.calibration import calibrate
from hashindex.writing.ivf.clustering import cluster
from hashindex.writing.ivf.files import Files, row_tasks
from hashindex.writing.ivf.linking import link
from hashindex.writing.ivf.listing import fill_lists
from hashindex.writing.new_segment import NewSegment

_RUN_BYTES = 4 * BATCH_BYTES  # that are written at once


def index_vectors(segment: NewSegment) -> None:
    assert segment.vectors
    vectors, hasher = segment.vectors.values, segment.hasher
    quantised = QuantisedRows.declare(segment.draft.create, segment.manifest, segment.n_rows).values
    work = partial(_quantise_rows, hasher.decoder_, vectors, quantised)
    segment.run("quantising", row_tasks(work, vectors, 2 * _RUN_BYTES + BATCH_BYTES))
    if segment.n_rows >= LEAST_ROWS:
        files = Files(hasher, vectors, quantised, segment.codes.packed)
        files = fill_lists(segment, files, cluster(segment, files))
        calibrate(segment, link(segment, files))


def _quantise_rows(
    decoder: Decoder, vectors: ArrayFile, target: ArrayFile, start: int, stop: int, output: Output
) -> None:
    for first, last in spans(stop, rows_within(_RUN_BYTES, target.shape[1]), start):
        parts = spans(last, rows_within(BATCH_BYTES // 4, 4 * vectors.shape[1]), first)
        rows = (np.asarray(vectors.read_rows(*span), np.float32) for span in parts)
        output.write(
            target, first, np.vstack([quantise(decoder.standardise(each)) for each in rows])
        )
