"""What an unfinished build has made durable, so that running it again can skip that work."""

import json
import os
from pathlib import Path
from typing import Any

from hashindex.store.files import METADATA, checksum, sync
from hashindex.store.manifest import WRITER_FOLDER, to_json


class Journal:
    """Checksummed lines of JSON: the build's plan, then each finished task.

    A task's name starts with that of its part and a space.
    """

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / WRITER_FOLDER / "journal"
        self.plan: dict[str, Any] | None = None
        self.finished: set[str] = set()
        entries = self._read()
        if not entries or not isinstance(entries[0], dict):
            return
        self.plan, *tasks = entries
        if all(sizes.items() <= self._sizes(task).items() for task, sizes in tasks):
            self.finished = {task for task, _ in tasks}
        else:  # a file that is gone or cut short would come back as zeros, and be trusted
            self.begin(entries[0])

    def begin(self, plan: dict[str, Any]) -> None:
        """`plan["parts"]` names the parts to keep for a later run."""
        self.discard()
        self._append(plan)
        sync(self._path.parent)
        self.plan = plan

    def finish(self, task: str) -> None:
        """Record a task whose output is synced. Without a plan nothing is recorded."""
        if self.plan is not None:
            self._append([task, self._sizes(task)])
            self.finished.add(task)

    def part_names(self) -> set[str]:
        return set(self.plan["parts"]) if self.plan else set()

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self.plan, self.finished = None, set()

    def _sizes(self, task: str) -> dict[str, int]:
        """The bytes in each array of the task's part."""
        files = (self._root / task.partition(" ")[0]).glob("*/*")
        return {file.parent.name: file.stat().st_size for file in files if file.name != METADATA}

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
