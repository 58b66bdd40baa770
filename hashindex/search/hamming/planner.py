"""Decides between probing and scanning, from what probing has saved so far.

What a probe costs depends on the buckets and on how near the neighbours are, which only trying
shows. So each kind of search keeps an account, counted in scans of one query. It may stake what
it has saved, and scanning earns it a small allowance. Where probing wins, the stakes double until
they cover whole batches; where it loses, it wastes no more than the allowance.

Threads may race on an account, which changes no result.
"""

from dataclasses import dataclass

_ALLOWANCE = 0.03
_LEAST_ALLOWANCE = 0.001  # after many losses: on cold pages a trial costs far more than its price
_CALL_NS = 2_500  # what calling the probe kernel costs beyond calling the scan's
_WAVE_NS = 12_000  # a further call, and joining its hits
_MOST_PATIENCE = 3  # in scans
_SURE_MARGIN = 3  # a probe that is expected to win by this much needs no trial


@dataclass(slots=True)
class Account:
    scan_ns: float  # for one query
    savings: float
    allowance: float

    @classmethod
    def opened(
        cls, scan_ns: float, probe_ns: float | None, n_queries: int, may_probe: bool
    ) -> "Account":
        """`probe_ns` is the cost of a probe if buckets are even, where that is known."""
        if not may_probe or (probe_ns or 0) + _CALL_NS / n_queries > scan_ns:
            return cls(scan_ns, 0, 0)
        is_sure = probe_ns is not None and probe_ns * _SURE_MARGIN < scan_ns
        return cls(scan_ns, 1 + n_queries * (2 if is_sure else _ALLOWANCE), _ALLOWANCE)

    @property
    def patience(self) -> float:
        """Once probing has proved itself, finishing a slow query beats a scan for it alone."""
        return self.scan_ns * (_MOST_PATIENCE if self.savings > _MOST_PATIENCE else 1)

    def settle(self, n_answered: int, cost_ns: float, n_queries: int) -> None:
        # The calls of a trial that is paying off are not charged, or it could never grow.
        if n_answered * self.scan_ns <= cost_ns:
            cost_ns += _WAVE_NS
            self.allowance = max(self.allowance / 2, _LEAST_ALLOWANCE)
        else:
            cost_ns += _CALL_NS * (n_answered == n_queries)
            self.allowance = _ALLOWANCE
        savings = self.savings + n_answered - cost_ns / self.scan_ns
        # A cap, so that a change in the queries is soon noticed.
        self.savings = min(savings, 4 * n_queries + 64)
