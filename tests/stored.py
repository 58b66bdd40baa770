"""What tests of writes ask about an index and its folder."""

import json

import numpy as np

import hashindex as hi


def rows_of(index):
    """(id, code) for each live row, in the order of adding."""
    return [
        (name, code.tobytes())
        for ids, codes in index.iter_codes()
        for name, code in zip(ids.tolist(), codes, strict=True)
    ]


def verified_rows(path):
    with hi.open(path, threads=1) as index:
        index.verify()
        return rows_of(index)


def manifest_of(path):
    return json.loads(path.read_bytes())["attributes"]["hashindex"]


def named_parts(manifest):
    """The names of the arrays in each part that a manifest names, wherever it does."""
    if isinstance(manifest, dict) and manifest.keys() == {"name", "arrays"}:
        return {manifest["name"]: set(manifest["arrays"])}
    children = manifest.values() if isinstance(manifest, dict) else manifest
    parts = {}
    for child in children if isinstance(manifest, dict | list) else ():
        parts |= named_parts(child)
    return parts


def leftovers(root):
    """Whatever the folder holds beside the index and its lock."""
    expected = {"zarr.json", "hashindex-writer", "hashindex-writer/lock"}
    expected.add("hashindex-writer/zarr.json")
    for part, arrays in named_parts(manifest_of(root / "zarr.json")).items():
        expected |= {part, *(f"{part}/{name}" for name in (*arrays, "zarr.json"))}
    found = [*root.glob("*"), *root.glob("*/*")]
    return {path.relative_to(root).as_posix() for path in found} - expected


def stored_bytes(root):
    """The checksum of every array, whatever its part is called."""
    manifest = manifest_of(root / "zarr.json")
    parts = [segment["part"] for segment in manifest["segments"]]
    return [
        part["arrays"]
        for part in parts + ([manifest["model"]["part"]] if manifest["model"] else [])
    ]


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
