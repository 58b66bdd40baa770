"""The layers of docs/architecture.md, and what the package ships."""

import ast
import tomllib
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import hashindex as hi

ROOT = Path(__file__).parent.parent
# From the bottom up. A module imports only from its own package and from the rows before it.
LAYERS = [
    {"errors", "limits", "strings", "version"},
    {"results", "validation"},
    {"runtime"},
    {"kernels"},
    {"learning", "sources"},
    {"hashers", "store"},
    {"search"},
    {"writing"},
    {"index"},
    {"api", "export"},
    {"evaluation", "langchain", "transformer"},
    {"cli"},
]
ROW = {name: row for row, names in enumerate(LAYERS) for name in names}
SOLE_USER = {"numba": "kernels", "llvmlite": "kernels", "click": "cli"}
FILES = sorted([*(ROOT / "hashindex").rglob("*.py"), *(ROOT / "cli").glob("*.py")])


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    name = ".".join(parts).removesuffix(".__init__")
    return name if parts[0] == "hashindex" else f"hashindex.{name}"


def imported_modules(path):
    """Wherever the import stands, in a function or under TYPE_CHECKING too."""
    package = module_name(path.with_name("__init__.py"))
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_no_module_imports_itself_by_way_of_others():
    modules, graph = {module_name(path): path for path in FILES}, {}
    for name, path in modules.items():
        # What is imported is a module, or else a name in one.
        targets = {
            target if target in modules else target.rpartition(".")[0]
            for target in imported_modules(path)
        }
        graph[name] = targets & modules.keys()
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_imports_point_down():
    faults = []
    for path in FILES:
        own = path.relative_to(ROOT).with_suffix("").parts[0 if path.parent.name == "cli" else 1]
        for module in imported_modules(path) if own != "__init__" else ():
            library, unit, *_ = *module.split("."), ""
            is_upward = library == "hashindex" and unit != own and ROW.get(unit, -1) >= ROW[own]
            if is_upward or SOLE_USER.get(library, own) != own:
                faults.append(f"{path.relative_to(ROOT)} imports {module}")
    assert faults == []


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in FILES}
    assert set(listed) == folders - {"cli"} | {"hashindex.cli"}


@pytest.mark.parametrize("name", hi.__all__)
def test_every_public_name_loads_and_is_in_the_reference(name):
    assert getattr(hi, name).__name__ == name
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text(encoding="utf-8").replace("`hi.", "`")
