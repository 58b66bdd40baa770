"""Finds one array in a Zarr store.

Only that array's metadata is handed to Zarr, which refuses a whole group for one member that it
does not know, and takes a store's 403 for an absent key as a failure.
"""

import json
from collections.abc import Iterator
from typing import Any

from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync

from hashindex.errors import InputError
from hashindex.sources.io.files import ZARR_MARKERS
from hashindex.sources.io.remote import with_retries
from hashindex.sources.matrix import choose_array

Metadata = dict[str, Any]


def find_array(store: Any, root: str, name: str, wanted: str | None) -> tuple[str, Metadata]:
    """The path and the metadata of the array at `root`, or of one in the group there."""
    if (node := _node(store, root)) is None:
        raise InputError(
            f"{name} holds no Zarr array or group, and no shards such as .parquet or .npy files; "
            "give the folder that has them"
        )
    path = root
    if "shape" in node:
        if wanted is not None:
            raise InputError(f"{name} is one array, not a group; leave out array= (--array)")
    elif not wanted and "hashindex" in node["attributes"]:
        raise InputError(f"{name} is an index, not rows to read; check the order of the arguments")
    elif wanted and "shape" in (named := _node(store, _join(root, wanted)) or {}):
        path, node = _join(root, wanted), named  # without listing, which a web server cannot do
    else:
        members = dict(_members(store, root, node))
        shapes = {key: tuple(_shape_of(member)) for key, member in members.items()}
        sparse = [key for key, member in members.items() if "shape" not in member]
        key = choose_array(name, shapes, wanted, sparse)
        path, node = _join(root, key), members[key]
    if (grid := node.get("chunk_grid", {}).get("name", "regular")) != "regular":
        raise InputError(
            f"{name} has a {grid} chunk grid, which is not supported; rewrite it in equal chunks"
        )
    return path, node


def _members(store: Any, path: str, group: Metadata) -> Iterator[tuple[str, Metadata]]:
    """Each array below a group, and each sparse matrix of AnnData's."""
    listed = (group.get("consolidated_metadata") or {}).get("metadata")
    keys = listed or with_retries(lambda: collect_aiterator(store.list_dir(path)))
    for key in keys:
        if "/" in key or key.startswith(".") or key == "zarr.json":
            continue
        if (node := _node(store, _join(path, key))) and _shape_of(node):
            yield key, node
        elif node and "shape" not in node:
            inner = _members(store, _join(path, key), node)
            yield from ((f"{key}/{below}", each) for below, each in inner)


def _shape_of(node: Metadata) -> list[int]:
    is_sparse = node["attributes"].get("encoding-type") in ("csr_matrix", "csc_matrix")
    return node["attributes"]["shape"] if is_sparse else node.get("shape", [])


def _node(store: Any, path: str) -> Metadata | None:
    def document(key: str) -> Metadata | None:
        try:
            found = with_retries(
                lambda: sync(store.get(_join(path, key), default_buffer_prototype()))
            )
        except PermissionError as error:  # S3 says so of an absent key, unless one may list
            denials.append(error)
            return None
        return None if found is None else json.loads(found.to_bytes())

    denials: list[PermissionError] = []
    for marker in ZARR_MARKERS:
        if (node := document(marker)) is not None:
            attributes = node.get("attributes") if marker == "zarr.json" else document(".zattrs")
            return node | {"attributes": attributes or {}}
    if denials:
        raise denials[0]
    return None


def _join(path: str, key: str) -> str:
    return f"{path}/{key.strip('/')}".lstrip("/")
