"""A part that is being written. No reader sees it until a manifest names it."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from hashindex.runtime.threads import run_tasks, spans
from hashindex.store.durability import sync, sync_folder
from hashindex.store.files import BATCH_BYTES, METADATA, ArrayFile, Shape
from hashindex.store.output import Receipt
from hashindex.store.pages import Pages, Run
from hashindex.store.parts import GROUP_METADATA, ArrayRecord, Part, fresh_name, scratch_name

_QUICK_SYNC_BYTES = 2**20  # smaller files are synced before another thread could start


class Draft:
    """It hashes what it writes and adds the hashes of its tasks, so nothing is read back."""

    def __init__(self, root: Path, name: str) -> None:
        self.name = name
        self.files: dict[str, ArrayFile] = {}
        self._pages: dict[Path, Pages] = defaultdict(Pages)
        self._folder = root / name
        self._folder.mkdir(exist_ok=True)
        (self._folder / METADATA).write_bytes(GROUP_METADATA)

    def create(self, name: str, dtype: str, shape: Shape, *, steers: bool = False) -> ArrayFile:
        """Add an array of zeros. One with an unknown extent is created again once that is known."""
        extents = tuple(int(extent or 0) for extent in shape)
        self.files[name] = file = ArrayFile(self._folder / name, dtype, extents)
        file.create()
        return file

    def scratch(self, name: str, dtype: str, shape: tuple[int, ...]) -> ArrayFile:
        """An array that one stage leaves for another. It is removed after the commit."""
        folder = self._folder.with_name(scratch_name(self.name))
        folder.mkdir(exist_ok=True)
        file = ArrayFile(folder / name, dtype, tuple(map(int, shape)))
        file.create()
        return file

    def write(self, file: ArrayFile, index: int | tuple[int, ...], values: np.ndarray) -> None:
        """Write `values` from `array[index]` onwards, outside any task, each byte once."""
        self._write(file, [file.as_run(index, values)])

    def put(self, name: str, values: np.ndarray) -> None:
        self.write(self.create(name, values.dtype.name, values.shape), 0, values)

    def accept(self, receipts: Iterable[Receipt]) -> None:
        """Count in what a task wrote, and write the pieces that it left."""
        for file, whole, total, pieces in receipts:
            self._pages[file.folder].add_hashed(whole, total)
            self._write(file, [(start, memoryview(piece)) for start, piece in pieces])

    def seal(self, threads: int = 1) -> Part:
        """Make every byte and name of the part durable, and record what it holds."""
        for path in self._folder.iterdir():
            if path.name not in self.files and path.is_dir():
                shutil.rmtree(path)  # an interrupted build had other ids or attributes
        is_small = all(file.size <= _QUICK_SYNC_BYTES for file in self.files.values())
        tasks = [partial(self._seal_array, file) for file in self.files.values()]
        records = list(run_tasks(tasks, 1 if is_small else threads))
        sync(self._folder / METADATA)
        sync_folder(self._folder)
        return Part(self.name, dict(zip(self.files, records, strict=True)))

    def _write(self, file: ArrayFile, runs: list[Run]) -> None:
        file.write(runs)
        for run in runs:
            self._pages[file.folder].add(*run)

    def _seal_array(self, file: ArrayFile) -> ArrayRecord:
        pages = self._pages[file.folder]
        for first, last in pages.gaps(file.size):  # an interrupted build may have written there
            for start, stop in spans(last, BATCH_BYTES, first):
                self._write(file, [(start, memoryview(bytes(stop - start)))])
        sync(file.chunk)
        sync(file.folder / METADATA)
        sync_folder(file.folder)
        return ArrayRecord(file.dtype, file.shape, pages.checksum(file.size))


def write_part(root: Path, kind: str, arrays: Mapping[str, np.ndarray]) -> Part:
    draft = Draft(root, fresh_name(kind))
    for name, values in arrays.items():
        draft.put(name, values)
    return draft.seal()
