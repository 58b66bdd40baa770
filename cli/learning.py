"""From the learning options to a hasher, and from a hasher to words."""

import inspect
from typing import TYPE_CHECKING

import click

from hashindex.hashers.registry import METHODS

if TYPE_CHECKING:
    from hashindex.hashers.base import Hasher

_OBJECTIVES = {
    "neighbors": "training for recall, not the published algorithm alone",
    "paper": "the published algorithm",
    "clusters": "the published algorithm in a diffusion map",
}


def new_hasher(
    method: str,
    bits: int | None,
    objective: str | None,
    train_size: int | str | None,
    seed: int | None,
) -> Hasher:
    if objective is not None and "objective" not in inspect.signature(METHODS[method]).parameters:
        raise click.UsageError(f"--method {method} takes no --objective")
    given = {"n_bits": bits, "objective": objective, "train_size": train_size, "random_state": seed}
    return METHODS[method]().set_params(
        **{name: value for name, value in given.items() if value is not None}
    )


def described(hasher: Hasher) -> str:
    method, objective = type(hasher).__name__.lower(), hasher.objective_
    if objective is None:
        return f"The method is {method}."
    return f"The method is {method}, with the objective {objective}: {_OBJECTIVES[objective]}."
