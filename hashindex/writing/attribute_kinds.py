"""Fits the attributes of new rows to those of the index, which gains any that it lacks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hashindex.errors import InputError, LimitError
from hashindex.limits import MAX_ATTRIBUTES
from hashindex.store.kinds import KINDS
from hashindex.store.manifest import Manifest

if TYPE_CHECKING:
    from hashindex.store.from_arrow import NewValues


def fit_attributes(
    manifest: Manifest, arrays: Mapping[str, Any], n_rows: int
) -> tuple[Manifest, dict[str, NewValues]]:
    """`arrays` has an Arrow column for each name, or None where every row is null."""
    if left_out := [name for name in manifest.attributes if name not in arrays]:
        raise InputError(
            f"the index has the attributes {list(manifest.attributes)}, but the new rows lack "
            f"{left_out}; give those too, with empty values or None where they are null"
        )
    names = list({**manifest.attributes, **arrays})  # a segment knows its attributes by number
    if len(names) > MAX_ATTRIBUTES:
        raise LimitError(f"that makes {len(names)} attributes, and the limit is {MAX_ATTRIBUTES}")
    if not names:
        return manifest, {}
    import pyarrow as pa

    from hashindex.store.from_arrow import NewValues

    values = {}
    for name in names:
        array = pa.chunked_array([pa.nulls(n_rows)]) if arrays[name] is None else arrays[name]
        values[name] = NewValues.checked(name, array, KINDS.get(manifest.attributes.get(name, "")))
    kinds = {name: each.kind.name for name, each in values.items()}
    return replace(manifest, attributes=kinds), values
