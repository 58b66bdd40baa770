"""Writes measured tables into the docs."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

DOCS = Path(__file__).parent.parent / "docs"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def hardware(*packages):
    """The machine and the libraries, as one sentence."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(.*?)\s*: (.*)$", text, re.MULTILINE))
    processor = fields.get("model name", platform.processor())
    if "cpu family" in fields:
        popcount = " with AVX-512 popcount" * ("avx512_vpopcntdq" in fields["flags"])
        processor += f" (family {fields['cpu family']}, model {fields['model']}){popcount}"
    virtual = "virtual " * ("hypervisor" in fields.get("flags", ""))
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", *packages))
    return (
        f"{processor}, {os.cpu_count()} {virtual}cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}; "
        f"Python {platform.python_version()}, {libraries}."
    )


def write_section(page, name, markdown):
    """Replace the text between a section's two markers, or add the section at the end.

    `page` is a file name in docs/, or a path.
    """
    print(f"\n{markdown}\n", flush=True)
    path = DOCS / Path(page).name if not Path(page).is_absolute() else Path(page)
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    text = path.read_text() if path.exists() else ""
    if start not in text:
        text += f"\n{start}\n{end}\n"
    before, after = text[: text.index(start)], text[text.index(end) :]
    path.write_text(f"{before}{start}\n{markdown.strip()}\n{after}")
