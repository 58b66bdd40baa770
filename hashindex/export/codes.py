"""Writes codes to Zarr, .npy or hex, as other tools read them."""

import binascii
import contextlib
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from hashindex.errors import InputError
from hashindex.export import delimited
from hashindex.export.targets import Target, binary_stream, draft_of
from hashindex.runtime.memory import DEFAULT_MAX_MEMORY, rows_within, working_bytes
from hashindex.runtime.progress import Progress, no_progress
from hashindex.runtime.threads import run_tasks, spans, thread_count
from hashindex.strings import Column, Strings
from hashindex.validation import one_of

if TYPE_CHECKING:
    from hashindex.hashers.base import Hasher

Batch = tuple[Column, np.ndarray]  # ids and their codes

_WITH_IDS = (".csv", ".tsv", ".jsonl")
_SUFFIXES = (".zarr", ".npy", ".txt", ".hex", *_WITH_IDS)
_READ_BYTES = 2**25
_CHUNK_BYTES = 2**22


def encode(
    hasher: "Hasher",
    source: Any,
    target: Target,
    *,
    queries: bool = False,
    ids_target: Target | None = None,
    overwrite: bool = False,
    max_memory: int | str = DEFAULT_MAX_MEMORY,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> int:
    """Stream the codes of `source` to a file, and return their number.

    Args:
        hasher: A fitted hasher, such as `index.hasher` or one from `load_hasher`.
        source: The vectors, as an array, a table, a path or what `open_vectors` returns.
        target: A path that ends in .zarr or .npy (uint8 rows, as Faiss's binary indexes take them),
            .txt or .hex (a hex code on each line), or .csv, .tsv or .jsonl (ids and hex codes).
            A binary stream gets hex lines.
        queries: Encode as `transform_queries` does.
        ids_target: A path or a binary stream for the rows' ids, one on each line below a header.
        overwrite: Replace an existing output, once the new one is whole.
        max_memory, threads: As for `open`.
        progress: Called with a stage's name, the work done and the total.

    Example:
        >>> vectors = np.random.default_rng(0).normal(size=(100, 8))
        >>> hi.encode(hi.LSH(32).fit(vectors), vectors, "codes.npy")
        100
        >>> np.load("codes.npy").shape
        (100, 4)
    """
    if not hasattr(hasher, "check_width"):
        raise InputError(
            "hasher must be a fitted one, such as index.hasher or hashindex.load_hasher(path), "
            f"not {hasher!r:.60}"
        )
    vectors, threads = hasher.open_rows(source), thread_count(threads)
    budget = working_bytes(max_memory) // 2
    chunk_bytes = vectors.chunk_rows * vectors.bytes_per_row
    threads = min(threads, rows_within(budget, 4 * chunk_bytes))
    size = vectors.streaming_rows(_READ_BYTES, budget // threads)

    def encode_rows(start: int, stop: int) -> Batch:
        ids = np.arange(start, stop) if vectors.ids is None else vectors.ids[start:stop]
        return ids, hasher.encode(vectors.read(start, stop), first_row=start, queries=queries)

    tasks = (partial(encode_rows, *span) for span in spans(vectors.n_rows, size))
    batches = _reported(run_tasks(tasks, threads), "encoding", vectors.n_rows, progress)
    return _write(batches, vectors.n_rows, hasher.n_bits_, target, ids_target, overwrite)


def export_codes(
    index: Any,
    target: Target,
    *,
    ids_target: Target | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> int:
    """Write the codes that an index holds, in the order of adding, and return their number.

    Args:
        index: An open index.
        target, ids_target, overwrite, progress: As for `encode`.

    Example:
        >>> index = hi.build_from_codes(["00ff", "0fff"], "i.hx", ids=["a", "b"])
        >>> hi.export_codes(index, "hashes.csv")
        2
        >>> Path("hashes.csv").read_text().split()
        ['id,hash', 'a,00ff', 'b,0fff']
    """
    if not hasattr(index, "iter_codes"):
        raise InputError("index must be an open index; pass hashindex.open(path)")
    with_ids = ids_target is not None or _ending(target) in _WITH_IDS
    stored = index._snapshot.live_codes(with_ids)
    batches = _reported(stored, "exporting", len(index), progress)
    return _write(batches, len(index), index.n_bits, target, ids_target, overwrite)


def _ending(target: Target) -> str:
    if isinstance(target, str | os.PathLike):
        return one_of(Path(target).suffix, "the ending of the output", _SUFFIXES)
    return ".hex"


def _reported(
    batches: Iterable[Batch], stage: str, total: int, progress: Progress
) -> Iterator[Batch]:
    done = 0
    for batch in batches:
        yield batch
        done += len(batch[1])
        progress(stage, done, total)


def _write(
    batches: Iterator[Batch],
    n_rows: int,
    n_bits: int,
    target: Target,
    ids_target: Target | None,
    overwrite: bool,
) -> int:
    suffix = _ending(target)
    paths = [Path(each) for each in (target, ids_target) if isinstance(each, str | os.PathLike)]
    if len({path.expanduser().resolve() for path in paths}) < len(paths):
        raise InputError("the codes and the ids need a file each")
    with contextlib.ExitStack() as stack:
        if ids_target is not None:
            batches = _listing_ids(
                batches, stack.enter_context(binary_stream(ids_target, overwrite))
            )
        shape = (n_rows, -(-n_bits // 8))
        if suffix == ".zarr":
            assert isinstance(target, str | os.PathLike)
            _write_zarr(batches, shape, n_bits, stack.enter_context(draft_of(target, overwrite)))
        elif suffix == ".npy":
            _write_npy(batches, shape, stack.enter_context(binary_stream(target, overwrite)))
        else:
            _write_hex(
                batches, n_bits, suffix[1:], stack.enter_context(binary_stream(target, overwrite))
            )
    return n_rows


def _listing_ids(batches: Iterator[Batch], stream: IO[bytes]) -> Iterator[Batch]:
    stream.write(delimited.header(["id"], "tsv"))
    for batch in batches:
        stream.writelines(delimited.lines(["id"], [batch[0]], "tsv"))
        yield batch


def _write_npy(batches: Iterator[Batch], shape: tuple[int, int], stream: IO[bytes]) -> None:
    header: Any = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    stream.writelines(np.ascontiguousarray(codes).data for _, codes in batches)


def _write_zarr(batches: Iterator[Batch], shape: tuple[int, int], n_bits: int, path: Path) -> None:
    import zarr

    array = zarr.create_array(
        path,
        shape=shape,
        dtype="uint8",
        chunks=(max(1, min(shape[0], _CHUNK_BYTES // shape[1])), shape[1]),
        compressors=None,  # good codes do not compress
        attributes={"n_bits": n_bits},
        config={"write_empty_chunks": True},
    )
    done, waiting = 0, np.empty((0, shape[1]), np.uint8)
    for _, codes in batches:
        waiting = np.concatenate([waiting, codes])
        ready = len(waiting)
        if done + ready < shape[0]:  # Zarr would write a partial chunk again for each batch
            ready -= ready % array.chunks[0]
        if ready:
            array[done : done + ready] = waiting[:ready]
            done, waiting = done + ready, waiting[ready:]


def _write_hex(batches: Iterator[Batch], n_bits: int, form: str, stream: IO[bytes]) -> None:
    if form in ("txt", "hex"):
        for _, codes in batches:
            breaks = np.full((len(codes), 1), ord("\n"), np.uint8)
            stream.write(np.hstack([_hex_digits(codes, n_bits), breaks]).data)
        return
    stream.write(delimited.header(["id", "hash"], form))
    for ids, codes in batches:
        digits = _hex_digits(codes, n_bits)
        hashes = Strings(np.arange(len(codes) + 1) * digits.shape[1], digits.reshape(-1))
        stream.writelines(delimited.lines(["id", "hash"], [ids, hashes], form))


def _hex_digits(codes: np.ndarray, n_bits: int) -> np.ndarray:
    """Each code as one big-endian integer, padded on the left as imagehash writes it."""
    if spare := -n_bits % 8:
        carried = codes[:, :-1] << (8 - spare)
        codes = codes >> spare
        codes[:, 1:] |= carried
    digits = np.frombuffer(binascii.hexlify(codes.tobytes()), np.uint8)
    return digits.reshape(len(codes), 2 * codes.shape[1])[:, spare // 4 :]
