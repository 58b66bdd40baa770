"""The values of one attribute."""

from collections.abc import Iterable
from dataclasses import dataclass

from hashindex.store.arrays.column import open_column, write_column
from hashindex.store.arrays.declaration import Reader
from hashindex.store.draft import Draft
from hashindex.store.manifest import Manifest
from hashindex.strings import Column


@dataclass(frozen=True)
class Attribute:
    values: Column

    @staticmethod
    def open(reader: Reader, manifest: Manifest, name: str, n_rows: int) -> "Attribute":
        kind = manifest.attributes[name]
        return Attribute(open_column(reader, _array_name(manifest, name), kind, n_rows))

    @staticmethod
    def write(
        draft: Draft, manifest: Manifest, name: str, n_rows: int, batches: Iterable[Column]
    ) -> None:
        write_column(draft, _array_name(manifest, name), manifest.attributes[name], n_rows, batches)


def _array_name(manifest: Manifest, name: str) -> str:
    """Attributes are stored by number, so that no user's text becomes a path."""
    return f"attribute{list(manifest.attributes).index(name)}"
