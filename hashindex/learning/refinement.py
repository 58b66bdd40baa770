"""The "neighbors" objective that ASH and DPH share: refine a method's hyperplanes for recall."""

from collections.abc import Callable, Iterable
from copy import deepcopy

import numpy as np

from hashindex.learning.hamming import distance_counts, paired_distances, share_ranked_within
from hashindex.learning.job import Job
from hashindex.learning.neighbors import nearest
from hashindex.learning.network import Network
from hashindex.learning.pca import Subspace
from hashindex.learning.ranking import QUERIES, Batches, RankingDescent

MOST_BITS = 1024  # longer codes have little left to gain, at a cost that grows with their square
LEAST_ROWS = 128
_HELD_OUT_ROWS = 1024
_WHITENING = 0.3
_TRIAL_BATCHES = 600  # except on samples so small that they would be overfitted
_ROWS_A_BATCH, _FURTHER_ROWS_A_BATCH = 16, 64  # up to the usual work, and beyond it
_USUAL_WORK = 3e9  # batches times the multiply-adds for each of their rows
_OTHER_WORK = 75_000  # as multiply-adds: what a row costs beside its products


class Refinement:
    """Tries the refinement on the sample, from the hyperplanes `start`. Overwrites its rows.

    Where held-out rows find their neighbours better by the hyperplanes `fallback`, as on data with
    no structure to learn, those are the model.
    """

    def __init__(
        self,
        subspace: Subspace,
        start: np.ndarray,
        fallback: np.ndarray,
        n_units: int,
        batches_of: Callable[[np.ndarray, Job], Batches],
        job: Job,
    ) -> None:
        rows, self._job, self._batches_of = subspace.rows, job, batches_of
        self._plain = {"weights": subspace.axes @ fallback, "offsets": np.zeros(start.shape[1])}
        n_held_out = min(_HELD_OUT_ROWS, len(rows) // 8)
        self.held_out = deepcopy(job.rng).permutation(len(rows))[:n_held_out]  # of the sample
        job.rng.shuffle(rows.view(f"V{rows[0].nbytes}")[:, 0])  # the same permutation, in place
        queries, known = np.split(rows, [n_held_out])
        self._rows, self._truth = rows, nearest(queries, known, 10, job)[1]
        self._batches = batches_of(known, job)
        self._stretch = stretch = subspace.stretch(_WHITENING)
        self._axes = subspace.evened(_WHITENING).axes
        self._network = Network(start / stretch[:, None], known[:4096], n_units, job)
        hyperplanes = fallback / stretch[:, None]
        self._plain_recall = self._recall(lambda rows: rows @ hyperplanes)
        n_batches = min(_TRIAL_BATCHES, 100 + len(rows) // _ROWS_A_BATCH)
        RankingDescent(self._network, n_batches, job, "refining").run(self._batches)
        self._judge()

    @property
    def beats_fallback(self) -> bool:
        return self._own_recall > self._plain_recall

    def train_on_sample(self) -> None:
        self._train([(self._batches, 1)], len(self._batches.rows))

    def train_on(self, buffers: Iterable[np.ndarray], n_rows: int) -> None:
        """The buffers hold `n_rows` in all, on the subspace's axes. Overwrites them."""

        def prepared() -> Iterable[tuple[Batches, float]]:
            n_done = 0
            for rows in buffers:
                batches = self._batches_of(rows, self._job)
                rows *= self._stretch
                yield batches, (n_done := n_done + len(rows)) / n_rows

        self._train(prepared(), n_rows)

    def model(self) -> dict[str, np.ndarray]:
        return self._network.arrays(self._axes) if self.beats_fallback else self._plain

    def _train(self, parts: Iterable[tuple[Batches, float]], n_rows: int) -> None:
        network = self._network
        products = 2 * (network.weights.size + network.hidden.size) + 3 * network.output.size
        row_work = products + 3 * QUERIES * len(network.offsets) + _OTHER_WORK
        usual = int(_USUAL_WORK / row_work)
        further = max(0, n_rows - usual * _ROWS_A_BATCH) // _FURTHER_ROWS_A_BATCH
        n_batches = min(n_rows // _ROWS_A_BATCH, usual) + further
        if n_batches > _TRIAL_BATCHES:
            descent = RankingDescent(network, n_batches, self._job, "refining further")
            for batches, share in parts:
                descent.run(batches, share)
            self._judge()

    def _judge(self) -> None:
        self._own_recall = self._recall(lambda rows: self._network.forward(rows)[0])

    def _recall(self, project: Callable[[np.ndarray], np.ndarray]) -> float:
        rows, job, n_bits = self._rows, self._job, len(self._network.offsets)
        parts = job.map(lambda block: np.packbits(project(rows[block]) > 0, 1), len(rows), 2048)
        query_codes, codes = np.split(np.concatenate(list(parts)), [len(self._truth)])
        counts, _ = distance_counts(query_codes, codes, n_bits, job.threads)
        distances = paired_distances(query_codes[:, None], codes[self._truth])
        # The shallow depth tells the two apart where both find nearly everything.
        shares = 0.8 * share_ranked_within(counts, 100) + 0.2 * share_ranked_within(counts, 25)
        return float(np.take_along_axis(shares, distances, 1).mean())
