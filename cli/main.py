"""The `hashindex` command. Nothing here or in a verb's file imports NumPy before the verb runs."""

import io
import os
import sys
from pathlib import Path
from typing import Any

import click

import hashindex as hi

from .add import add
from .build import build
from .compact import compact
from .compile import compile_kernels
from .delete import delete
from .demo import demo
from .duplicates import duplicates
from .encode import encode
from .evaluate import evaluate
from .get import get
from .graph import graph
from .info import info
from .options import examples
from .search import search
from .status import compile_notice
from .train import train
from .verify import verify


class _ClosedStream(io.RawIOBase):
    """Stands for a standard stream that the command was started without. Only using it fails."""

    def __init__(self, name: str) -> None:
        self.name = name

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        raise OSError(f"{self.name} is closed; redirect it to a file or a pipe")

    write = readinto


def _replace_closed_streams() -> None:
    """Python leaves None in their place."""
    closed_input, closed_output = _ClosedStream("standard input"), _ClosedStream("standard output")
    sys.stdin = sys.stdin or io.TextIOWrapper(closed_input, "utf-8")
    sys.stdout = sys.stdout or io.TextIOWrapper(closed_output, "utf-8", write_through=True)
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115


def _drop_unwritable_output() -> None:
    """Python flushes stdout once more as it exits, and would print that failure too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _exit_if_work_is_left(status: int) -> None:
    """Python would wait for the step of training that Ctrl-C left behind, which writes nothing."""
    from hashindex.runtime.interrupts import is_work_left_behind

    if is_work_left_behind():
        os._exit(status)


class _Verbs(click.Group):
    """Ends an expected failure or Ctrl-C with one line, and a closed pipe with none."""

    def invoke(self, context: click.Context) -> Any:
        _replace_closed_streams()
        try:
            with compile_notice():
                return super().invoke(context)
        except BrokenPipeError:
            _drop_unwritable_output()
            context.exit(0)
        except (hi.HashIndexError, OSError) as error:
            _drop_unwritable_output()
            raise click.ClickException(" ".join(str(error).splitlines())) from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            _exit_if_work_is_left(130)
            context.exit(130)
        except MemoryError:
            raise click.ClickException(
                "out of memory; lower --max-memory or ask for less"
            ) from None

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    "hashindex",
    cls=_Verbs,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        "hashindex build vectors.zarr photos.hx --bits 128",
        "hashindex search photos.hx queries.npy -k 10",
    ),
)
@click.version_option(hi.__version__, prog_name="hashindex")
def main() -> None:
    """Find near neighbours among embeddings and perceptual hashes, in an index on disk.

    It finds the true nearest vectors at a stated recall, and searches binary codes exactly by
    Hamming distance. It also learns codes, filters by attributes, and finds duplicates.
    """


for verb in (
    build,
    search,
    get,
    duplicates,
    graph,
    add,
    delete,
    compact,
    verify,
    info,
    train,
    encode,
    evaluate,
    demo,
    compile_kernels,
):
    main.add_command(verb)
