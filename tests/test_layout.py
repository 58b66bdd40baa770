"""The layers of docs/architecture.md, and what the package ships."""

import ast
import tomllib
from pathlib import Path

import pytest

import hashindex as hi

ROOT = Path(__file__).parent.parent
# From the bottom up. A module imports only from its own package and from the rows before it.
LAYERS = [
    {"errors", "limits", "results", "strings", "version"},
    {"validation"},
    {"runtime"},
    {"kernels"},
    {"learning", "sources"},
    {"hashers", "store"},
    {"search"},
    {"writing"},
    {"index"},
    {"api", "export"},
    {"evaluation"},
    {"cli"},
]
ROW = {name: row for row, names in enumerate(LAYERS) for name in names}
SOLE_USER = {"numba": "kernels", "llvmlite": "kernels", "click": "cli"}
FILES = sorted([*(ROOT / "hashindex").rglob("*.py"), *(ROOT / "cli").glob("*.py")])


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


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
