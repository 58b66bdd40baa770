"""What a recall target takes, as a segment's calibration says, and what it gave there."""

import numpy as np

from hashindex.store.arrays.inverted_file import Calibration
from hashindex.store.snapshot import Snapshot

UNREACHABLE = 5.0  # more than any search's confidence
_REPORTED = (0.9, 0.95, 0.99)


def confidence_for(
    calibration: Calibration[np.ndarray], share: float, k: int, recall: float
) -> float | None:
    """For the next target up, between the nearest shares and depths. None if none was proved."""
    level = int(calibration.targets.searchsorted(np.float32(recall)))
    if level == len(calibration.targets):
        return None
    depths = np.log(calibration.depths)
    by_share = [np.interp(np.log(k), depths, row) for row in calibration.confidences[..., level]]
    confidence = float(np.interp(share, calibration.shares, by_share))
    return confidence if confidence < UNREACHABLE / 2 else None


def measured_recalls(snapshot: Snapshot) -> dict[str, float] | None:
    """The recall of the 10 nearest that held-out rows reached, as a mean over the calibrated
    segments' rows. None if there is no such segment."""
    files = [(each.inverted_file, each.record.n_live) for each in snapshot.segments]
    measured = [(file.calibration, n_rows) for file, n_rows in files if file and file.calibration]
    if not measured:
        return None
    recalls = [np.interp(_REPORTED, each.targets, each.recalls[-1, 0]) for each, _ in measured]
    means = np.average(recalls, axis=0, weights=[n_rows for _, n_rows in measured])
    return {
        str(target): round(float(mean), 4) for target, mean in zip(_REPORTED, means, strict=True)
    }
