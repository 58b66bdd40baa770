"""Runs the stages of an inverted file in order. Each reads what the earlier ones wrote."""

from functools import partial

import numpy as np

from hashindex.hashers.decoder import Decoder
from hashindex.kernels.vectors.quantised import quantise
from hashindex.store.arrays.inverted_file import LEAST_ROWS
from hashindex.store.arrays.quantised import QuantisedRows
from hashindex.store.files import ArrayFile
from hashindex.writing.ivf.calibration import calibrate
from hashindex.writing.ivf.clustering import cluster
from hashindex.writing.ivf.files import FILLING_BYTES, Files, fill_rows, row_tasks
from hashindex.writing.ivf.linking import link
from hashindex.writing.ivf.listing import fill_lists
from hashindex.writing.new_segment import NewSegment


def index_vectors(segment: NewSegment) -> None:
    assert segment.vectors
    vectors, hasher = segment.vectors.values, segment.hasher
    quantised = QuantisedRows.declare(segment.draft.create, segment.manifest, segment.n_rows).values
    work = partial(fill_rows, partial(_quantised_rows, hasher.decoder_, vectors), quantised)
    segment.run("quantising", row_tasks(work, vectors, FILLING_BYTES))
    if segment.n_rows >= LEAST_ROWS:
        files = Files(hasher, vectors, quantised, segment.codes.packed)
        files = fill_lists(segment, files, cluster(segment, files))
        calibrate(segment, link(segment, files))


def _quantised_rows(decoder: Decoder, vectors: ArrayFile, start: int, stop: int) -> np.ndarray:
    return quantise(decoder.standardise(np.asarray(vectors.read_rows(start, stop), np.float32)))
