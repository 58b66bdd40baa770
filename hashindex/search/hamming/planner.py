"""Chooses between probing the tables and scanning, from what probing has cost so far.

A probe's cost depends on how full the buckets are and how near the neighbours lie, which only
trying shows. So each kind of search has a planner that keeps its headroom: the time by which
probing is ahead of scanning, in scans of one query. That many queries may be probed next. Scanned
queries add a little headroom, so that probing is tried again now and then. Where probing is faster,
the headroom doubles until it covers whole batches; where it is slower, only those trials are lost.

Threads may update a planner at once, which changes no result.
"""

from dataclasses import dataclass

_TRIAL_SHARE = 0.03  # of the time spent scanning, that may go to trial probes
_LEAST_TRIAL_SHARE = 0.001  # after many slow trials: on cold pages they cost far more than counted
_CALL_NS = 2_500  # what calling the probe kernel costs beyond calling the scan's
_ROUND_NS = 12_000  # a further call, and joining its hits
_LONGEST_PROBE = 3  # in scans
_SURE_MARGIN = 3  # a probe that is expected to be this many times faster needs no trial


@dataclass(slots=True)
class Planner:
    scan_ns: float  # for one query
    headroom: float
    trial_share: float

    @classmethod
    def from_estimates(
        cls, scan_ns: float, probe_ns: float | None, n_queries: int, may_probe: bool
    ) -> Planner:
        """`probe_ns` is the cost of a probe if buckets are even, where that is known."""
        if not may_probe or (probe_ns or 0) + _CALL_NS / n_queries > scan_ns:
            return cls(scan_ns, 0, 0)
        is_sure = probe_ns is not None and probe_ns * _SURE_MARGIN < scan_ns
        return cls(scan_ns, 1 + n_queries * (2 if is_sure else _TRIAL_SHARE), _TRIAL_SHARE)

    @property
    def time_limit_ns(self) -> float:
        """After which one query's probe is given up.

        Once probing is well ahead, finishing a slow query is quicker than a scan for it alone.
        """
        return self.scan_ns * (_LONGEST_PROBE if self.headroom > _LONGEST_PROBE else 1)

    def record_probes(self, n_answered: int, cost_ns: float, n_queries: int) -> None:
        """One round answered `n_answered` of a batch of `n_queries`."""
        if n_answered * self.scan_ns <= cost_ns:
            cost_ns += _ROUND_NS
            self.trial_share = max(self.trial_share / 2, _LEAST_TRIAL_SHARE)
        else:
            # A small, fast trial is not charged for its call, or the next could never be larger.
            cost_ns += _CALL_NS * (n_answered == n_queries)
            self.trial_share = _TRIAL_SHARE
        headroom = self.headroom + n_answered - cost_ns / self.scan_ns
        # A cap, so that a change in the queries is soon noticed.
        self.headroom = min(headroom, 4 * n_queries + 64)
