"""What an index and a saved hasher both store of a model. `registry.import_model` reads it."""

from typing import Any

import numpy as np

from hashindex.errors import InputError


def export_model(hasher: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A fitted hasher as settings that JSON can hold, and named arrays."""
    hasher._require_fitted()
    method = type(hasher).__name__.lower()
    if type(hasher).__module__ != f"hashindex.hashers.methods.{method}":
        raise InputError(
            f"hashindex cannot store a {type(hasher).__name__}; use one of its own hashers, "
            "or index its codes with build_from_codes"
        )
    settings = {
        "method": method,
        "params": dict(hasher.params_),
        "n_features": hasher.n_features_in_,
        "n_bits": hasher.n_bits_,
        "metric": hasher.metric_,
    }
    space = hasher.encoder_.space
    learned = hasher.encoder_.model | hasher.decoder_.model
    centre, columns = hasher.intake_
    settings |= {"columns": list(columns)} if columns else {}
    learned |= {} if centre is None else {"centre": centre}
    return settings, {"mean": space.mean, "scale": np.array([space.scale]), **learned}
