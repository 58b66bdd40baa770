"""Times calls, and words the results."""

import logging.handlers
import math
import queue
import statistics
import time

_COMPILED = queue.SimpleQueue()  # a log record for each kernel that this process compiles
logging.getLogger("hashindex.compile").setLevel(logging.INFO)
logging.getLogger("hashindex.compile").addHandler(logging.handlers.QueueHandler(_COMPILED))


def timed(call, *args, **options):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call(*args, **options)
    return time.perf_counter() - start, result


def _repeat(call, args, options, seconds, least, reset=None):
    """A run that compiles a kernel is not counted."""
    times, spent = [], 0
    while not times or spent < seconds or (len(times) < least and sum(times) < 2):
        n_compiled = _COMPILED.qsize()
        resetting = timed(reset)[0] if reset else 0
        elapsed, result = timed(call, *args, **options)
        if _COMPILED.qsize() == n_compiled:
            times.append(elapsed)
            spent += resetting + elapsed
    return times, result


def fastest(call, *args, seconds=0.25, least=2, reset=None, **options):
    """The shortest of the runs that fill `seconds`, and the call's result.

    There are `least` runs, unless they take over 2 s. `reset` runs before each, untimed.
    """
    times, result = _repeat(call, args, options, seconds, least, reset)
    return min(times), result


def typical(call, *args):
    """The mean of the runs after the first, without the slowest tenth, and the call's result."""
    call(*args)
    times, result = _repeat(call, args, {}, 0.05, 3)
    times.sort()
    return statistics.mean(times[: len(times) - len(times) // 10]), result


def digits(number):
    """Two or three significant digits."""
    return f"{number:,.{max(0, 1 - math.floor(math.log10(number)))}f}" if number > 0 else "0"


def duration(seconds):
    for unit, name in ((1, "s"), (1e-3, "ms")):
        if seconds >= unit:
            return f"{digits(seconds / unit)} {name}"
    return f"{digits(seconds * 1e6)} µs"


def gain(ratio):
    """A ratio that should be high."""
    return f"{digits(ratio)}×"


def overhead(ratio):
    """A ratio that should be low."""
    return f"{ratio:.2f}×"


def fastest_by_turns(*calls, turns=5):
    """The shortest run of each call. They take turns, so that a slow spell strikes them all."""
    runs = [[timed(call)[0] for call in calls] for _ in range(turns)]
    return list(map(min, zip(*runs, strict=True)))
