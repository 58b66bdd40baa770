"""Learns an index's model again from the vectors that it stores, and says when an add must."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.base import Hasher
from hashindex.hashers.training import DEFAULT_ROWS
from hashindex.sources.open import open_vectors
from hashindex.sources.source import Source
from hashindex.store.manifest import Manifest
from hashindex.writing.resources import Resources
from hashindex.writing.rows import KeptRows, Rows

# A row has drifted if its squared error is this many times what the training rows stayed under.
_DRIFT_RATIO, _DRIFT_SHARE, _DRIFT_SAMPLE = 1.5, 0.2, 512
_GROWTH = 2  # between two fits, so that all of them together cost about twice the last


def placeholder_row(width: int) -> Source:
    """An index that starts empty has a model of this, so that it opens and searches as any does."""
    return open_vectors(np.ones(width, np.float32))


def first_fitted(hasher: Hasher, source: Source, resources: Resources) -> Hasher:
    """The model of the first rows of an index that started empty."""
    if source.kind != "vectors":
        raise InputError("this index has learned no codes yet; add vectors first")
    return _fitted_copy(hasher, source, resources)


def is_outgrown(manifest: Manifest, n_rows: int) -> bool:
    """Whether the model knows too few of the rows that the index is about to have.

    Without stored vectors nothing can mend that, so the rows are refused if it would ruin them.
    """
    model = manifest.model
    if model is None or model.n_learned is None:
        return False
    if manifest.vectors:
        size = model.settings["params"]["train_size"]
        enough = size if isinstance(size, int) else DEFAULT_ROWS
        return model.n_learned < enough and n_rows >= _GROWTH * model.n_learned
    directions = min(manifest.n_bits, model.settings["n_features"])
    if model.n_learned < directions and n_rows > 4 * directions:
        raise InputError(
            f"the codes were learned from only {model.n_learned:,} of the rows, too few to tell "
            f"{n_rows:,} apart; build the index again from more, or with --store-vectors "
            "(store_vectors=True), so that it learns again as it grows"
        )
    return False


def has_drifted(
    manifest: Manifest, hasher: Hasher | None, runs: Sequence[Rows], max_bytes: int
) -> bool:
    """Whether so many of the rows are unlike those that the model learned from that searches of
    their stored vectors, which must measure such rows, would be slow."""
    if not (hasher and manifest.vectors and manifest.model and manifest.model.n_learned):
        return False
    rows = _joined(runs)
    chosen = np.unique(np.random.default_rng(0).integers(rows.n_rows, size=_DRIFT_SAMPLE))
    vectors, decoder = rows.take(chosen, max_bytes), hasher.decoder_
    if decoder.space.unit:
        vectors = vectors[vectors.any(axis=1)]  # the write itself refuses the others, by number
    errors = decoder.errors(hasher.encoder_, vectors)
    return bool(np.sum(errors > _DRIFT_RATIO * decoder.usual_error) > _DRIFT_SHARE * len(chosen))


def _joined(runs: Sequence[Rows]) -> _Joined:
    """New rows first, so that a message gives their own numbers. Their runs share one source."""
    sources = (run.vectors if isinstance(run, KeptRows) else run.source for run in runs[::-1])
    return _Joined(list(dict.fromkeys(sources)))


def refitted(hasher: Hasher, runs: Sequence[Rows], resources: Resources) -> Hasher:
    """The model of the rows that the index is about to have."""
    fitted = _fitted_copy(hasher, _joined(runs), resources)
    fitted.intake_ = hasher.intake_  # the stored vectors came through it
    return fitted


def _fitted_copy(hasher: Hasher, source: Source, resources: Resources) -> Hasher:
    """A hasher with the same settings and code length."""
    return resources.fit(hasher.checked().set_params(n_bits=hasher.n_bits_), source)


class _Joined(Source):
    kind, name = "vectors", "the index's rows"

    def __init__(self, parts: Sequence[Source]) -> None:
        self._parts, self._starts = parts, [0, *accumulate(part.n_rows for part in parts)]
        self.n_rows, self.width = self._starts[-1], parts[0].width
        self.bytes_per_row = max(part.bytes_per_row for part in parts) + 4 * self.width

    def read(self, start: int, stop: int) -> np.ndarray:
        spans = zip(self._parts, self._starts, self._starts[1:], strict=False)
        return np.vstack(
            [
                part.read(max(start, first) - first, min(stop, last) - first)
                for part, first, last in spans
                if first < stop and start < last
            ]
        )

    def take(self, rows: np.ndarray, max_bytes: int) -> np.ndarray:
        taken, cuts = np.empty((len(rows), self.width), np.float32), rows.searchsorted(self._starts)
        for part, first, low, high in zip(self._parts, self._starts, cuts, cuts[1:], strict=False):
            if low < high:
                taken[low:high] = part.take(rows[low:high] - first, max_bytes)
        return taken

    def fingerprint(self) -> str:
        return " ".join(part.fingerprint() for part in self._parts)
