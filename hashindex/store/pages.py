"""Gathers the bytes written to one file into whole pages, and hashes each as it is completed."""

from collections.abc import Iterator
from typing import NamedTuple

from hashindex.store.checksums import PAGE_BYTES, sum_pages, summed_checksum

Span = tuple[int, int]  # of a file's bytes
Run = tuple[int, memoryview]  # bytes, and where in the file they start


class _PartialPage(NamedTuple):
    content: memoryview
    spans: list[Span]  # those that are filled


class Pages:
    def __init__(self) -> None:
        self.whole: list[Span] = []
        self.total = 0  # of the whole pages' hashes
        self._started: dict[int, _PartialPage] = {}  # by their starts

    def add(self, start: int, content: memoryview) -> list[Run]:
        """Take in bytes, and return the pages that they complete."""
        head = min(-start % PAGE_BYTES, len(content))
        tail = len(content) - (len(content) - head) % PAGE_BYTES
        runs = [
            *self._add_piece(start, content[:head]),
            *([(start + head, content[head:tail])] if head < tail else []),
            *self._add_piece(start + tail, content[tail:]),
        ]
        for first, run in runs:
            self.add_hashed([(first, first + len(run))], sum_pages(first, run))
        return runs

    def add_hashed(self, spans: list[Span], total: int) -> None:
        """Take in whole pages that have been hashed."""
        for span in spans:
            _extend(self.whole, span)
        self.total += total

    def pieces(self) -> Iterator[Run]:
        """The bytes in pages that are not whole."""
        for first, page in self._started.items():
            for start, stop in page.spans:
                yield start, page.content[start - first : stop - first]

    def gaps(self, size: int) -> list[Span]:
        """What has not been written of a file of this size."""
        pieces = [span for page in self._started.values() for span in page.spans]
        gaps, reached = [], 0
        for start, stop in [*sorted(self.whole + pieces), (size, size)]:
            if start < reached:
                raise RuntimeError(f"byte {start} was written twice, or is past the array's end")
            if start > reached:
                gaps.append((reached, start))
            reached = stop
        return gaps

    def checksum(self, size: int) -> str:
        """Of a file that has no gaps, so that only its last page can be short."""
        last = (sum_pages(at, page.content[: size - at]) for at, page in self._started.items())
        return summed_checksum(self.total + sum(last))

    def _add_piece(self, start: int, piece: memoryview) -> list[Run]:
        if not piece:
            return []
        first = start - start % PAGE_BYTES
        if (page := self._started.get(first)) is None:
            page = self._started[first] = _PartialPage(memoryview(bytearray(PAGE_BYTES)), [])
        page.content[start - first :][: len(piece)] = piece
        _extend(page.spans, (start, start + len(piece)))
        if sum(stop - at for at, stop in page.spans) != PAGE_BYTES:
            return []
        del self._started[first]
        return [(first, page.content)]


def _extend(spans: list[Span], span: Span) -> None:
    if spans and spans[-1][1] == span[0]:
        span = spans.pop()[0], span[1]
    spans.append(span)
