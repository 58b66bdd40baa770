"""The inverted file (IVF) of a segment with vectors: its centroids, lists, links and calibration.

Each row is an entry in two lists. A list fills whole blocks of 16 entries, and an entry's *slot*
is its number among those of all the blocks.
"""

from dataclasses import dataclass

import numpy as np

from hashindex.kernels.vectors.blocks import entry_bytes
from hashindex.kernels.vectors.lanes import LANES
from hashindex.kernels.vectors.quantised import row_bytes
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.files import ArrayFile
from hashindex.store.manifest import Manifest

LEAST_ROWS = 4_096  # fewer are all measured in the time that a search of lists takes
LISTS_A_ROW, LINKS_A_ROW = 2, 16


@dataclass(frozen=True)
class Centroids[A: (np.ndarray, ArrayFile)]:
    """One for each list, in groups of 16 that lie near each other."""

    quantised: A  # [list, byte]
    blocks: A  # [group, byte]: the centroids' codes
    group_blocks: A  # [block, byte]: the codes of the groups' means

    @staticmethod
    def declare(array: Declare[A], manifest: Manifest, n_groups: int) -> Centroids[A]:
        width, size = row_bytes(manifest.n_dimensions), LANES * entry_bytes(manifest.n_bits)
        return Centroids(
            array("centroids", "uint8", (n_groups * LANES, width), steers=True),
            array("centroid_blocks", "uint8", (n_groups, size), steers=True),
            array("group_blocks", "uint8", (-(-n_groups // LANES), size), steers=True),
        )


@dataclass(frozen=True)
class InvertedLists[A: (np.ndarray, ArrayFile)]:
    sizes: A  # [list], in entries
    radii: A  # [list]
    blocks: A  # [block, byte]
    entry_places: A  # [slot]
    place_lists: A  # [place, 2]; the first is the list of the nearest centroid

    @staticmethod
    def declare(
        array: Declare[A], manifest: Manifest, n_rows: int, n_lists: int, n_blocks: int
    ) -> InvertedLists[A]:
        return InvertedLists(
            array("list_sizes", "uint32", (n_lists,), steers=True),
            array("list_radii", "float32", (n_lists,), steers=True),
            array("list_blocks", "uint8", (n_blocks, LANES * entry_bytes(manifest.n_bits))),
            array("entry_places", "uint32", (n_blocks * LANES,)),
            InvertedLists.declare_place_lists(array, n_rows),
        )

    @staticmethod
    def declare_place_lists(array: Declare[A], n_rows: int) -> A:
        """It is written first, and gives the other arrays their sizes."""
        return array("place_lists", "uint32", (n_rows, LISTS_A_ROW))


def list_starts(sizes: np.ndarray) -> np.ndarray:
    """Each list's first block, and then the number of blocks."""
    starts = np.zeros(len(sizes) + 1, np.uint32)
    np.cumsum((sizes.astype(np.uint32) + (LANES - 1)) // LANES, out=starts[1:])
    return starts


@dataclass(frozen=True)
class Links[A: (np.ndarray, ArrayFile)]:
    places: A  # [place, link]: its nearest rows, and then rows that have it among theirs

    @staticmethod
    def declare(array: Declare[A], n_rows: int) -> Links[A]:
        return Links(array("links", "uint32", (n_rows, LINKS_A_ROW)))


@dataclass(frozen=True)
class Calibration[A: (np.ndarray, ArrayFile)]:
    """The confidence that each recall target takes. Every axis rises."""

    shares: A  # of the rows, that a filter allows
    depths: A  # the hits that a search works for
    targets: A
    confidences: A  # [share, depth, target]
    recalls: A  # the same: what held-out rows reached
    remoteness: A  # [1]: the median of the held-out rows'

    @staticmethod
    def declare(array: Declare[A], shape: tuple[int, ...]) -> Calibration[A]:
        names = "shares", "depths", "targets", "confidences", "recalls", "remoteness"
        shapes = *((extent,) for extent in shape), shape, shape, (1,)
        pairs = zip(names, shapes, strict=True)
        return Calibration(
            *(array(f"calibration_{n}", "float32", s, steers=True) for n, s in pairs)
        )


@dataclass(frozen=True)
class InvertedFile:
    centroids: Centroids[np.ndarray]
    lists: InvertedLists[np.ndarray]
    links: Links[np.ndarray] | None = None  # these two are missing only during the write
    calibration: Calibration[np.ndarray] | None = None

    @staticmethod
    def open(reader: Reader, manifest: Manifest, n_rows: int) -> InvertedFile | None:
        # Format 1 had another partition. Its segments are searched by the general scan.
        reader.ignore("efforts", "stray_limits", "cell_centres", "cell_starts", "cell_rows")
        reader.ignore("cell_planes", "cell_norm_planes")
        if "list_blocks" not in reader:
            return None

        def extent(name: str, axis: int = 0) -> int:
            return max(1, reader.extent(name, axis))

        n_groups, array = extent("centroid_blocks"), reader.require
        return InvertedFile(
            Centroids.declare(array, manifest, n_groups),
            InvertedLists.declare(array, manifest, n_rows, n_groups * LANES, extent("list_blocks")),
            Links.declare(array, n_rows),
            Calibration.declare(array, tuple(extent("calibration_recalls", i) for i in range(3))),
        )
