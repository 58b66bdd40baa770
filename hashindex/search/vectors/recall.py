"""What a search must do to reach a recall: as a segment's calibration says, or by a check."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from hashindex.store.arrays.cells import EFFORT_KS, EFFORT_RECALLS
from hashindex.store.segment import Segment
from hashindex.store.snapshot import Snapshot

_DELETED_COST = 2  # deletes may gather near the queries, so effort rises faster than their share


class Effort(NamedTuple):
    reach: float  # for `choose_cells`; infinite to scan every row
    least_rows: int  # to score by their codes
    usual_rows: int
    n_candidates: int  # to measure
    recall: float  # that held-out rows reached
    limit: float  # the k-th distance past which a query is unlike those rows


def calibrated_effort(segment: Segment, k: int, recall: float) -> Effort | None:
    """None without a calibration. Where it proves too little, every row is a candidate."""
    if (table := segment.part.get("efforts")) is None:
        return None
    level = bisect_left(EFFORT_RECALLS, recall)
    if level < len(EFFORT_RECALLS):
        size = min(bisect_left(EFFORT_KS, k), len(EFFORT_KS) - 1)
        reach, n_rows, n_candidates, reached = table[size, level].tolist()
        limits = segment.part.get("stray_limits")
        limit = math.inf if limits is None else float(limits[size])
        deleted = 1 - segment.record.n_live / segment.n_rows
        factor = max(1, k / EFFORT_KS[-1]) * (1 + _DELETED_COST * deleted)
        if 0 < n_candidates <= n_rows <= segment.n_rows and reach > 0:
            count, rows = max(k, int(n_candidates * factor)), int(n_rows * factor)
            return Effort(reach * factor, int(rows - n_rows), rows, count, reached, limit * factor)
    return Effort(math.inf, segment.n_rows, segment.n_rows, segment.n_rows, 1.0, math.inf)


def is_long_enough(distances: np.ndarray, kth: np.ndarray, k: int, recall: float) -> np.ndarray:
    """For each shortlist, whether the rows beyond it are unlikely to be among the true k.

    `distances` are true ones, in the order of the estimates. The later half shows where rows at
    the end of the shortlist lie: g standard deviations past the k-th distance. If errors are
    normal, and rows grow exponentially in number with their estimate, a shortlist of n holds a
    true neighbour with a chance of at least Φ(√(g² − 2 ln(n / k))).
    """
    from statistics import NormalDist

    count = distances.shape[1]
    later = distances[:, count // 2 :].astype(np.float64)
    least = math.sqrt(NormalDist().inv_cdf(max(recall, 0.7)) ** 2 + 2 * math.log(count / k))
    with np.errstate(invalid="ignore"):
        return later.mean(axis=1) - kth > least * later.std(axis=1)


def measured_recalls(snapshot: Snapshot) -> dict[str, float]:
    """The recall of the 10 nearest that held-out rows reached, for the usual targets."""
    return {str(aim): _measured_recall(snapshot.segments, 10, aim) for aim in (0.9, 0.95, 0.99)}


def _measured_recall(segments: list[Segment], k: int, recall: float) -> float:
    """The mean over the calibrated segments' rows. An index without any is searched exactly."""
    efforts = [(calibrated_effort(each, k, recall), each.record.n_live) for each in segments]
    pairs = [(effort.recall, n_rows) for effort, n_rows in efforts if effort]
    if not pairs:
        return 1.0
    return round(sum(reached * n for reached, n in pairs) / sum(n for _, n in pairs), 4)
