"""The kinds that were known to be hard when the vector engine was designed."""

import re
from collections import Counter

import numpy as np

from benchmarks import datasets
from benchmarks.neighbors.workloads import index_of
from benchmarks.shifts.judging import N_QUERIES, Trial

_N_DEFINITIONS, _N_TERMS = 24_000, 1_000


def questions(bench):
    if not (bench.questions and bench.store_vectors):
        return
    data = datasets.load("phrases")
    index = index_of("phrases")
    trial = Trial("1M MiniLM phrases; cosine", index, data.base, "cosine", data.queries)
    yield trial.ask("real questions", datasets.embed_questions(bench.questions))


def definitions(bench):
    data = datasets.load("sentences")
    rows = data.base[:_N_DEFINITIONS]
    trial = bench.trial("24,000 WordNet definitions", rows, "cosine", data.queries)
    words = bench.rng.choice(list(datasets.wordnet().values())[:_N_DEFINITIONS], N_QUERIES)
    words = [word.replace("_", " ") for word in words]
    yield trial.ask(
        '"What does WORD mean?"', datasets.embed([f"What does {word} mean?" for word in words])
    )
    yield trial.ask("WORD alone", datasets.embed(words))


def terms(bench):
    texts = [re.findall("[a-z]+", text.lower()) for text in datasets.wordnet()]
    counts = Counter(word for text in texts for word in set(text)).most_common(_N_TERMS)
    columns = {word: column for column, (word, _) in enumerate(counts)}
    weights = np.log(len(texts) / np.array([count for _, count in counts]))
    texts = [[columns[word] for word in text if word in columns] for text in texts[::3]]
    texts = [text for text in texts if len(set(text)) > 2]
    texts = [texts[row] for row in bench.rng.permutation(len(texts))]

    def weighed(texts):
        return np.array([np.bincount(text, minlength=_N_TERMS) for text in texts]) * weights

    rows, held_out = weighed(texts[:20_000]), texts[-N_QUERIES:]
    trial = bench.trial("20,000 sparse tf-idf rows", rows, "cosine", weighed(held_out))
    yield trial.ask("two words", weighed(bench.rng.choice(text, 2, False) for text in held_out))


def images(bench):
    data = datasets.load("fashion-mnist")
    trial = bench.trial("40,000 images as pixels", data.base[:40_000], "l2", data.queries)
    yield trial.ask("means of 5", data.base[-5 * N_QUERIES :].reshape(N_QUERIES, 5, -1).mean(1))
    rolled = np.roll(data.queries.reshape(-1, 28, 28), 14, axis=2).reshape(-1, 784)
    trial.add(rolled[-400:])
    trial.index.compact()
    trial.name = "the same and 400 rolled by half, compacted"
    yield trial.ask("other rolled images", rolled)
    yield trial.ask("the added rows, k = 1", rolled[-400:], k=1)


def identities(bench):
    def shots(n_identities, n_shots):
        centres = bench.normal(n_identities, 96, -0.35).repeat(n_shots, axis=0)
        return centres + 0.6 * bench.normal(len(centres), 96, -0.35)

    rows = shots(3_000, 11).reshape(3_000, 11, 96)
    name = "10 shots of 3,000 identities"
    trial = bench.trial(name, rows[:, 1:].reshape(-1, 96), "cosine", rows[:, 0])
    yield trial.ask("shots of other identities", shots(N_QUERIES, 1))


def items(bench):
    rows = 2 * bench.normal(1, 96, -0.5) + bench.normal(30_000 + N_QUERIES, 96, -0.5)
    rows *= bench.rng.lognormal(size=(len(rows), 1))
    trial = bench.trial(
        "30,000 offset items of lognormal length", rows[:30_000], "ip", rows[30_000:]
    )
    yield trial.ask("users without the offset", bench.normal(N_QUERIES, 96, -0.5))


def subspaces(bench):
    usual, rare = bench.normal(16, 64), bench.normal(16, 64)
    for metric in ("ip", "cosine"):
        rows, ordinary = bench.normal(70_000, 16) @ usual, bench.normal(N_QUERIES, 16) @ usual
        name = "70,000 rows in one subspace and 600 in another, compacted"
        trial = bench.trial(name, rows, metric, ordinary)
        trial.add(bench.normal(600, 16) @ rare)
        trial.index.compact()
        yield trial.ask("the second kind", bench.normal(N_QUERIES, 16) @ rare)


def lengths(bench):
    rows = bench.normal(200_000, 32) * bench.rng.lognormal(size=(200_000, 1))
    name = "200,000 rows of lognormal length, no stored vectors"
    trial = bench.trial(name, rows, "ip", bench.normal(N_QUERIES, 32), store_vectors=False)
    yield trial.ask("normal vectors")


GROUPS = (questions, definitions, terms, images, identities, items, subspaces, lengths)
