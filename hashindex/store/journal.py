"""What an unfinished build has made durable, so that running it again can skip that work."""

import json
from itertools import takewhile
from pathlib import Path
from typing import Any

from hashindex.errors import DamagedIndexError
from hashindex.store.checksums import checksum
from hashindex.store.durability import flush_drive, sync_folder, write_synced
from hashindex.store.files import ArrayFile, damaged, require_entry
from hashindex.store.manifest import WRITER_FOLDER, to_json
from hashindex.store.output import Receipt
from hashindex.store.parts import scratch_name


class Journal:
    """Checksummed lines of JSON: the build's plan, then each finished task."""

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / WRITER_FOLDER / "journal"
        self.plan: dict[str, Any] | None = None
        self._finished: dict[str, Any] = {}
        entries = self._read()
        if not entries or not isinstance(entries[0], dict):
            return
        self.plan, *tasks = entries
        kept = list(takewhile(self._is_intact, tasks))  # a task may have read any earlier one
        if len(kept) < len(tasks):
            self.begin(entries[0], *kept)
        self._finished = {task["name"]: task for task in kept}

    def begin(self, plan: dict[str, Any], *tasks: Any) -> None:
        """`plan["parts"]` names the parts to keep for a later run."""
        self.discard()
        self._append(plan, *tasks)
        sync_folder(self._path.parent)
        self.plan = plan

    def finish(self, task: str, result: Any, receipts: list[Receipt]) -> None:
        """Record a task whose pages are synced. Without a plan nothing is recorded."""
        if self.plan is not None:
            flush_drive(self._path)
            self._append({"name": task, "result": result, "files": [*map(self._entry, receipts)]})

    def recall(self, task: str) -> tuple[Any, list[Receipt]] | None:
        """The result and the receipts of a task that an earlier run finished."""
        if (entry := self._finished.get(task)) is None:
            return None
        return entry["result"], [*map(self._receipt, entry["files"])]

    def part_names(self) -> set[str]:
        names = self.plan["parts"] if self.plan else []
        return {*names, *map(scratch_name, names)}

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self.plan, self._finished = None, {}

    def _entry(self, receipt: Receipt) -> list[Any]:
        """A piece is listed by its checksum, so it need not be synced or copied."""
        file = receipt.file
        pieces = [(start, len(piece), checksum(piece)) for start, piece in receipt.pieces]
        folder = file.folder.relative_to(self._root).as_posix()
        return [folder, file.dtype, file.shape, receipt.whole, receipt.total, pieces]

    def _receipt(self, entry: list[Any]) -> Receipt:
        folder, dtype, shape, whole, total, listed = entry
        file = ArrayFile(self._root / folder, dtype, tuple(shape))
        require_entry(file.chunk, file.size)  # what is cut off would come back as zeros
        pieces = []
        with file.chunk.open("rb") as opened:
            for start, size, recorded in listed:
                opened.seek(start)
                pieces.append((start, piece := opened.read(size)))
                if checksum(piece) != recorded:
                    raise damaged(file.chunk, "has lost what an earlier run wrote")
        return Receipt(file, [(start, stop) for start, stop in whole], total, pieces)

    def _is_intact(self, task: Any) -> bool:
        try:
            for entry in task["files"]:
                self._receipt(entry)
        except DamagedIndexError, TypeError:  # the latter for another release's journal
            return False
        return True

    def _read(self) -> list[Any]:
        if not self._path.is_file() or self._path.is_symlink():
            return []
        return [
            json.loads(line[16:])
            for line in self._path.read_bytes().splitlines()
            if line[:16] == checksum(line[16:]).encode()  # a kill can tear the last line
        ]

    def _append(self, *entries: Any) -> None:
        texts = (to_json(entry).encode() for entry in entries)
        lines = b"".join(b"\n" + checksum(text).encode() + text for text in texts)
        write_synced(self._path, lines, "ab")
