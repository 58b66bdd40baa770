"""What an unfinished build has made durable, so that running it again can skip that work."""

import json
from collections.abc import Iterable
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
    """Checksummed lines of JSON: the build's plan, then each finished task and each release."""

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / WRITER_FOLDER / "journal"
        self.plan: dict[str, Any] | None = None
        self._finished: dict[str, Any] = {}
        self._released: set[str] = set()
        entries = self._read()
        self._n_lines = len(entries)
        if not entries or not isinstance(entries[0], dict):
            return
        self.plan, *tasks = entries
        kept = tasks[: self._count_usable(tasks)]
        if len(kept) < len(tasks):
            self.begin(entries[0], *kept)
        self._finished = {task["name"]: task for task in kept if "name" in task}
        self._released = {folder for task in kept for folder in task.get("released", ())}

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
        kept = (each for each in entry["files"] if each[0] not in self._released)
        return entry["result"], [*map(self._receipt, kept)]

    def release(self, files: Iterable[ArrayFile]) -> None:
        """Record that no task after those recorded so far reads these files, which may now go."""
        if self.plan is not None:
            self._append({"released": [*map(self._folder_of, files)], "after": self._n_lines - 1})

    def part_names(self) -> set[str]:
        names = self.plan["parts"] if self.plan else []
        return {*names, *map(scratch_name, names)}

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self.plan, self._finished, self._released, self._n_lines = None, {}, set(), 0

    def _entry(self, receipt: Receipt) -> list[Any]:
        """A piece is listed by its checksum, so it need not be synced or copied."""
        file = receipt.file
        pieces = [(start, len(piece), checksum(piece)) for start, piece in receipt.pieces]
        return [self._folder_of(file), file.dtype, file.shape, receipt.whole, receipt.total, pieces]

    def _folder_of(self, file: ArrayFile) -> str:
        return file.folder.relative_to(self._root).as_posix()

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

    def _count_usable(self, entries: list[Any]) -> int:
        """How many of the first entries still hold. A task may have read any earlier one."""
        releases: dict[str, int] = {}
        for at, entry in enumerate(entries):
            releases = dict.fromkeys(entry.get("released", ()), at) | releases
        faults = (
            at
            for at, entry in enumerate(entries)
            # A release does not hold if a line before it is lost.
            if entry.get("after", at) != at or not self._is_intact(entry, releases)
        )
        count = next(faults, len(entries))
        # A task that must run again may need a file that has gone since.
        for at in reversed(range(count)):
            if any(releases.get(each[0], -1) >= count for each in entries[at].get("files", ())):
                count = at
        return count

    def _is_intact(self, task: Any, released: dict[str, int]) -> bool:
        try:
            for entry in task.get("files", ()):
                if entry[0] not in released:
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
        self._n_lines += len(entries)
