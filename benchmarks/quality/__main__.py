"""Regenerates the tables and the plot of docs/quality.md. An interrupted run resumes."""

import argparse
import shutil
from statistics import geometric_mean, mean

from benchmarks import datasets, report
from benchmarks.quality import runs, sweep
from benchmarks.quality.variants import VARIANTS
from benchmarks.timing import duration
from hashindex.evaluation.results import Evaluation, Score

SEEDS = (0, 1, 2)
TITLES = {
    "fashion-mnist": "Fashion-MNIST",
    "cifar-gist": "CIFAR-10 GIST",
    "glove": "GloVe",
    "sentences": "Sentences",
    "phrases-200k": "Phrases",
    "cifar-resnet": "CIFAR-10 ResNet",
}
TUNED = tuple(datasets.NAMES)
LENGTHS = (32, 64, 128, 256)
SIGN_BITS = {"glove": (64, 100), "sentences": (64, 128, 384)}  # each ends with its dimension

# Gao et al., "Asymmetric Sparse Hashing": MAP and precision@500 at PAPER_BITS from Table 1, and
# precision within radius 2 at 32 bits from Table 4.
PAPER_BITS = (32, 64, 96, 128)
PUBLISHED = {
    "LSH": ((0.1209, 0.1261, 0.1279, 0.1371), (0.1504, 0.1678, 0.1800, 0.1914), (0.1650,)),
    "AGH": ((0.1581, 0.1500, 0.1442, 0.1411), (0.2930, 0.2955, 0.3066, 0.3072), (0.2160,)),
    "SH": ((0.1252, 0.1254, 0.1250, 0.1249), (0.1873, 0.1880, 0.1892, 0.1912), (0.2262,)),
    "ITQ": ((0.1490, 0.1447, 0.1479, 0.1520), (0.2154, 0.2040, 0.2167, 0.2222), (0.1632,)),
    "AIBC": ((0.1724, 0.1925, 0.1937, 0.2051), (0.2581, 0.2626, 0.2754, 0.2841), (0.1452,)),
    "ASH-NO": ((0.1705, 0.1943, 0.1987, 0.1967), (0.2486, 0.2754, 0.2741, 0.2788), (0.1624,)),
    "ASH": ((0.2143, 0.2133, 0.2157, 0.2175), (0.2986, 0.3039, 0.3100, 0.3102), (0.2350,)),
}


def _score(name, method, n_bits, seed=0):
    return runs.kept(runs.scores, name, method, n_bits, seed)["neighbors"]


def _recall(name, method, n_bits, seed=0):
    return _score(name, method, n_bits, seed)["neighbor_recall"]["100"]


def _training_time(name, method, n_bits):
    return duration(_score(name, method, n_bits)["fit_seconds"])


def _over_itq(method, names, lengths):
    return geometric_mean(
        _recall(name, method, n_bits) / _recall(name, "ITQ", n_bits)
        for name in names
        for n_bits in lengths
    )


def _by_class(name, method, n_bits):
    """MAP, precision@500 and precision within radius 2."""
    seeds = SEEDS if name == "cifar-gist" and method == "ASH, clusters" else SEEDS[:1]
    scores = [runs.kept(runs.scores, name, method, n_bits, seed)["labels"] for seed in seeds]
    figures = [(s["map"], s["precision"]["500"], s["radius_precision"]) for s in scores]
    return [mean(values) for values in zip(*figures, strict=True)]


def recall():
    rows = [
        [TITLES[name], n_bits]
        + [f"{_recall(name, method, n_bits):.3f}" for method in ("ITQ", "ASH")]
        + [f"{_over_itq('ASH', [name], [n_bits]):.2f}"]
        + [_training_time(name, method, n_bits) for method in ("ITQ", "ASH")]
        for name in TITLES
        for n_bits in LENGTHS
    ]
    groups = {
        "The four that the defaults were tuned on": TUNED,
        "Phrases and CIFAR-10 ResNet": [name for name in TITLES if name not in TUNED],
        "The four, and the phrases": [*TUNED, "phrases-200k"],
    }
    means = [
        [title, f"{_over_itq('ASH', names, LENGTHS[:3]):.2f}"] for title, names in groups.items()
    ]
    lowest = min(_over_itq("ASH", [name], [n_bits]) for name in TITLES for n_bits in LENGTHS)
    by_seed = [_recall("cifar-gist", "ASH", 64, seed) for seed in SEEDS]
    header = ["Data", "Bits", "ITQ", "ASH", "ASH ÷ ITQ", "ITQ trains in", "ASH trains in"]
    return (
        f"{report.table(header, rows)}\n\n"
        f"{report.table(['Sets', 'ASH ÷ ITQ, geometric mean from 32 to 128 bits'], means)}\n\n"
        f"The lowest ratio is {lowest:.3f}. On CIFAR-10 GIST at 64 bits, three seeds of ASH differ "
        f"by {max(by_seed) - min(by_seed):.3f}. Faiss's `OPQMatrix` trains on GloVe at 32 bits in "
        f"{duration(runs.kept(runs.opq_seconds, 'glove', 32))}.\n\n"
        + report.hardware("numpy", "faiss-cpu")
    )


def _recall_at_64_bits(names, methods):
    rows = [
        [
            method,
            *(f"{_recall(name, method, 64):.3f}" for name in names),
            f"{_over_itq(method, names, [64]):.2f}",
            _training_time(names[-1], method, 64),
        ]
        for method in methods
    ]
    titles = [TITLES.get(name, "R10@100") for name in names]
    return report.table(
        ["Method", *titles, "÷ ITQ", f"Training on {titles[-1]}" if len(names) > 1 else "Training"],
        rows,
    )


def streaming():
    return _recall_at_64_bits(["generated"], ["ITQ", "ASH", "ASH, all rows"])


def ablation():
    methods = ["ITQ", "ASH, paper", "DPH, paper", "ASH", "DPH", *VARIANTS]
    return _recall_at_64_bits(["cifar-gist"], methods)


def faiss():
    return _recall_at_64_bits(TUNED, ["ITQ", "Faiss ITQ", "LSH", "Faiss LSH"])


def signs():
    methods, rows = ("Sign bits", "ITQ", "ASH"), []
    for name, lengths in SIGN_BITS.items():
        for n_bits in lengths:
            recalls = [_recall(name, method, n_bits) for method in methods]
            figures = [*(f"{value:.3f}" for value in recalls), f"{recalls[-1] / recalls[0]:.2f}"]
            rows.append([TITLES[name], n_bits, *figures])
    return report.table(["Data", "Bits", *methods, "ASH ÷ sign bits"], rows)


def paper():
    methods = [*list(PUBLISHED)[:-1], "ASH, paper", "ASH, clusters"]
    tables = []
    for figure, title in enumerate(["MAP", "Precision@500", "Precision within radius 2"]):
        lengths = PAPER_BITS[: len(PUBLISHED["ASH"][figure])]
        rows = [
            [method]
            + [
                f"{_by_class('cifar-gist', method, n_bits)[figure]:.3f} ({printed:.3f})"
                for n_bits, printed in zip(
                    lengths, PUBLISHED[method.partition(",")[0]][figure], strict=True
                )
            ]
            for method in methods
        ]
        tables.append(report.table([title, *(f"{n_bits} bits" for n_bits in lengths)], rows))
    return "\n\n".join(tables)


def settings():
    rows = [
        [
            name,
            "; ".join(map(str, sweep.CHOICES.get(name, ()))),
            "" if value is None else value,
            f"{reached:.3f}",
        ]
        for name, value, reached in runs.kept(sweep.best_settings)["steps"]
    ]
    final = runs.kept(sweep.swept_scores, sweep.TUNING_BITS)
    return (
        report.table(["Setting", "Other values tried", "Changed to", "MAP after it"], rows)
        + "\n\nOn the whole set at 32 bits, these settings give a MAP of {:.3f}, a precision@500 "
        "of {:.3f}, and a precision within radius 2 of {:.3f}.".format(*final)
    )


def classes():
    rows = [
        [TITLES[name], method]
        + [
            f"{value:.3f}"
            for value in (*_by_class(name, method, 64)[:2], _recall(name, method, 64))
        ]
        + [_training_time(name, method, 64)]
        for name in ("fashion-mnist", "cifar-gist", "cifar-resnet")
        for method in ("ITQ", "ASH", "ASH, clusters", "DPH, clusters")
    ]
    return report.table(["Data", "Method", "MAP", "Precision@500", "R10@100", "Training"], rows)


def curves():
    methods = ("DPH", "DPH, paper", "ITQ", "KMH", "RR", "SH", "PCAH", "AGH", "LSH")
    scores = [
        Score(**runs.kept(runs.scores, "cifar-gist", method, n_bits, 0)["neighbors"])
        for n_bits in (32, 64, 128)
        for method in methods
    ]
    data = datasets.load("cifar-gist")
    evaluation = Evaluation(scores, "neighbors", "l2", len(data.base), len(data.queries), 10, 2)
    evaluation.plot(report.DOCS / "images" / "quality-curves.png")
    return "![Precision curves of DPH and seven baselines](images/quality-curves.png)"


_PARTS = recall, streaming, ablation, classes, settings, paper, curves, faiss, signs
PARTS = {part.__name__: part for part in _PARTS}


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--fresh", action="store_true", help="forget every earlier measurement")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if options.fresh:
        shutil.rmtree(runs.FOLDER, ignore_errors=True)
    for part in options.parts or PARTS:
        report.write_section("quality.md", part, PARTS[part]())
