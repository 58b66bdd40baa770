"""Codes as the data frames that scikit-learn's `set_output` asks for."""

import sys
from typing import Any

import numpy as np

from hashindex.validation import one_of

OUTPUTS = ("default", "pandas", "polars")


def configured_output(own: dict[str, str]) -> str:
    """A transformer's own setting, or else the global one, which only a loaded scikit-learn has."""
    if not own and (sklearn := sys.modules.get("sklearn")):
        own = {"transform": sklearn.get_config()["transform_output"]}
    return one_of(own.get("transform", "default"), "the output of transform", OUTPUTS)


def as_frame(codes: np.ndarray, names: np.ndarray, library: str, given: Any) -> Any:
    """With pandas, the rows keep the index of the frame or series `given`."""
    if library == "polars":
        import polars as pl

        return pl.DataFrame(codes, schema=names.tolist(), orient="row")
    import pandas as pd

    has_rows = isinstance(given, pd.DataFrame | pd.Series) and len(given) == len(codes)
    return pd.DataFrame(codes, index=given.index if has_rows else None, columns=names, copy=False)
