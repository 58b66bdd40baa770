"""What one task writes to the arrays of a draft."""

import numpy as np

from hashindex.store.files import ArrayFile, sync


class Output:
    """A task writes through this, each byte once and in long runs."""

    def __init__(self) -> None:
        self._files: set[ArrayFile] = set()

    def write(self, file: ArrayFile, index: int | tuple[int, ...], values: np.ndarray) -> None:
        """Write `values` from `array[index]` onwards."""
        file.write(index, values)
        self._files.add(file)

    def close(self) -> list[ArrayFile]:
        """Make what was written durable, and list the files."""
        for file in self._files:
            sync(file.chunk)
        return list(self._files)
