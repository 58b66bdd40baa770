"""Regenerates the tables and the plot of docs/quality.md. An interrupted run resumes."""

import argparse
import shutil
from statistics import geometric_mean, mean

from benchmarks import datasets, report
from benchmarks.quality import runs
from hashindex.evaluation.results import Evaluation, Score

SEEDS = (0, 1, 2)
TITLES = {
    "fashion-mnist": "Fashion-MNIST",
    "cifar-gist": "CIFAR-10 GIST",
    "glove": "GloVe",
    "sentences": "Sentences",
}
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


def _recall(name, method, n_bits, seed=0):
    return runs.kept(runs.scores, name, method, n_bits, seed)["neighbors"]["neighbor_recall"]["100"]


def _by_class(name, method, n_bits):
    """MAP, precision@500 and precision within radius 2."""
    seeds = SEEDS if name == "cifar-gist" and method == "ASH, clusters" else SEEDS[:1]
    scores = [runs.kept(runs.scores, name, method, n_bits, seed)["labels"] for seed in seeds]
    figures = [(s["map"], s["precision"]["500"], s["radius_precision"]) for s in scores]
    return [mean(values) for values in zip(*figures, strict=True)]


def recall():
    rows, ratios, spreads = [], {"ASH": [], "DPH": []}, []
    for name in datasets.NAMES:
        for n_bits in (32, 64, 128, 256):
            by_seed = {
                method: [_recall(name, method, n_bits, seed) for seed in SEEDS]
                for method in ("ITQ", *ratios)
            }
            spreads += [max(values) - min(values) for values in by_seed.values()]
            means = {method: mean(values) for method, values in by_seed.items()}
            rows.append([TITLES[name], n_bits, *(f"{value:.3f}" for value in means.values())])
            for method, found in ratios.items():
                found.append((n_bits, means[method] / means["ITQ"]))
                rows[-1].append(f"{found[-1][1]:.3f}")
    summary = [
        f"From 32 to 128 bits, {method} reaches "
        f"**{geometric_mean(ratio for n_bits, ratio in found if n_bits <= 128):.3f}×** ITQ's "
        f"recall as a geometric mean. Its lowest ratio at any length is "
        f"{min(ratio for _, ratio in found):.3f}."
        for method, found in ratios.items()
    ]
    summary.append(f"The seeds of one cell differ by at most {max(spreads):.3f}.")
    header = ["Data", "Bits", "ITQ", "ASH", "DPH", "ASH ÷ ITQ", "DPH ÷ ITQ"]
    return report.table(header, rows) + "\n\n" + "\n".join(summary)


def _recall_at_64_bits(*methods):
    rows = []
    for method in methods:
        recalls = [_recall(name, method, 64) for name in datasets.NAMES]
        ratio = geometric_mean(recalls) / geometric_mean(_recall(n, "ITQ", 64) for n in TITLES)
        rows.append([method, *(f"{value:.3f}" for value in recalls), f"{ratio:.2f}"])
    return report.table(["Method", *TITLES.values(), "÷ ITQ"], rows)


def ablation():
    return _recall_at_64_bits(
        "ITQ", "ASH, paper", "DPH, paper", "ASH, no hidden units", "ITQ, refined", "ASH", "DPH"
    )


def faiss():
    return _recall_at_64_bits("ITQ", "Faiss ITQ", "LSH", "Faiss LSH")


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


def classes():
    names = ("fashion-mnist", "cifar-gist")
    header = [f"{TITLES[name]}: {what}" for name in names for what in ("MAP", "P@500", "R10@100")]
    rows = [
        [method]
        + [
            f"{value:.3f}"
            for name in names
            for value in (*_by_class(name, method, 64)[:2], _recall(name, method, 64))
        ]
        for method in ("ITQ", "ASH", "ASH, clusters")
    ]
    return report.table(["Method", *header], rows)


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


def timing():
    rows = []
    for name, n_bits in [("glove", 32), ("cifar-gist", 64)]:
        seconds = runs.kept(runs.training_seconds, name, n_bits)
        times = [f"{seconds[method]:.1f} s" for method in ("ASH", "DPH", "OPQ")]
        ratio = seconds["OPQ"] / seconds["ASH"]
        rows.append([TITLES[name], f"{seconds['rows']:,}", n_bits, *times, f"{ratio:.1f}×"])
    header = ["Data", "Rows", "Bits", "ASH", "DPH", "Faiss OPQ", "OPQ ÷ ASH"]
    return f"{report.table(header, rows)}\n\n{report.hardware('numpy', 'faiss-cpu')}"


PARTS = {
    part.__name__: part for part in (recall, ablation, paper, classes, curves, faiss, signs, timing)
}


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
