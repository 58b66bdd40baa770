"""What the vector engine's kernels read and work in, as tuples that are passed in bundles.

Rows are compared by *keys*, in the hasher's standardised space. A key is the squared distance, or
under the inner product −2 times the product with the query's direction. A code gives an *estimate*
of a key, whose error is usually in proportion to its *spread*.

Quantised rows lie in an order that keeps near ones together. Lists, links and masks name a row by
its *place* in that order.
"""

from typing import Annotated, NamedTuple

import numpy as np

from hashindex.kernels.bundles import ByteRows, Bytes, Doubles, Floats, NumberRows, Numbers, Words

MOST_ROUNDS = 32
NO_ROW = np.uint32(2**32 - 1)  # pads entries and links

# The scalars of the query in hand.
STATE = np.dtype(
    [
        ("to_key", np.float64),  # with `key_origin`, turns a true distance into a key
        ("key_origin", np.float64),
        ("remoteness", np.float64),
        ("total", np.int64),  # of its bytes
        ("n_opened", np.int64),  # groups
        ("n_refined", np.int64),  # centroids
        ("n_kept", np.int64),  # entries
        ("n_measured", np.int64),  # rows
        ("step", np.float32),  # its terms, as a quantised row has them
        ("squares", np.float32),
        ("error", np.float32),
        ("unit", np.float32),  # of its tables
        ("base", np.float32),
        ("rounding", np.float32),  # what the tables add to a spread
        ("bound", np.float32),  # the k-th least key so far
        ("least_noise", np.float32),  # of an estimate, in spreads
        ("row_misses", np.float32, (3,)),  # the number, sum and sum of squares of checked
        ("list_misses", np.float32, (3,)),  # estimates' errors, in spreads
        ("nearest", np.float32),  # the least key of a probed list
        ("radius_sum", np.float32),  # over the probed entries, of their lists' radii
        ("n_entries", np.float32),
        ("is_cold", np.bool_),  # whether to ask for each stage's pages first
    ],
    align=True,
)


class Rows(NamedTuple):
    """A segment's rows, as the last two stages measure them."""

    metric: int
    mean: Doubles
    scale: float
    quantised: ByteRows  # by place
    singles: Annotated[np.ndarray, np.float32, 2]  # the vectors by row, or else empty
    halves: Annotated[np.ndarray, np.int16, 2]  # the same as float16; both may be empty
    first_position: int


class Routes(NamedTuple):
    """What leads a query to lists. They come in groups of 16, of which some may be empty."""

    directions: ByteRows  # the decoder's, quantised: one for each bit of a block's codes
    direction_steps: Floats
    origin: Floats  # what a code of half-set bits decodes to
    group_blocks: ByteRows  # an entry for the mean of each group's centroids
    # Those of them that a query scores: all, unless it is known to be near some.
    ranked_blocks: Numbers
    group_shifts: Floats  # the least of each group's shifts
    centroid_blocks: ByteRows  # a block for each group
    centroids: ByteRows  # quantised
    shifts: Floats  # added to a list's key to give its place in the order; FAR if it is empty


class Lists(NamedTuple):
    """The inverted lists and links of some `Rows`, under one row mask."""

    radii: Floats  # the root of the mean squared distance from a centroid to its own rows
    sizes: Floats  # in allowed entries
    n_entries: float  # their sum
    starts: Numbers  # each list's first block
    blocks: ByteRows
    entry_places: Numbers
    links: NumberRows  # without columns, there are none
    allowed: Words  # a mask of places; empty for all
    has_only_allowed: int  # whether the blocks hold no entry that the mask forbids


class Effort(NamedTuple):
    depth: int  # how many hits the search works for
    first_probes: float  # the lists of the first round
    confidence: float  # at which it stops
    n_rounds: int
    room: int  # for measured rows; four times as many entries can be kept
    must_finish: int  # whether a query that runs out of rounds or room gets no hits
    usual_remoteness: float  # of held-out rows
    # In a calibration, the true neighbours; the search stops when it has them all.
    wanted: Numbers = np.empty(0, np.uint32)
    # For each query, any lists that were chosen for it earlier, the nearest first.
    given_lists: NumberRows = np.empty((0, 0), np.uint32)


class Search(NamedTuple):
    rows: Rows
    routes: Routes
    lists: Lists
    effort: Effort


class Workspace(NamedTuple):
    """One thread's memory. Arrays may be longer than a search needs."""

    state: Annotated[np.ndarray, STATE, 1]
    wide: Doubles  # the query; of length 1 under cosine
    row: Floats  # standardised
    octets: Bytes  # quantised, as signed bytes
    weights: Floats
    tables: Bytes
    # For each group:
    closed: Floats  # its shifted estimate until its centroids are scored, and then FAR
    opened: Numbers
    # For each list of an opened group, by its slot:
    list_keys: Floats
    list_spreads: Floats  # −1 once its key is measured
    waiting: Floats  # its shifted key until it is probed, and then FAR
    refined: Numbers  # the slots whose keys are measured
    # For each block that a round scans:
    due_blocks: Numbers
    due_lengths: Floats
    # For each entry that is kept as a candidate:
    kept_slots: Numbers
    estimates: Floats
    spreads: Floats
    # For each entry or centroid that is taken to be measured:
    taken_estimates: Floats
    taken_spreads: Floats
    # For each measured row:
    measured: Numbers
    keys: Floats
    errors: Floats  # the most that its key can be wrong by
    unexpanded: Floats  # its key until its links are followed, and then FAR
    is_measured: Words  # a mask of places
    # For each round of the last query:
    confidences: Floats
    counts: Numbers  # of the rows measured by its end
    # For any stage's use:
    picked: Numbers
    values: Floats
    others: Floats
    rest: Floats
    errors_and_steps: Floats
    squares: Floats
    best_distances: Floats
    best_positions: Annotated[np.ndarray, np.int64, 1]
    unfinished: Numbers  # the queries of a call that got no hits
