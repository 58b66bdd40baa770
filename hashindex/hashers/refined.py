"""The base of the methods that end with ranking refinement by default."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hashindex.errors import InputError
from hashindex.hashers.base import Hasher
from hashindex.hashers.encoders import BentHyperplanes, Encoder, Hyperplanes, Model, through_mean
from hashindex.validation import one_of, whole_number

if TYPE_CHECKING:
    from hashindex.hashers.training import Training
    from hashindex.learning.pca import Subspace

HIDDEN_UNITS = 256
_PLAIN_BITS = 128  # from here on, hidden units gain too little to slow the encoding for


@dataclass(eq=False, kw_only=True)
class RefinedHasher(Hasher):
    """Adds two parameters to `Hasher`'s.

    Args:
        objective: "neighbors" refines the published method's result for the recall of true
            neighbours. "paper" is the published method alone.
        hidden_units: Rectified units with which the refinement may bend the hyperplanes. They
            raise recall and slow encoding. By default 256 under 128 bits, and otherwise none.
    """

    objective: str = "neighbors"
    hidden_units: int | None = None

    objectives: ClassVar[tuple[str, ...]] = ("neighbors", "paper")
    encoders: ClassVar[tuple[type[Encoder], ...]] = (Hyperplanes, BentHyperplanes)

    def _check_params(self) -> None:
        super()._check_params()
        self.objective = one_of(self.objective, "objective", self.objectives)
        if self.hidden_units is not None:
            self.hidden_units = whole_number(self.hidden_units, "hidden_units", 0, 4096)
            if self.hidden_units and self.objective == "paper":
                raise InputError('objective "paper" has no hidden units; leave hidden_units out')

    @abstractmethod
    def _published(self, training: Training, subspace: Subspace, start: np.ndarray) -> np.ndarray:
        """The published method's hyperplanes, from `start`, in the subspace's coordinates."""

    def _learn_neighbors(self, training: Training) -> Model:
        from hashindex.learning.refinement import MOST_BITS, refine
        from hashindex.learning.rotation import itq_hyperplanes

        n_bits, job = training.n_bits, training.job
        subspace = training.subspace()
        start = itq_hyperplanes(subspace, n_bits, job)  # exactly those of ITQ with the same seed
        if n_bits > MOST_BITS:
            if self.hidden_units or training.streamed:
                raise InputError(
                    f"codes of over {MOST_BITS:,} bits are not refined, so hidden_units and "
                    'train_size="all" do not apply; leave them out'
                )
            return through_mean(subspace.axes @ start)
        n_units = self.hidden_units
        if n_units is None:
            n_units = HIDDEN_UNITS if n_bits < _PLAIN_BITS else 0
        published = self._published(training, subspace, start)
        model, held_out = refine(subspace, published, start, n_units, job)
        training.set_aside.extend(held_out.tolist())
        return model
