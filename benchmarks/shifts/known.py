"""The kinds that were known when the vector engine was designed, and that shaped it."""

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


def filters(bench):
    data = datasets.load("fashion-mnist")
    trial = bench.trial("69,000 images", data.base[:, ::2], "l2", data.queries[:, ::2])
    labels, draws = data.base_labels, bench.rng.random(len(data.base))
    for share in (0.9, 0.5, 0.2, 0.01):
        yield trial.ask(f"a random {share:.0%} allowed", allow=np.flatnonzero(draws < share))
    is_shoe, asks_shoe = np.isin(labels, (5, 7, 9)), np.isin(data.query_labels, (5, 7, 9))
    shoes, others = trial.ordinary[asks_shoe], trial.ordinary[~asks_shoe]
    yield trial.ask("shoes, with only shoes allowed", shoes, allow=np.flatnonzero(is_shoe))
    yield trial.ask("shoes, with no shoes allowed", shoes, allow=np.flatnonzero(~is_shoe))
    yield trial.ask("clothes, with only shoes allowed", others, allow=np.flatnonzero(is_shoe))
    few = np.flatnonzero(~is_shoe | (draws < 0.02))
    yield trial.ask("shoes, with 98% of the shoes left out", shoes, allow=few)
    yield trial.ask("negatives of images", 255 - trial.ordinary)
    hidden = trial.ordinary * (np.arange(392) < 196)
    yield trial.ask("images with the lower half black, one a call", hidden, alone=True)


def deletes(bench):
    data = datasets.load("glove")
    trial = bench.trial("60,000 GloVe words", data.base[:60_000], "cosine", data.queries)
    first, second, third = trial.rows[bench.rng.integers(5_000, size=(3, N_QUERIES))]
    yield trial.ask("analogies, a − b + c", first - second + third)
    yield trial.ask("the opposites of words", -first)
    yield trial.ask("rare words, k = 1, one a call", k=1, alone=True)
    yield trial.ask("rare words, k = 100", k=100)
    yield trial.ask("stored rows, k = 1", trial.rows[::200], k=1)
    trial.delete(trial.neighbors(first, 100))
    yield trial.ask("words whose 100 nearest were deleted", first)
    trial.index.compact()
    yield trial.ask("the same, compacted", first)


def drift(bench):
    def topics(n_rows, age):
        """The centres move, and so do the columns that vary most."""
        centres = (start + age / 5 * moves)[bench.rng.integers(len(start), size=n_rows)]
        return centres + np.roll(bench.normal(n_rows, 64, -0.5), 3 * age, axis=1)

    start, moves = bench.normal(2, 200 * 64).reshape(2, 200, 64) * 0.3
    for metric in ("l2", "ip"):
        name = "30,000 rows and ten drifting adds of 3,000"
        trial = bench.trial(name, topics(30_000, 0), metric, topics(N_QUERIES, 0))
        for age in range(1, 11):
            trial.add(topics(3_000, age))
        latest = topics(N_QUERIES, 10)
        yield trial.ask("like the last add", latest)
        trial.index.compact()
        yield trial.ask("the same, compacted", latest)
        yield trial.ask("like an add still to come", topics(N_QUERIES, 15))


def dimensions(bench):
    towns, sizes = bench.rng.random((300, 3)), bench.rng.lognormal(-5, 1, (300, 1))
    chosen = bench.rng.zipf(1.3, 40_000 + N_QUERIES) % 300
    rows = towns[chosen] + sizes[chosen] * bench.normal(len(chosen), 3)
    trial = bench.trial(
        "40,000 points in uneven clumps, 3 dimensions", rows[:40_000], "l2", rows[40_000:]
    )
    yield trial.ask("more such points")
    yield trial.ask("anywhere in and around the cube", 2 * bench.rng.random((N_QUERIES, 3)) - 0.5)
    rows = bench.normal(20_000 + N_QUERIES, 1_024, -0.5)
    trial = bench.trial("20,000 rows, 1,024 dimensions", rows[:20_000], "cosine", rows[20_000:])
    yield trial.ask("strong where the rows are weak", trial.ordinary[:, ::-1])
    yield trial.ask("one column each", np.eye(1_024)[::3])


def modalities(bench):
    """As texts beside images: each side has an offset of its own, and they share some meaning."""
    data = datasets.load("cifar-gist")
    rows, queries = (each[:, ::2] - data.base[:5_000, ::2].mean(0) for each in data[:2])
    length = np.linalg.norm(queries, axis=1).mean()
    offsets = bench.normal(2, 256) * length / 16
    texts = 0.5 * queries + offsets[1] + bench.normal(len(queries), 256) * length / 32
    for metric in ("cosine", "ip"):
        trial = bench.trial(
            "40,000 GIST rows", rows[:40_000] + offsets[0], metric, queries + offsets[0]
        )
        yield trial.ask("across a modality gap", texts)
        yield trial.ask("the same, k = 100", texts, k=100)
    trial.delete(trial.neighbors(texts, 200))
    yield trial.ask("the same, with their 200 best deleted", texts)


def copies(bench):
    originals = bench.normal(400, 48)
    rows = originals[bench.rng.integers(400, size=40_000 + N_QUERIES)]
    rows += 0.01 * bench.normal(len(rows), 48)
    trial = bench.trial("100 near copies of each of 400 rows", rows[:40_000], "l2", rows[40_000:])
    yield trial.ask("more copies")
    yield trial.ask("new originals", bench.normal(N_QUERIES, 48))
    yield trial.ask("stored rows, k = 1", trial.rows, k=1)


def tails(bench):
    rows = bench.rng.standard_t(2, (40_000 + N_QUERIES, 40))
    for metric in ("l2", "ip"):
        trial = bench.trial("40,000 heavy-tailed rows", rows[:40_000], metric, rows[40_000:])
        yield trial.ask("more such rows")
        yield trial.ask("the longest stored rows", trial.rows[np.argsort(-(trial.rows**2).sum(1))])
        yield trial.ask("short normal vectors", 0.1 * bench.normal(N_QUERIES, 40))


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


GROUPS = (
    *(questions, definitions, terms, images, identities, items, subspaces, lengths),
    *(filters, deletes, drift, dimensions, modalities, copies, tails),
    *(feedback, baskets, signals, mixtures, upgrades, cameras, records, tastes),
)
