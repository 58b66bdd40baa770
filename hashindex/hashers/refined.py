"""The base of ASH and DPH: what each objective does with a method's published algorithm."""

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
    from hashindex.learning.job import Job
    from hashindex.learning.pca import Subspace
    from hashindex.learning.ranking import Batches

HIDDEN_UNITS = 256
_PLAIN_BITS = 128  # from here on, hidden units gain too little to slow the encoding for


@dataclass(eq=False, kw_only=True)
class RefinedHasher(Hasher):
    """Adds two parameters to `Hasher`'s.

    Args:
        objective: "neighbors" refines the published method's result for the recall of true
            neighbours. "paper" is the published method alone. "clusters" runs it in a diffusion
            map.
        hidden_units: Rectified units with which the refinement may bend the hyperplanes. They
            raise recall and slow encoding. By default 256 under 128 bits, and otherwise none.
    """

    objective: str = "neighbors"
    hidden_units: int | None = None

    objectives: ClassVar[tuple[str, ...]] = ("neighbors", "paper", "clusters")
    streaming_objectives: ClassVar[tuple[str, ...]] = ("neighbors",)
    streams: ClassVar[bool] = True
    encoders: ClassVar[tuple[type[Encoder], ...]] = (Hyperplanes, BentHyperplanes)

    def _check_params(self) -> None:
        super()._check_params()
        self.objective = one_of(self.objective, "objective", self.objectives)
        if self.train_size == "all" and self.objective not in self.streaming_objectives:
            raise InputError(
                f"{type(self).__name__} cannot stream over all rows for the objective "
                f'"{self.objective}"; give a number of rows as the training size'
            )
        if self.hidden_units is not None:
            self.hidden_units = whole_number(self.hidden_units, "hidden_units", 0, 4096)
            if self.hidden_units and self.objective == "paper":
                raise InputError('objective "paper" has no hidden units; leave hidden_units out')

    @abstractmethod
    def _published(self, training: Training, subspace: Subspace, start: np.ndarray) -> np.ndarray:
        """The published method's hyperplanes, from `start`, in the subspace's coordinates."""

    @abstractmethod
    def _learn_paper(self, training: Training) -> Model:
        """The published method alone."""

    def _learn(self, training: Training) -> Model:
        if self.objective == "paper":
            return self._learn_paper(training)
        if self.objective == "clusters":
            return self._learn_clusters(training)
        return self._learn_neighbors(training)

    def _learn_neighbors(self, training: Training) -> Model:
        from hashindex.hashers.buffers import Buffers
        from hashindex.learning.refinement import LEAST_ROWS, MOST_BITS, Refinement
        from hashindex.learning.rotation import itq_hyperplanes

        n_bits, job = training.n_bits, training.job
        if n_bits > MOST_BITS and (self.hidden_units or training.streamed):
            raise InputError(
                f"codes of over {MOST_BITS:,} bits are not refined, so hidden_units and "
                'train_size="all" do not apply; leave them out'
            )
        subspace = training.subspace()
        start = itq_hyperplanes(subspace, n_bits, job)  # exactly those of ITQ with the same seed
        if n_bits > MOST_BITS or len(subspace.rows) < LEAST_ROWS:
            return through_mean(subspace.axes @ start)
        n_units = self.hidden_units
        if n_units is None:
            n_units = HIDDEN_UNITS if n_bits < _PLAIN_BITS else 0
        published = self._published(training, subspace, start)
        refinement = Refinement(subspace, published, start, n_units, self._batches, job)
        training.set_aside.extend(refinement.held_out.tolist())
        if refinement.beats_fallback or self.train_size is not None:
            if buffers := Buffers.beyond_sample(training, subspace.axes):
                refinement.train_on(buffers, buffers.n_rows)
            else:
                refinement.train_on_sample()
        return refinement.model()

    def _batches(self, rows: np.ndarray, job: Job) -> Batches:
        from hashindex.learning.ranking import Batches

        return Batches(rows, job)

    def _learn_clusters(self, training: Training) -> Model:
        from hashindex.learning.diffusion import LEAST_ROWS, Diffusion
        from hashindex.learning.pca import Subspace
        from hashindex.learning.rotation import itq_hyperplanes, itq_rotation

        subspace, n_bits, job = training.subspace(), training.n_bits, training.job
        if len(subspace.rows) < LEAST_ROWS:
            return through_mean(subspace.axes @ itq_hyperplanes(subspace, n_bits, job))
        n_units = HIDDEN_UNITS if self.hidden_units is None else self.hidden_units
        rows, network, axes = Diffusion.of(subspace, n_units, job)
        in_map = Subspace(rows, np.eye(rows.shape[1], dtype=np.float32), rows.var(axis=0))
        network.mix_outputs(self._published(training, in_map, itq_rotation(rows, n_bits, job)))
        return network.arrays(axes)
