"""Notices whether searches read from the disk, which is when they should ask for pages ahead."""

import mmap
import sys

_WATCHED_EVERY = 16  # queries, while the pages are cached
_COLD_SHARE = 1 / 32  # asking for a page costs about this share of waiting for one

if sys.platform == "win32":

    def _pages_read() -> int:
        return 0

else:
    import resource

    def _pages_read() -> int:
        """By this thread, where the system tells threads apart."""
        usage = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
        return max(usage.ru_inblock * 512 // mmap.PAGESIZE, usage.ru_majflt)


class Paging:
    """Threads may update it at once, which changes no result."""

    def __init__(self, is_cold: bool) -> None:
        self.is_cold, self._n_unwatched = is_cold, 0

    def start(self, n_queries: int) -> int | None:
        """What to pass to `finish`, if this search is to be watched."""
        self._n_unwatched += n_queries
        return _pages_read() if self.is_cold or self._n_unwatched >= _WATCHED_EVERY else None

    def finish(self, before: int, n_touched: float) -> None:
        """The search has touched about this many pages."""
        self.is_cold, self._n_unwatched = _pages_read() - before > _COLD_SHARE * n_touched, 0
