"""Runs the `hashindex` command for every test that needs it."""

import csv
import io
import shlex
import sys

from click.testing import CliRunner
from hashindex.cli.main import main

# For a test that needs a process of its own.
COMMAND = [sys.executable, "-c", "from hashindex.cli.main import main; main()"]


def run(line, stdin=None, status=0):
    """Run a line as a shell would split it, or a list of arguments, and check its exit status."""
    arguments = shlex.split(line) if isinstance(line, str) else list(map(str, line))
    result = CliRunner().invoke(main, arguments, stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def printed_rows(line, stdin=None):
    """What a command prints below its header."""
    return list(csv.reader(io.StringIO(run(line, stdin).stdout), delimiter="\t"))[1:]


def printed_column(number, line, stdin=None):
    return [row[number] for row in printed_rows(line, stdin)]


def refusal(line, status=1, stdin=None):
    """The message of a command that fails without printing a row."""
    result = run(line, stdin, status)
    lines = [line for line in result.stderr.splitlines() if not line.startswith("Compiling")]
    assert result.stdout == "" and (status == 2 or len(lines) == 1)
    return lines[-1]
