"""Times calls, and words the results."""

import math
import statistics
import time


def _repeat(call, args, options, seconds, least):
    times = []
    while sum(times) < seconds or (len(times) < least and sum(times) < 2):
        start = time.perf_counter()
        result = call(*args, **options)
        times.append(time.perf_counter() - start)
    return times, result


def fastest(call, *args, seconds=0.25, least=2, **options):
    """The shortest of repeated runs, and the call's result. A run of over 2 s is not repeated."""
    times, result = _repeat(call, args, options, seconds, least)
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


def gain(ratio, target=None):
    """A ratio that should be high, marked where it misses its target."""
    return f"{digits(ratio)}×" + (f" (**under {target:g}×**)" if target and ratio < target else "")


def overhead(ratio, target):
    """A ratio that should be low, marked where it misses its target."""
    return f"{ratio:.2f}×" + (f" (**over {target:g}×**)" if ratio > target else "")
