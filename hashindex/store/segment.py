"""An open segment: an immutable run of rows, with its tables, ids and attributes."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from hashindex.execution import cached_property, spans
from hashindex.kernels.planes import planes_shape
from hashindex.kernels.tables import SKETCH_PADDING, Ring, make_ring
from hashindex.limits import MAX_TABLES
from hashindex.store import columns, masks
from hashindex.store.columns import Column
from hashindex.store.files import damaged
from hashindex.store.manifest import Manifest, SegmentRecord

Layout = dict[str, tuple[str, tuple[int, ...]]]  # each array's type and shape


def code_layout(n_rows: int, n_bits: int) -> Layout:
    return {
        "codes": ("uint8", (n_rows, -(-n_bits // 8))),
        "planes": ("uint64", planes_shape(n_rows, n_bits)),
    }


def table_layout(n_rows: int, n_tables: int, key_bits: int) -> Layout:
    return {
        "table_offsets": ("uint32", (n_tables, 2**key_bits + 1)),
        "table_sketches": ("uint32", (n_tables, n_rows + SKETCH_PADDING)),
        "table_rows": ("uint32", (n_tables, n_rows)),
    }


def id_table_layout(n_rows: int) -> Layout:
    return {"id_hashes": ("uint64", (n_rows,)), "id_rows": ("uint32", (n_rows,))}


def stored_id_kind(manifest: Manifest) -> str:
    return "str" if manifest.id_kind == "str" else "int"


def attribute_array(manifest: Manifest, name: str) -> str:
    """Attributes are stored by number, so that no user's text becomes a path."""
    return f"attribute{list(manifest.attributes).index(name)}"


class Segment:
    def __init__(
        self,
        root: Path,
        manifest: Manifest,
        record: SegmentRecord,
        parts: Mapping[str, Mapping[str, np.ndarray]],
    ) -> None:
        self.record = record
        self.n_rows, self.n_bits = record.n_rows, manifest.n_bits
        self.arrays = parts[record.part.name]
        if not _fits_layout(manifest, record, self.arrays):
            raise damaged(root / record.part.name, "does not hold the arrays of a segment")
        self.codes = self.arrays["codes"]
        self.n_tables = len(self.arrays["table_bits"]) if record.key_bits else 0
        self.attributes = {
            name: columns.stored_column(self.arrays, attribute_array(manifest, name))
            for name in manifest.attributes
        }
        self.live: np.ndarray | None = None
        if record.live:
            layout: Layout = {"mask": ("uint64", (masks.mask_words(self.n_rows),))}
            if not _matches(parts[record.live.name], layout):
                raise damaged(root / record.live.name, "does not hold a row mask")
            self.live = parts[record.live.name]["mask"]

    @cached_property
    def ring(self) -> Ring:
        return make_ring(self.arrays["table_bits"], self.record.key_bits, self.n_bits)

    def row_batches(self, mask: np.ndarray | None) -> Iterator[np.ndarray]:
        """The rows of a mask, in order."""
        for span in spans(self.n_rows, columns.BATCH_ROWS):
            if len(rows := masks.rows_of(mask, *span)):
                yield rows

    def ids(self, rows: np.ndarray) -> Column:
        if self.record.first_id is not None:
            return rows + self.record.first_id
        return columns.take(columns.stored_column(self.arrays, "ids"), rows)

    def find(self, ids: Column) -> np.ndarray:
        """The live row that has each id, or −1."""
        if (first := self.record.first_id) is not None:
            assert isinstance(ids, np.ndarray)
            rows = np.where((ids >= first) & (ids <= first + self.n_rows - 1), ids - first, -1)
        else:
            rows = self._look_up(ids)
        if self.live is not None:
            rows[~masks.has_rows(self.live, rows.clip(0))] = -1
        return rows

    def _look_up(self, ids: Column) -> np.ndarray:
        stored, keys = self.arrays["id_hashes"], columns.hashes(ids)
        rows = np.full(len(ids), -1)
        asked = np.argsort(keys)  # sorted searches share their pages
        slots = stored.searchsorted(keys[asked])
        while len(asked):  # a second round only where two strings share a hash
            listed = (slots < self.n_rows) & (stored.take(slots, mode="clip") == keys[asked])
            asked, slots = asked[listed], slots[listed]
            named = self.arrays["id_rows"][slots].astype(np.int64).clip(max=self.n_rows - 1)
            same = columns.equal(self.ids(named), columns.take(ids, asked))
            rows[asked[same]] = named[same]
            asked, slots = asked[~same], slots[~same] + 1
        return rows


def _fits_layout(
    manifest: Manifest, record: SegmentRecord, arrays: Mapping[str, np.ndarray]
) -> bool:
    """Kernels trust shapes, so those of a segment must agree, whatever its manifest says."""
    n_rows, n_bits = record.n_rows, manifest.n_bits
    layout = code_layout(n_rows, n_bits)
    if record.key_bits:
        bits = arrays.get("table_bits", np.empty(0))
        if bits.ndim != 2 or not 0 < len(bits) <= MAX_TABLES or bits.shape[1] < record.key_bits:
            return False
        if bits.max() >= n_bits:
            return False
        layout |= table_layout(n_rows, len(bits), record.key_bits)
        layout["table_bits"] = ("uint16", bits.shape)
    if record.first_id is None:
        layout |= columns.column_layout("ids", stored_id_kind(manifest), n_rows)
        layout |= id_table_layout(n_rows)
    elif manifest.id_kind == "str":
        return False
    for name, kind in manifest.attributes.items():
        layout |= columns.column_layout(attribute_array(manifest, name), kind, n_rows)
    return _matches(arrays, layout)


def _matches(arrays: Mapping[str, np.ndarray], layout: Layout) -> bool:
    return arrays.keys() == layout.keys() and all(
        arrays[name].dtype == dtype and shape in (arrays[name].shape, (-1,) * arrays[name].ndim)
        for name, (dtype, shape) in layout.items()
    )
