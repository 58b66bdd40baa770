"""The methods by name, and a fitted hasher from plain settings and arrays."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from hashindex.errors import DamagedIndexError, InputError
from hashindex.limits import MAX_BITS, MAX_DIMENSIONS
from hashindex.validation import one_of, whole_number

if TYPE_CHECKING:
    import numpy as np

    from hashindex.hashers.base import Hasher

_NAMES = ("ash", "dph", "itq", "rr", "pcah", "lsh", "sh", "agh", "kmh", "aibc", "bae")


class _Methods(Mapping[str, "type[Hasher]"]):
    """Listing the names imports nothing, which keeps `--help` quick."""

    def __getitem__(self, name: str) -> type[Hasher]:
        if name not in self:
            raise KeyError(name)
        return getattr(importlib.import_module(f"hashindex.hashers.methods.{name}"), name.upper())

    def __contains__(self, name: object) -> bool:
        return name in _NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


METHODS = _Methods()


def _damaged(cause: str) -> DamagedIndexError:
    return DamagedIndexError(f"the index's model is damaged: {cause}; restore or rebuild the index")


def import_model(
    settings: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    damaged: Callable[[str], DamagedIndexError] = _damaged,
) -> Hasher:
    """The hasher that `export_model` described. Kernels trust what passes these checks."""
    import numpy as np

    from hashindex.hashers.decoder import Decoder
    from hashindex.hashers.space import Space
    from hashindex.sources.intake import Intake

    try:
        hasher = METHODS[one_of(settings["method"], "method", METHODS)](**settings["params"])
        hasher._check_params()
        one_of(settings["metric"], "metric", [hasher.metric or "l2"])
        sizes = {
            "dimensions": whole_number(settings["n_features"], "n_features", 1, MAX_DIMENSIONS),
            "bits": whole_number(settings["n_bits"], "n_bits", 1, MAX_BITS),
            "one": 1,
        }
        columns = tuple(settings.get("columns", ())) or None
    except (InputError, KeyError, TypeError) as error:
        raise damaged(f"its settings are not valid ({error})") from None
    space_shapes = {"mean": ("dimensions",), "scale": ("one",)}
    space_shapes |= {"centre": ("dimensions",)} if "centre" in arrays else {}
    for kind in hasher.encoders:
        if (shapes := kind.SHAPES | Decoder.SHAPES | space_shapes).keys() == arrays.keys():
            break
    else:
        raise damaged(f"{settings['method']} cannot encode with the arrays {sorted(arrays)}")
    for name, axes in shapes.items():
        array = arrays[name]
        expected = tuple(map(sizes.setdefault, axes, array.shape, strict=False))
        if array.ndim != len(axes) or array.shape != expected or array.size == 0:
            raise damaged(f"its array {name} has the wrong shape, {array.shape}")
        if array.dtype != (np.float64 if name in space_shapes else np.float32):
            raise damaged(f"its array {name} has the wrong type, {array.dtype}")
        if not np.isfinite(array).all():
            raise damaged(f"its array {name} holds NaN or infinity")
    if not kind.sizes_agree(sizes) or sizes["terms"] < 4:
        raise damaged("its arrays do not match each other")
    model = {name: np.array(array, order="C") for name, array in arrays.items()}
    hasher.intake_ = Intake(model.pop("centre", None), columns)
    space = Space(hasher.metric == "cosine", model.pop("mean"), float(model.pop("scale")[0]))
    decoding = {name: model.pop(name) for name in Decoder.SHAPES}
    decoder = Decoder(space, decoding, hasher.metric or "l2")
    hasher._adopt(kind(space, model, sizes["bits"]), decoder, hasher.get_params())
    return hasher
