"""Runs the stages of an inverted file in order. Each reads what the earlier ones wrote.

No stage holds more than a share of the rows, and each is many tasks.
"""

from hashindex.kernels.vectors.quantised import quantise
from hashindex.runtime.memory import rows_within
from hashindex.runtime.threads import spans
from hashindex.store.arrays.quantised import QuantisedRows
from hashindex.store.files import BATCH_BYTES
from hashindex.writing.ivf.calibration import calibrate
from hashindex.writing.ivf.centroids import refine
from hashindex.writing.ivf.clustering import cluster
from hashindex.writing.ivf.files import Files
from hashindex.writing.ivf.linking import link
from hashindex.writing.ivf.listing import fill_lists
from hashindex.writing.new_segment import NewSegment


def index_vectors(segment: NewSegment) -> None:
    assert segment.vectors
    quantised = QuantisedRows.declare(segment.draft.create, segment.manifest, segment.n_rows)
    files = Files(segment.hasher, segment.vectors.values, segment.codes.packed, quantised)
    if quantised.row_places is None:
        _quantise_in_order(segment, files)
        return
    clustering, codes = cluster(segment, files)
    files, near_lists = fill_lists(segment, files, refine(segment, files, clustering), codes)
    calibrate(segment, link(segment, files, near_lists))


def _quantise_in_order(segment: NewSegment, files: Files) -> None:
    for start, stop in spans(files.n_rows, rows_within(BATCH_BYTES, 4 * files.width)):
        rows = files.standardised(files.vectors.read_rows(start, stop))
        segment.draft.write(files.quantised.values, start, quantise(rows, start))
