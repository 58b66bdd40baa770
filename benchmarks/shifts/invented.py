"""Kinds that were made up after the vector engine's design was last changed."""

import numpy as np

from benchmarks import datasets
from benchmarks.shifts.judging import N_QUERIES


def feedback(bench):
    """Queries that are made from the answers to earlier ones."""
    data = datasets.load("cifar-gist")
    trial = bench.trial("30,000 GIST rows", data.base[:30_000, 1::2], "l2", data.queries[:, 1::2])
    asked = trial.ordinary[:N_QUERIES]
    hits = trial.rows[trial.neighbors(asked, 8)]
    liked, disliked = hits[:, :4].mean(1), hits[:, 4:].mean(1)
    yield trial.ask("moved towards 4 hits and away from 4", asked + 2 * (liked - disliked))
    yield trial.ask("the greater of two rows in each column", np.maximum(asked, asked[::-1]))
    yield trial.ask("rounded to two levels", 2 * asked.mean(0) * (asked > asked.mean(0)))


def baskets(bench):
    """Each basket draws from two of 60 aisles, in which a few products are popular."""

    def drawn(count, size):
        aisles = bench.rng.integers(60, size=(count, 2)).repeat(size // 2, axis=1)
        products = (5 * aisles + bench.rng.zipf(1.4, aisles.shape)) % 300
        return np.array([np.bincount(each, minlength=300) > 0 for each in products], float)

    trial = bench.trial(
        "30,000 baskets, as 0 and 1", drawn(30_000, 16), "cosine", drawn(N_QUERIES, 16)
    )
    yield trial.ask("baskets of two products", drawn(N_QUERIES, 2))
    yield trial.ask("three baskets in one", sum(drawn(N_QUERIES, 16) for _ in range(3)))


def signals(bench):
    def walks(count):
        return bench.normal(count, 128).cumsum(axis=1)

    trial = bench.trial("40,000 random walks", walks(40_000), "l2", walks(N_QUERIES))
    turns, phases = bench.rng.random((2, N_QUERIES, 1))
    yield trial.ask("sine waves", 10 * np.sin(turns * np.arange(128) / 3 + 7 * phases))
    yield trial.ask("walks run backwards, one a call", trial.ordinary[:, ::-1], alone=True)
    rising = np.flatnonzero(trial.rows[:, -1] > trial.rows[:, 64])
    yield trial.ask("walks, with only those that end rising allowed, k = 30", k=30, allow=rising)


def mixtures(bench):
    def shares(count, concentration):
        return bench.rng.dirichlet(np.full(50, concentration), count)

    for metric in ("l2", "ip"):
        name = "30,000 mixtures of a few of 50 topics"
        trial = bench.trial(name, shares(30_000, 0.1), metric, shares(N_QUERIES, 0.1))
        yield trial.ask("even mixtures", shares(N_QUERIES, 3))
        yield trial.ask("one mixture less another", shares(N_QUERIES, 0.1) - shares(N_QUERIES, 0.1))


def upgrades(bench):
    """A new version of an embedding model turns the space a little, and rows are replaced."""
    data = datasets.load("glove")
    rows, queries = data.base[100_000:130_000], data.base[130_000:131_000]
    turn, upper = np.linalg.qr(np.eye(100) + 0.08 * bench.normal(100, 100))
    turn *= np.sign(upper.diagonal())
    trial = bench.trial("30,000 GloVe words", rows, "cosine", queries)
    yield trial.ask("words from a turned model", queries @ turn)
    trial.delete(np.arange(0, len(rows), 4))
    trial.add(rows[::4] @ turn)
    yield trial.ask("the same, with a quarter of the rows turned too", queries @ turn)
    yield trial.ask("words from the old model, then")


GROUPS = (feedback, baskets, signals, mixtures, upgrades)
