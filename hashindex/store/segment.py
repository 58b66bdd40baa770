"""An open segment: an immutable run of rows, with its tables, ids and attributes."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from hashindex.kernels.hamming.planes import BLOCK_ROWS, NORM_PLANES, PLANE_WORDS, planes_shape
from hashindex.kernels.hamming.tables import SKETCH_PADDING, Ring, make_ring
from hashindex.limits import MAX_TABLES
from hashindex.runtime.threads import cached_property, spans
from hashindex.store import columns, masks
from hashindex.store.files import damaged
from hashindex.store.manifest import Manifest, SegmentRecord
from hashindex.strings import Column

Layout = dict[str, tuple[str, tuple[int, ...]]]  # each array's type and shape

# A segment with vectors and this many rows has an effort for each of these k and recall targets.
CALIBRATED_ROWS = 2_048
EFFORT_KS = (1, 2, 3, 5, 10, 20, 30, 50, 100)
EFFORT_RECALLS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995)


def code_layout(n_rows: int, n_bits: int) -> Layout:
    return {
        "codes": ("uint8", (n_rows, -(-n_bits // 8))),
        "planes": ("uint64", planes_shape(n_rows, n_bits)),
    }


def vector_layout(manifest: Manifest, n_rows: int) -> Layout:
    layout: Layout = {}
    if manifest.vectors:
        layout["vectors"] = manifest.vectors, (n_rows, _dimensions(manifest))
    if manifest.has_norms:
        layout["norms"] = "uint16", (n_rows,)
        layout["norm_planes"] = "uint64", (-(-n_rows // BLOCK_ROWS), NORM_PLANES, PLANE_WORDS)
    return layout


def cell_layout(n_cells: int, width: int, n_blocks: int, n_bits: int, has_norms: bool) -> Layout:
    layout: Layout = {
        "cell_centres": ("float32", (n_cells, width)),
        "cell_starts": ("uint32", (n_cells + 1,)),
        "cell_rows": ("uint32", (n_blocks * BLOCK_ROWS,)),
        "cell_planes": ("uint64", planes_shape(n_blocks * BLOCK_ROWS, n_bits)),
    }
    if has_norms:
        layout["cell_norm_planes"] = "uint64", (n_blocks, NORM_PLANES, PLANE_WORDS)
    return layout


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

    def serials(self, rows: np.ndarray) -> np.ndarray:
        """The rows' places in the manifest's sources."""
        first = self.record.first_serial
        return self.arrays["serials"][rows] if first is None else rows + first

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
    layout = code_layout(n_rows, n_bits) | vector_layout(manifest, n_rows)
    if "serials" in arrays or (manifest.sources and record.first_serial is None):
        layout["serials"] = ("int64", (n_rows,))
    if manifest.vectors and n_rows >= CALIBRATED_ROWS:
        layout["efforts"] = ("float32", (len(EFFORT_KS), len(EFFORT_RECALLS), 4))
    if "stray_limits" in arrays:
        layout["stray_limits"] = ("float32", (len(EFFORT_KS),))
    if {"cell_starts", "cell_rows"} <= arrays.keys():
        n_cells = max(1, arrays["cell_starts"].size - 1)
        n_blocks = max(1, arrays["cell_rows"].size // BLOCK_ROWS)
        layout |= cell_layout(n_cells, _dimensions(manifest), n_blocks, n_bits, manifest.has_norms)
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


def _dimensions(manifest: Manifest) -> int:
    """Opening the model checks this number."""
    return manifest.model.settings.get("n_features", 0) if manifest.model else 0


def _matches(arrays: Mapping[str, np.ndarray], layout: Layout) -> bool:
    return arrays.keys() == layout.keys() and all(
        arrays[name].dtype == dtype and shape in (arrays[name].shape, (-1,) * arrays[name].ndim)
        for name, (dtype, shape) in layout.items()
    )
