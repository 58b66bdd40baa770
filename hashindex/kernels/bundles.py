"""Passes many arrays to a kernel as one argument.

Numba takes about 0.3 µs to unwrap each array of a call, which would be a large share of a lone
query's time. A bundle lists the addresses and shapes of a named tuple's arrays once.
"""

from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hashindex.kernels.instructions import I64, item_pointer

# The types of a bundled tuple's fields, beside int, float and other such tuples.
Floats = Annotated[np.ndarray, np.float32, 1]
Doubles = Annotated[np.ndarray, np.float64, 1]
Numbers = Annotated[np.ndarray, np.uint32, 1]
Words = Annotated[np.ndarray, np.uint64, 1]
Bytes = Annotated[np.ndarray, np.uint8, 1]
NumberRows = Annotated[np.ndarray, np.uint32, 2]
ByteRows = Annotated[np.ndarray, np.uint8, 2]


@cache
def _field_types(kind: type) -> list[Any]:
    return list(get_type_hints(kind, include_extras=True).values())


class Bundle:
    """Keeps the arrays alive for as long as their addresses are."""

    def __init__(self, fields: Any) -> None:
        self.fields = fields
        self.words = np.array(_words_of(fields, type(fields)), np.int64)


def _words_of(value: Any, kind: Any) -> list[int]:
    if kind is int:
        return [value]
    if kind is float:
        return [int(np.float64(value).view(np.int64))]
    if isinstance(value, tuple):
        fields = zip(value, _field_types(kind), strict=True)
        return [word for field in fields for word in _words_of(*field)]
    dtype, n_axes = kind.__metadata__
    assert value.dtype == dtype and value.ndim == n_axes and value.flags.c_contiguous
    return [value.__array_interface__["data"][0], *value.shape]


def _numba_type(kind: Any) -> Any:
    if kind in (int, float):
        return types.int64 if kind is int else types.float64
    if not get_args(kind):
        return types.BaseTuple.from_types(list(map(_numba_type, _field_types(kind))), kind)
    _, dtype, n_axes = get_args(kind)
    return types.Array(numba.from_dtype(np.dtype(dtype)), n_axes, "C")


def unbundler(kind: type) -> Any:
    """An intrinsic that gives the named tuple whose `Bundle.words` it is passed."""

    @intrinsic
    def unbundle(_: Any, words: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            places = map(I64, range(2**16))

            def next_word() -> Any:
                return builder.load(item_pointer(context, builder, words, args[0], next(places), 1))

            def build(field: Any) -> Any:
                if isinstance(field, types.BaseTuple):
                    return context.make_tuple(builder, field, list(map(build, field)))
                if not isinstance(field, types.Array):
                    word = next_word()
                    return word if field == types.int64 else builder.bitcast(word, ir.DoubleType())
                array = context.make_array(field)(context, builder)
                data = builder.inttoptr(next_word(), array.data.type)
                shape = [next_word() for _ in range(field.ndim)]
                strides = [I64(context.get_abi_sizeof(context.get_data_type(field.dtype)))]
                for extent in shape[:0:-1]:
                    strides.insert(0, builder.mul(strides[0], extent))
                context.populate_array(
                    array,
                    data=data,
                    shape=shape,
                    strides=strides,
                    itemsize=strides[-1],
                    meminfo=None,
                )
                return array._getvalue()

            return build(signature.return_type)

        return _numba_type(kind)(words), emit

    return unbundle
