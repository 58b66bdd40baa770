"""Runs tasks on the caller's executor or Dask client, and turns its failures into clear errors."""

import logging
import pickle
import socket
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from hashindex.errors import ClusterError, HashIndexError, InputError
from hashindex.runtime.machine import usable_processors
from hashindex.runtime.threads import run_tasks, run_until
from hashindex.validation import import_extra
from hashindex.version import __version__

logger = logging.getLogger("hashindex.runtime.cluster")

_TASKS_AHEAD = 3  # for each slot, so that none idles during a round trip
_TASK_SHARE = 0.2  # of a worker's memory limit. Dask pauses a worker at 0.8, and kills it at 0.95


class Workers:
    """The workers behind an `executor=` argument, as they are when a call starts.

    A task may have a `home`, a pair (i, n). Those with the same one go to the same n-th of a Dask
    cluster where they can, so that it keeps their files in memory. A task that `maps_files` runs
    beside a worker that has a memory limit, and not in it.
    """

    def __init__(self, executor: Any) -> None:
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor()
        if not hasattr(executor, "submit"):
            raise InputError(
                "executor must be a concurrent.futures.Executor or a Dask client, "
                f"not {executor!r:.60}"
            )
        self._executor, self._dumps = executor, pickle.dumps
        self._addresses: list[str] = []
        self._options: dict[str, Any] = {}  # of every `submit`
        self._are_threads = type(executor) is ThreadPoolExecutor  # a subclass may pickle its tasks
        self.slots: int = getattr(executor, "_max_workers", None) or usable_processors()
        self.slots_here = self.slots  # those that share this machine's memory budget
        self.task_bytes = sys.maxsize  # the memory that any worker can give a task
        if type(executor).__module__.startswith("distributed."):
            self._survey(executor._client)

    @property
    def window(self) -> int:
        """The most tasks that are under way, or finished and not yet taken."""
        return _TASKS_AHEAD * self.slots

    def run[T](self, tasks: Iterable[Callable[[], T]]) -> Generator[T]:
        """Yield the tasks' results in order. Running a task twice must be harmless."""
        pending: deque[tuple[Callable[[], T], Future[Any]]] = deque()
        abandoned = threading.Event()

        def next_result() -> T:
            result = self._result(*pending[0])  # still listed, in case the wait is interrupted
            pending.popleft()
            return result

        try:
            for task in tasks:
                pending.append((task, self._submit(task, abandoned)))
                if len(pending) == self.window:
                    yield next_result()
            while pending:
                yield next_result()
        finally:
            abandoned.set()
            wait([future for _, future in pending if not future.cancel()])

    def _survey(self, client: Any) -> None:
        import cloudpickle  # a Dask array's graph can hold lambdas

        self._dumps, self.slots_here = cloudpickle.dumps, 1
        self._options = {"pure": False}  # or Dask may answer with an equal task's earlier result
        try:
            workers = client.sync(client.scheduler.identity)["workers"]
        except (OSError, AttributeError, RuntimeError) as error:
            raise _lost_cluster(error) from error
        self.slots = sum(worker["nthreads"] for worker in workers.values()) or self.slots
        for worker in workers.values():
            if limit := worker["memory_limit"]:
                self.task_bytes = min(
                    self.task_bytes, int(_TASK_SHARE * limit / worker["nthreads"])
                )
        if "workers" not in self._executor._kwargs:  # or the caller has chosen
            self._addresses = sorted(workers)

    def _pickled(self, task: Callable[[], Any]) -> bytes:
        try:
            return self._dumps(task)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise InputError(
                f"the input cannot be sent to the executor's workers ({_first_line(error)}); "
                "give the path of its file, or leave executor out"
            ) from error

    def _submit(self, task: Callable[[], Any], abandoned: threading.Event) -> Future[Any]:
        # As bytes, so that a worker reads the version first and a scheduler imports no Numba.
        packed = partial(run_until, abandoned, task) if self._are_threads else self._pickled(task)
        is_limited = self.task_bytes < sys.maxsize
        run = run_beside_worker if is_limited and hasattr(task, "maps_files") else run_on_worker
        placing = {}
        if self._addresses and (home := getattr(task, "home", None)):
            shares = min(home[1], len(self._addresses))
            preferred = self._addresses[home[0] % shares :: shares]
            placing = {"workers": preferred, "allow_other_workers": True}
        try:
            return self._executor.submit(run, __version__, packed, **self._options, **placing)
        except Exception as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    def _result[T](self, task: Callable[[], T], future: Future[Any]) -> T:
        try:
            result, failure = future.result()
        except BrokenExecutor:
            # Dask retries by itself. A process pool that has lost a worker never runs again.
            logger.info("the executor is broken, so this process runs its task")
            return task()
        except (Exception, CancelledError) as error:
            raise _lost_cluster(error) from error
        if failure is not None:
            raise failure
        return result


def run_on[T](
    executor: Any, tasks: Iterable[Callable[[], T]], threads: int, window: int = 0
) -> Generator[T]:
    """As `run_tasks`, but on the executor if there is one, which sets its own pace."""
    return run_tasks(tasks, threads, window) if executor is None else Workers(executor).run(tasks)


def connect(address: str) -> Any:
    """A Dask client of a scheduler that has workers. It waits as long as Dask does for a peer."""
    distributed = import_extra("distributed", "dask", "a scheduler")
    try:
        # A client that fails on a malformed address would hang the exit for a minute.
        distributed.comm.resolve_address(address)
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"cannot reach a Dask scheduler at {address} ({_first_line(error)}); "
            "check the address, and that the scheduler is running"
        ) from error
    try:
        client.wait_for_workers(1, timeout=client._timeout)
    except TimeoutError:
        client.close()
        raise ClusterError(
            f"the scheduler at {address} has no workers; start some with: dask worker {address}"
        ) from None
    return client


def run_on_worker(version: str, task: Any) -> tuple[Any, Exception | None]:
    """A task's result or its error. Every version must keep this signature, and the next one's.

    An error is returned, since Dask would log a raised one with the task, credentials and all.
    """
    if version != __version__:
        return None, ClusterError(
            f"a worker on {socket.gethostname()} has hashindex {__version__}, and this "
            f"process has {version}; install the same version on both"
        )
    try:
        return (pickle.loads(task) if isinstance(task, bytes) else task)(), None
    except Exception as error:
        if isinstance(task, bytes) and (missing := _missing_file(error)):
            return None, cannot_see(missing.filename or f"its input ({error})")
        if not isinstance(error, HashIndexError):
            error.add_note(f"On a worker:\n{traceback.format_exc()}")
        return None, error


def run_beside_worker(version: str, task: bytes) -> tuple[Any, Exception | None]:
    from hashindex.runtime.worker_process import call_in_child

    try:
        return call_in_child(run_on_worker, version, task)
    except ClusterError as error:
        return None, error


def cannot_see(path: Any) -> ClusterError:
    return ClusterError(
        f"a worker on {socket.gethostname()} cannot see {path}; "
        "every worker needs the same files at the same paths"
    )


def _missing_file(error: BaseException | None) -> FileNotFoundError | None:
    while error is not None and not isinstance(error, FileNotFoundError):
        error = error.__cause__ or error.__context__
    return error


def _lost_cluster(error: BaseException) -> ClusterError:
    if (dask := sys.modules.get("distributed")) and isinstance(error, dask.KilledWorker):
        return ClusterError(
            "a task killed each worker that tried it; give the workers more memory, "
            "or lower max_memory"
        )
    return ClusterError(
        f"the executor cannot run the work ({_first_line(error)}); check that it is running, and "
        "that its scheduler and workers have hashindex installed"
    )


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__
