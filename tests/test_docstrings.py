"""Every public name documents its parameters, and the examples in docstrings run."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import hashindex as hi

MAIN = [
    *("open", "build", "build_from_codes", "encode", "export_codes", "Index"),
    *(f"Index.{name}" for name in ("search", "radius_search", "duplicates", "add", "delete")),
    "Index.duplicate_groups",
]


def public_objects():
    """The package's names, and the methods and properties that their classes define."""
    for name in [*hi.__all__, "KNeighborsTransformer"]:
        yield name, (value := getattr(hi, name))
        for member, defined in vars(value).items() if inspect.isclass(value) else ():
            is_code = inspect.isroutine(defined) or isinstance(defined, property)
            if is_code and not member.startswith("_"):
                yield f"{name}.{member}", getattr(value, member)


PUBLIC = dict(public_objects())
EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


def docstring(value):
    """A method may inherit its docstring. A class may not, since its parameters are its own."""
    return (
        inspect.cleandoc(value.__doc__ or "") if inspect.isclass(value) else inspect.getdoc(value)
    )


def undocumented(value):
    """The parameters that no entry of an `Args:` or `Attributes:` section describes."""
    if isinstance(value, property) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    text = docstring(value) or ""
    sections = re.findall(r"^(?:Args|Attributes):\n((?: {4}.*\n?)+)", text, re.MULTILINE)
    entries = re.findall(r"^ {4}(\w[\w,\s]*):\s+\S", "".join(sections), re.MULTILINE)
    described = {"self", *re.findall(r"\w+", " ".join(entries))}
    return [name for name in inspect.signature(value).parameters if name not in described]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_documented(name):
    assert docstring(PUBLIC[name])
    assert undocumented(PUBLIC[name]) == []


def test_a_parameter_that_is_only_mentioned_counts_as_undocumented():
    def function(first, second, third, fourth):
        """Uses `third`.

        Args:
            first, second: Two of them, unlike
                third: which is not an entry.
        """

    assert undocumented(function) == ["third", "fourth"]


def test_the_main_names_have_examples():
    assert set(MAIN) <= set(EXAMPLES)


@pytest.mark.usefixtures("skip_syncing")
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"hi": hi, "np": np, "Path": Path}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    outcome = doctest.DocTestRunner(verbose=False).run(example)
    assert outcome.attempted and not outcome.failed
