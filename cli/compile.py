"""`hashindex compile`"""

import time

import click

from . import options
from .status import progress_bars, report


@click.command(
    "compile",
    short_help="Compile every kernel now, so that no later run waits.",
    epilog=options.examples("hashindex compile"),
)
def compile_kernels() -> None:
    """Use every feature once on a few generated rows, which compiles its kernels.

    Run it when you build an image or set up a server, on the kind of processor that will search.
    """
    from concurrent.futures import ProcessPoolExecutor, as_completed
    from multiprocessing import get_context

    from hashindex.kernels.jit import cache_folder
    from hashindex.runtime.threads import thread_count

    from .rehearsal import SCENES, rehearse

    if (folder := cache_folder()) is None:
        raise click.ClickException(
            "no folder can be written to keep the kernels in; name one in NUMBA_CACHE_DIR"
        )
    started, n_processes = time.monotonic(), min(len(SCENES), thread_count(None))
    # Numba compiles on one thread of a process.
    pool = ProcessPoolExecutor(n_processes, get_context("spawn"))
    try:
        with progress_bars() as progress:
            running = [pool.submit(rehearse, scene) for scene in SCENES]
            for done, future in enumerate(as_completed(running), 1):
                future.result()
                progress("compiling", done, len(SCENES))
    finally:
        pool.shutdown(cancel_futures=True)
    report(f"The kernels are ready in {folder}, after {time.monotonic() - started:.0f} s.")
