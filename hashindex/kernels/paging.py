"""Starts reads from the disk, so that those of one stage overlap. A prefetch cannot do that."""

import mmap
from typing import Any

from numba import types
from numba.extending import intrinsic

from hashindex.kernels.instructions import I32, I64, call_llvm, item_pointer

_WILL_NEED = getattr(mmap, "MADV_WILLNEED", None)  # Windows has no such call


@intrinsic
def ask_for(_: Any, array: Any, first: Any, count: Any) -> Any:
    """Start reading the pages of some items of a mapped array. Any range is safe.

    It is a system call, so it pays only where the pages are likely to be on the disk.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _WILL_NEED is None:
            return
        start, stop = (
            builder.ptrtoint(item_pointer(context, builder, array, args[0], index, 0), I64)
            for index in (args[1], builder.add(args[1], args[2]))
        )
        page = builder.and_(start, I64(-mmap.PAGESIZE))
        call_llvm(builder, "madvise", I32, page, builder.sub(stop, page), I32(_WILL_NEED))

    return types.void(array, types.int64, types.int64), emit
