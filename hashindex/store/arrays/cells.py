"""The partition and the calibration of format version 1."""

from hashindex.kernels.hamming.planes import BLOCK_ROWS, NORM_PLANES, PLANE_WORDS, planes_shape
from hashindex.store.arrays.declaration import Reader
from hashindex.store.manifest import Manifest

Layout = dict[str, tuple[str, tuple[int, ...]]]  # each array's type and shape

# A segment with vectors and this many rows has an effort for each of these k and recall targets.
CALIBRATED_ROWS = 2_048
EFFORT_KS = (1, 2, 3, 5, 10, 20, 30, 50, 100)
EFFORT_RECALLS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995)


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


def check_cells(reader: Reader, manifest: Manifest, n_rows: int) -> None:
    if manifest.vectors and n_rows >= CALIBRATED_ROWS:
        reader.require("efforts", "float32", (len(EFFORT_KS), len(EFFORT_RECALLS), 4))
    if "stray_limits" in reader:
        reader.require("stray_limits", "float32", (len(EFFORT_KS),))
    if "cell_rows" in reader:
        n_cells = max(1, reader.extent("cell_starts") - 1)
        n_blocks = max(1, reader.extent("cell_rows") // BLOCK_ROWS)
        sizes = n_cells, manifest.n_dimensions, n_blocks, manifest.n_bits
        for name, form in cell_layout(*sizes, manifest.has_norms).items():
            reader.require(name, *form)
