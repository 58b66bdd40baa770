"""Kinds that were made up afterwards, and took no part in the vector engine's design."""

from functools import partial

import numpy as np

from benchmarks import datasets
from benchmarks.shifts.judging import N_QUERIES


def spectra(bench):
    """Each row has a few peaks of its own width and height, as a mass spectrum has."""

    def drawn(count, n_peaks, width=2.0):
        places, heights = bench.rng.random((2, count, n_peaks, 1))
        return (heights * np.exp(-(((np.arange(96) - 96 * places) / width) ** 2))).sum(axis=1)

    trial = bench.trial(
        "30,000 spectra of 5 peaks", drawn(30_000, 5), "cosine", drawn(N_QUERIES, 5)
    )
    yield trial.ask("one peak", drawn(N_QUERIES, 1))
    yield trial.ask("peaks three times as wide, k = 5", drawn(N_QUERIES, 5, 6.0), k=5)
    yield trial.ask("on a rising baseline", trial.ordinary + np.linspace(0, 0.5, 96))


def poses(bench):
    """The joints of a planar arm of 10 links."""

    def drawn(count, bend):
        angles = (bend * bench.normal(count, 10)).cumsum(axis=1)
        return np.hstack([np.cos(angles).cumsum(axis=1), np.sin(angles).cumsum(axis=1)])

    trial = bench.trial("40,000 poses of an arm", drawn(40_000, 0.4), "l2", drawn(N_QUERIES, 0.4))
    yield trial.ask("bent twice as much, one a call", drawn(N_QUERIES, 0.8), alone=True)
    yield trial.ask("of an arm that is a third longer", trial.ordinary * 4 / 3)
    upwards = np.flatnonzero(trial.rows[:, -1] > 0)
    yield trial.ask("poses, with only those that end above the base allowed", allow=upwards)


def thumbnails(bench):
    data = datasets.load("cifar-pixels")
    rows, asked = (each.reshape(-1, 16, 16, 3)[:, ::2, ::2] for each in data[:2])
    flat = partial(np.reshape, shape=(-1, 192))
    trial = bench.trial("30,000 colour thumbnails", flat(rows[:30_000]), "l2", flat(asked))
    yield trial.ask("with red and blue swapped", flat(asked[..., ::-1]))
    yield trial.ask("with twice the contrast", (2 * trial.ordinary - 128).clip(0, 255))
    yield trial.ask("of one colour", flat(asked[:, :1, :1] + 0 * asked))


def classifiers(bench):
    """A linear model's weights, which ask for the rows that it scores highest."""
    data = datasets.load("glove")
    rows = data.base[200_000:230_000]
    trial = bench.trial("30,000 GloVe words", rows, "ip", data.queries)
    weights = np.linalg.solve(np.cov(rows.T), (data.queries[:N_QUERIES] - rows.mean(0)).T).T
    yield trial.ask("a discriminant for each of some words", weights)
    yield trial.ask(
        "the same, with its 5 greatest weights alone",
        weights * (abs(weights) >= np.sort(abs(weights))[:, -5:-4]),
    )


GROUPS = (spectra, poses, thumbnails, classifiers)
