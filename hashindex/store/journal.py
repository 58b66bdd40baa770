"""What an unfinished build has made durable, so that running it again can skip that work."""

import json
import os
from pathlib import Path
from typing import Any

from hashindex.store.files import ArrayFile, checksum, sync
from hashindex.store.manifest import WRITER_FOLDER, to_json
from hashindex.store.parts import scratch_name


class Journal:
    """Checksummed lines of JSON: the build's plan, then each finished task."""

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / WRITER_FOLDER / "journal"
        self.plan: dict[str, Any] | None = None
        self.finished: dict[str, Any] = {}  # each task's result
        entries = self._read()
        if not entries or not isinstance(entries[0], dict):
            return
        self.plan, *tasks = entries
        tasks = [task for task in tasks if len(task) == 3]  # or another release wrote them
        if all(self._size(name) == size for *_, sizes in tasks for name, size in sizes.items()):
            self.finished = {task: result for task, result, _ in tasks}
        else:  # a file that is gone or cut short would come back as zeros, and be trusted
            self.begin(entries[0])

    def begin(self, plan: dict[str, Any]) -> None:
        """`plan["parts"]` names the parts to keep for a later run."""
        self.discard()
        self._append(plan)
        sync(self._path.parent)
        self.plan = plan

    def finish(self, task: str, result: Any, files: list[ArrayFile]) -> None:
        """Record a task whose output is synced. Without a plan nothing is recorded."""
        if self.plan is not None:
            sizes = {file.chunk.relative_to(self._root).as_posix(): file.size for file in files}
            self._append([task, result, sizes])
            self.finished[task] = result

    def part_names(self) -> set[str]:
        names = self.plan["parts"] if self.plan else []
        return {*names, *map(scratch_name, names)}

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self.plan, self.finished = None, {}

    def _size(self, name: str) -> int | None:
        path = self._root / name
        return path.stat().st_size if path.is_file() else None

    def _read(self) -> list[Any]:
        if not self._path.is_file() or self._path.is_symlink():
            return []
        return [
            json.loads(line[16:])
            for line in self._path.read_bytes().splitlines()
            if line[:16] == checksum(line[16:]).encode()  # a kill can tear the last line
        ]

    def _append(self, entry: Any) -> None:
        text = to_json(entry).encode()
        with self._path.open("ab") as file:
            file.write(b"\n" + checksum(text).encode() + text)
            file.flush()
            os.fsync(file.fileno())
