"""Finds what a search takes to reach a measured recall.

A *ladder* lists settings of rising effort. Calling a setting gives its search, which takes queries
and returns ids.
"""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import timed

RECALLS = (0.95, 0.99)
_REPEATS = 5
_LONE_QUERIES = 400


class Point(NamedTuple):
    setting: Any
    recall: float
    seconds: float  # for a query in a batch, from one run


def sweep(ladder, workload, most_seconds=np.inf):
    """Points up to the highest recall that is wanted, while it rises and takes no longer."""
    points = []
    for setting in ladder:
        if not points:
            setting()(workload.queries)  # loads its pages
        seconds, ids = timed(setting(), workload.queries)
        points.append(last := Point(setting, workload.recall(ids), seconds / len(ids)))
        has_stalled = len(points) > 3 and last.recall - points[-3].recall < 0.002
        if last.recall >= RECALLS[-1] or last.seconds > most_seconds:
            break
        if has_stalled and last.seconds > 1.5 * points[-3].seconds:
            break
    return points


def blend_at(points, recall):
    """The points on either side of a recall, each with its weight. Empty if none reaches it.

    The blend is linear in the logarithms of the time and of the share that is missed.
    """
    first = next((number for number, each in enumerate(points) if each.recall >= recall), None)
    if not first:
        return [] if first is None else [(points[0], 1.0)]
    below, above = points[first - 1 : first + 1]
    low, wanted, high = np.log(1.0001 - np.array([below.recall, recall, above.recall]))
    weight = (wanted - low) / (high - low)
    return [(below, 1 - weight), (above, weight)]


def swept_seconds(blend):
    return np.prod([point.seconds**weight for point, weight in blend]) if blend else np.inf


def seconds_of(blends, queries, alone=False):
    """The time for a query of each blend. They take turns, and each setting's best run counts."""
    queries = queries[:_LONE_QUERIES] if alone else queries
    calls, best = list(queries[:, None]) if alone else [queries], {}
    for _ in range(_REPEATS):
        for setting in dict.fromkeys(point.setting for blend in blends for point, _ in blend):
            seconds = timed(list, map(setting(), calls))[0] / len(queries)
            best[setting] = min(seconds, best.get(setting, np.inf))
    return [
        swept_seconds([(point._replace(seconds=best[point.setting]), w) for point, w in blend])
        for blend in blends
    ]
