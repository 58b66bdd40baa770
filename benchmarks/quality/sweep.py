"""Searches the settings that the ASH paper leaves open, for the best class MAP on CIFAR-10 GIST.

One setting changes at a time, and stays if it helps. The search never sees the final queries.
"""

import numpy as np

import hashindex as hi
from benchmarks import datasets
from benchmarks.quality.runs import kept

TUNING_ROWS, TUNING_BITS = 20_000, 32


def _unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _whitened(rows, sample, power):
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    stretch = (variances + 1e-3 * variances.mean()) ** -power
    return _unit((rows - sample.mean(axis=0)) @ (axes * stretch).astype(np.float32))


# Each maps rows, given a sample of the database.
SCALINGS = {
    "as they are": lambda rows, sample: rows,
    "unit length": lambda rows, sample: _unit(rows),
    "square roots at unit length": lambda rows, sample: _unit(np.sqrt(rows)),
    "centred, at unit length": lambda rows, sample: _unit(rows - sample.mean(axis=0)),
    "half whitened, at unit length": lambda rows, sample: _whitened(rows, sample, 0.25),
    "whitened, at unit length": lambda rows, sample: _whitened(rows, sample, 0.5),
}
CHOICES = {
    "features": list(SCALINGS)[1:],
    "similar_share": [0.002, 0.03, 0.1, 0.2],
    "row_weight": [1, 1_000, 10_000, 100_000],
    "anchor_weight": [1, 10_000, 1_000_000],
    "n_rounds": [3, 30],
    "n_coding_anchors": [4, 64],
    "lasso_penalty": [0.01, 1],
    "orthogonal": [False],
    "two_sided": [True],
}


def _evaluate(settings, n_bits, is_final):
    """MAP, precision@500 and precision within radius 2."""
    data, options = datasets.load("cifar-gist"), dict(settings)
    scaling, rows = SCALINGS[options.pop("features")], slice(None if is_final else TUNING_ROWS)
    sample = np.array(data.base[:TUNING_ROWS])
    (score,) = hi.evaluate(
        scaling(data.base[rows], sample),
        scaling(data.queries, sample) if is_final else None,
        labels=data.base_labels[rows],
        query_labels=data.query_labels if is_final else None,
        methods=hi.ASH(n_bits, objective="paper", **options),
        k=500,
        max_memory="4G",  # with less, each round finds the sparse codes again
    ).scores
    return score.map, score.precision[500], score.radius_precision


def best_settings():
    """For each setting in turn: its name, its value if it changed, and the MAP after that."""
    best = {"features": next(iter(SCALINGS))}
    steps = [("the defaults", None, _evaluate(best, TUNING_BITS, False)[0])]
    for name, values in CHOICES.items():
        maps = {each: _evaluate(best | {name: each}, TUNING_BITS, False)[0] for each in values}
        winner = max(maps, key=maps.get)
        if maps[winner] > steps[-1][2]:
            best[name] = winner
            steps.append((name, winner, maps[winner]))
        else:
            steps.append((name, None, steps[-1][2]))
    return {"settings": best, "steps": steps}


def swept_scores(n_bits):
    return _evaluate(kept(best_settings)["settings"], n_bits, True)
