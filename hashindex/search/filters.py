"""Turns `where` and `allow` into a row mask for each segment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hashindex.errors import InputError
from hashindex.search.where.conditions import AllOf, Condition
from hashindex.search.where.mapping import mapping_conditions
from hashindex.sources.tables.columns import open_column
from hashindex.store import masks
from hashindex.store.arrays.ids import Wanted
from hashindex.store.checksums import checksum
from hashindex.store.ids import as_id_kind
from hashindex.store.manifest import Manifest
from hashindex.store.segment import Segment
from hashindex.store.snapshot import Snapshot
from hashindex.strings import Column, Strings


@dataclass(frozen=True, eq=False)
class Filter:
    condition: AllOf
    allowed_ids: Column | None
    key: Any  # equal for equal filters

    @classmethod
    def parse(cls, manifest: Manifest, where: Any, allow: Any) -> Filter:
        parts: list[Condition] = []
        for each in where if isinstance(where, list) else [] if where is None else [where]:
            # Flat, so that a filter which tests nothing has no parts, however it was written.
            for part in _conditions(manifest, each):
                parts += part.parts if isinstance(part, AllOf) else [part]
        condition = AllOf(tuple(parts))
        if allow is None:
            return cls(condition, None, condition)
        ids = as_id_kind(open_column(allow, "allow"), manifest.id_kind, "allow")
        arrays = (ids.offsets, ids.text) if isinstance(ids, Strings) else (ids,)
        return cls(condition, ids, (condition, *(checksum(array.data) for array in arrays)))

    @property
    def attribute_names(self) -> set[str]:
        return set(self.condition.names())

    def row_masks(self, snapshot: Snapshot) -> Iterator[np.ndarray | None]:
        """For each segment the live rows that pass, or None for all of its rows."""
        ids = self.allowed_ids
        for segment in snapshot.segments:
            allowed = segment.live if ids is None else _mask_of_ids(segment, ids)
            yield self.condition.mask(segment, allowed)


NO_FILTER = Filter(AllOf(()), None, AllOf(()))


def _conditions(manifest: Manifest, where: Any) -> list[Condition]:
    if isinstance(where, str):
        from hashindex.search.where.sql import sql_condition

        return [sql_condition(manifest.attributes, where)]
    if not isinstance(where, Mapping):
        raise InputError(
            "where must be text such as 'year >= 2020', a dict such as {'year': (2020, 2024)}, "
            f"or a list of those, not {where!r:.60}"
        )
    return mapping_conditions(manifest.attributes, where)


def _mask_of_ids(segment: Segment, ids: Column) -> np.ndarray:
    if segment.record.first_id is None or isinstance(ids, Strings):
        return masks.mask_of(segment.find(Wanted(ids)), segment.n_rows)
    mask = masks.mask_of(ids, segment.n_rows, segment.record.first_id)
    return mask if segment.live is None else mask & segment.live
