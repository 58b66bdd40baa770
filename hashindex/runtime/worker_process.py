"""A child process in which a Dask worker runs the tasks that map an index.

Dask counts mapped pages against a worker's memory limit and kills the worker, though the system
can take them back at any time. Releasing them from a thread is too slow: lookups can map hundreds
of megabytes in a millisecond.
"""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from hashindex.errors import ClusterError

_ATTEMPTS = 3

_idle: list[subprocess.Popen[bytes]] = []  # at most one for each of the worker's threads


def call_in_child(function: Any, *arguments: Any) -> Any:
    """The result of a call that raises nothing. The child stays, with its maps, for the next."""
    for _ in range(_ATTEMPTS):
        try:
            child = _idle.pop()
        except IndexError:
            child = _start()
        assert child.stdin and child.stdout
        try:
            pickle.dump((function, arguments), child.stdin)
            child.stdin.flush()
            result = pickle.load(child.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            with suppress(OSError), child:
                child.kill()
        else:
            _idle.append(child)
            return result
    raise ClusterError(
        f"a worker's search process ended {_ATTEMPTS} times, with status {child.returncode}; "
        "see the worker's log, and give its machine more memory"
    )


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _answer_calls() -> None:
    """Ends when the worker does, which closes the pipes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # anything printed goes to the worker's log
    with suppress(EOFError, BrokenPipeError), results:
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(function(*arguments), results, pickle.HIGHEST_PROTOCOL)
            results.flush()


if __name__ == "__main__":
    _answer_calls()
