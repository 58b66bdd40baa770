"""The `hashindex` command. Nothing here or in a verb's file imports NumPy before the verb runs."""

import os
import sys
from typing import Any

import click

import hashindex as hi

from .add import add
from .build import build
from .compact import compact
from .delete import delete
from .demo import demo
from .duplicates import duplicates
from .encode import encode
from .evaluate import evaluate
from .info import info
from .options import examples
from .search import search
from .status import compile_notice
from .verify import verify


class _Verbs(click.Group):
    """Ends an expected failure or Ctrl-C with one line, and a closed pipe with none."""

    def invoke(self, context: click.Context) -> Any:
        try:
            with compile_notice():
                return super().invoke(context)
        except BrokenPipeError:
            # Python flushes stdout once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            context.exit(0)
        except (hi.HashIndexError, OSError) as error:
            raise click.ClickException(" ".join(str(error).splitlines())) from None
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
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
    """Learn binary codes, index them on disk, and search them exactly by Hamming distance."""


for verb in (build, search, duplicates, add, delete, compact, verify, info, encode, evaluate, demo):
    main.add_command(verb)
