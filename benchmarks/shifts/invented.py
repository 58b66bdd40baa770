"""Kinds that were made up after the vector engine's design was last changed."""

import numpy as np

from benchmarks import datasets
from benchmarks.shifts.judging import N_QUERIES


def cameras(bench):
    data = datasets.load("fashion-mnist")
    rows, asked = (each.reshape(-1, 28, 28)[:, ::2, ::2] for each in (data.base, data.queries))
    trial = bench.trial(
        "30,000 small images", rows[:30_000].reshape(-1, 196), "cosine", asked.reshape(-1, 196)
    )
    yield trial.ask("turned on their sides", asked.swapaxes(1, 2).reshape(-1, 196))
    yield trial.ask("only their edges", np.abs(np.diff(asked, prepend=0)).reshape(-1, 196))
    is_lit = bench.rng.random(trial.ordinary.shape) < 0.1
    yield trial.ask("a tenth of the pixels white", np.where(is_lit, 255, trial.ordinary))


def records(bench):
    """As a table's rows are encoded: 12 measures, and 4 categories of 8 values each."""

    def drawn(count, shift=0.0):
        kinds = np.minimum(bench.rng.geometric(0.4, (count, 4)) - 1, 7)
        measures = kinds @ effects + bench.normal(count, 12) + shift
        return np.hstack([measures, 2 * np.eye(8)[kinds].reshape(count, -1)])

    effects = 0.3 * bench.normal(4, 12)
    trial = bench.trial("30,000 records", drawn(30_000), "l2", drawn(N_QUERIES))
    yield trial.ask("every measure two deviations higher", drawn(N_QUERIES, 2))
    yield trial.ask("categories left blank, k = 20", trial.ordinary * (np.arange(44) < 12), k=20)
    trial.delete(np.flatnonzero(trial.rows[:, 12]))
    yield trial.ask("records, with the commonest category deleted, one a call", alone=True)


def tastes(bench):
    rows = bench.rng.gamma(0.5, size=(30_000 + N_QUERIES, 48))
    trial = bench.trial("30,000 non-negative factors", rows[:30_000], "ip", rows[30_000:])
    yield trial.ask("likes and dislikes, as 1 and −1", np.sign(bench.normal(N_QUERIES, 48)))
    yield trial.ask("dislikes alone", -trial.ordinary)


GROUPS = (cameras, records, tastes)
