"""What an unfinished build has made durable, so that running it again can skip that work."""

import json
import os
from pathlib import Path
from typing import Any

from hashindex.store.files import checksum, sync
from hashindex.store.manifest import to_json


class Journal:
    """Checksummed lines of JSON: the build's plan, then the name of each finished task."""

    def __init__(self, path: Path) -> None:
        self._path = path
        entries = []
        if path.is_file() and not path.is_symlink():
            for line in path.read_bytes().splitlines():
                if line[:16] == checksum(line[16:]).encode():  # a kill can tear the last line
                    entries.append(json.loads(line[16:]))
        is_planned = bool(entries) and isinstance(entries[0], dict)
        self.plan: dict[str, Any] | None = entries[0] if is_planned else None
        self.finished: set[str] = set(entries[1:]) if is_planned else set()

    def begin(self, plan: dict[str, Any]) -> None:
        """`plan["parts"]` names the parts to keep for a later run."""
        self.discard()
        self._append(plan)
        sync(self._path.parent)
        self.plan = plan

    def finish(self, task: str) -> None:
        """Record a task whose output is synced. Without a plan nothing is recorded."""
        if self.plan is not None:
            self._append(task)
            self.finished.add(task)

    def part_names(self) -> set[str]:
        return set(self.plan["parts"]) if self.plan else set()

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self.plan, self.finished = None, set()

    def _append(self, entry: Any) -> None:
        text = to_json(entry).encode()
        with self._path.open("ab") as file:
            file.write(b"\n" + checksum(text).encode() + text)
            file.flush()
            os.fsync(file.fileno())
