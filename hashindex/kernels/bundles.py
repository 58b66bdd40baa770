"""Passes many arrays to a kernel as one argument.

Numba takes about 0.3 µs to unwrap each array of a call, which would be a large share of a lone
query's time. A bundle lists the addresses and shapes of a named tuple's arrays once. In a kernel it
is one pointer, so it also costs nothing to hand on to a subroutine.
"""

from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model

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
def _field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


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
        fields = zip(value, _field_types(kind).values(), strict=True)
        return [word for field in fields for word in _words_of(*field)]
    dtype, n_axes = kind.__metadata__
    assert value.dtype == dtype and value.ndim == n_axes and value.flags.c_contiguous
    return [value.__array_interface__["data"][0], *value.shape]


class _BundleType(types.Type):
    def __init__(self, kind: type) -> None:
        self.fields: dict[str, tuple[int, Any]] = {}  # each one's first word and type
        self.n_words = 0
        for name, field in _field_types(kind).items():
            own, n_words = _numba_type(field)
            self.fields[name] = self.n_words, own
            self.n_words += n_words
        super().__init__(kind.__name__)


def _numba_type(kind: Any) -> tuple[Any, int]:
    """And the number of its words."""
    if kind in (int, float):
        return types.int64 if kind is int else types.float64, 1
    if not get_args(kind):
        return (bundle := _BundleType(kind)), bundle.n_words
    _, dtype, n_axes = get_args(kind)
    return types.Array(numba.from_dtype(np.dtype(dtype)), n_axes, "C"), 1 + n_axes


@register_model(_BundleType)
class _BundleModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, I64.as_pointer())


@infer_getattr
class _BundleFields(AttributeTemplate):
    key = _BundleType

    def generic_resolve(self, bundle: _BundleType, name: str) -> Any:
        return bundle.fields[name][1]


@lower_getattr_generic(_BundleType)
def _read_field(context: Any, builder: Any, bundle: _BundleType, words: Any, name: str) -> Any:
    first, field = bundle.fields[name]

    def word(place: int) -> Any:
        loaded = builder.load(builder.gep(words, [I64(first + place)]))
        # It never changes, so a loop need not read it again after each store.
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    if isinstance(field, _BundleType):
        return builder.gep(words, [I64(first)])
    if not isinstance(field, types.Array):
        return word(0) if field == types.int64 else builder.bitcast(word(0), ir.DoubleType())
    array = context.make_array(field)(context, builder)
    shape = [word(1 + axis) for axis in range(field.ndim)]
    strides = [I64(context.get_abi_sizeof(context.get_data_type(field.dtype)))]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    data = builder.inttoptr(word(0), array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()


def unbundler(kind: type) -> Any:
    """An intrinsic that gives the named tuple whose `Bundle.words` it is passed."""

    @intrinsic
    def unbundle(_: Any, words: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            span = signature.return_type.n_words
            return item_pointer(context, builder, words, args[0], I64(0), span)

        return _BundleType(kind)(words), emit

    return unbundle
