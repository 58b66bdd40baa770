"""The unit of a long stage. A task carries paths and ranges, and fills its own part of some files.

So it runs alike on a thread and on a cluster's worker, and running it twice is harmless.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from hashindex.runtime.memory import rows_within
from hashindex.store.output import Output, Receipt

# A task reads between these many bytes, and a stage has this many tasks where it can.
_TASK_BYTES = (8 * 2**20, 256 * 2**20)
_TASKS = 32


class Task(NamedTuple):
    name: str  # unique in its stage, and the same when a build is resumed
    n_rows: int  # its share of the stage's progress
    work: Callable[[Output], Any]  # returns None, or a little that JSON can hold
    maps_files: bool = False  # so that a cluster runs it where mapped pages do not count
    n_bytes: int = 0  # the memory that it takes, if it cannot work in less


def task_rows(n_rows: int, bytes_per_row: int, multiple: int) -> int:
    """Rows for one task. Threads and memory play no part, so a resumed build has the same tasks."""
    least, most = (rows_within(size, bytes_per_row) for size in _TASK_BYTES)
    return -(-min(max(n_rows // _TASKS, least), most) // multiple) * multiple


def as_callable(task: Task) -> Callable[[], tuple[Any, list[Receipt]]]:
    """The task as an executor takes it."""
    call = partial(_perform, task.work)
    vars(call).update({"maps_files": True} if task.maps_files else {})
    return call


def _perform(work: Callable[[Output], Any]) -> tuple[Any, list[Receipt]]:
    """A task's result, and what it wrote."""
    output = Output()
    return work(output), output.close()
