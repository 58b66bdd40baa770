"""Times neighbour graphs beside pynndescent, and pairs within a distance beside semhash.

python -m benchmarks cleaning [--graphs NAME...] [--pairs NAME...] [--patience N]

pynndescent is stopped once it has taken twice our time, and semhash at five times; `--patience`
multiplies both. With the default sets, this writes its section of docs/performance.md.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import hashindex as hi
from benchmarks.cleaning import peers
from benchmarks.cleaning.truth import (
    DISTANCE,
    N_PAIRED,
    N_SAMPLED,
    ROUNDING,
    K,
    distances,
    graph_recall,
    pair_recall,
    truth_of,
)
from benchmarks.report import hardware, table, write_section
from benchmarks.timing import duration, gain, timed

GRAPHS, PAIRS = ["phrases-200k", "phrases"], ["phrases"]
GRAPH_RECALL = 0.95
GRAPH_WAIT, PAIR_WAIT = 2, 5  # times our own time
PEER_NEIGHBORS = (20, 24, 28, 32, 40, 48)  # pynndescent's, tried in turn until it has the recall
HEADER = ["Work", "Rows", "Build + search", "Recall", "Peer", "Its time", "Its recall", "Gain"]


def build(rows, path):
    return hi.build(rows, path, metric="cosine", store_vectors=True)


def compared(ours, limit, theirs, recall):
    """The last three cells of a line. `theirs` is None for a peer that was stopped."""
    if theirs is None:
        return [f"stopped at {duration(limit)}", "", f"over {gain(limit / ours)}"]
    return [duration(theirs), f"{recall:.3f}", gain(theirs / ours)]


def graph_line(name, index, building, process, ladder, patience):
    """`ladder` loses the settings that fall short, since they would on a larger set too."""
    rows, truth = peers.rows_of(name), truth_of(peers.rows_of(name))
    searching, graph = timed(index.neighbor_graph, K, recall=GRAPH_RECALL)
    found, ours = graph.ids[truth.sample], building + searching
    measured = distances(rows, truth.sample[:, None], found)
    assert np.allclose(graph.distances[truth.sample], measured, atol=ROUNDING)
    limit = patience * GRAPH_WAIT * ours
    while True:
        result = process.run(peers.pynndescent_graph, name, ladder[0], seconds=limit)
        theirs, recall = (result[0], graph_recall(rows, truth, result[1])) if result else (None, 0)
        print(f"pynndescent on {name} with {ladder[0]}: {theirs} s, {recall:.3f}", flush=True)
        if not result or recall >= GRAPH_RECALL or theirs >= GRAPH_WAIT * ours or len(ladder) == 1:
            break
        ladder.pop(0)
    return [
        *(f"{K}-neighbour graph", f"{len(rows):,}"),
        f"{duration(building)} + {duration(searching)}",
        f"{graph_recall(rows, truth, found):.3f}",
        f"pynndescent, `n_neighbors={ladder[0]}`",
        *compared(ours, limit, theirs, recall),
    ]


def pair_line(name, index, building, process, patience):
    rows, truth = peers.rows_of(name), truth_of(peers.rows_of(name))
    searching, pairs = timed(index.duplicates, distance=DISTANCE)
    checked = np.random.default_rng(0).permutation(len(pairs.left))[:100_000]
    assert (distances(rows, pairs.left[checked], pairs.right[checked]) <= DISTANCE + ROUNDING).all()
    ours = building + searching
    result = process.run(peers.semhash_pairs, name, seconds=(limit := patience * PAIR_WAIT * ours))
    theirs, recall = (result[0], pair_recall(rows, truth, *result[1])) if result else (None, 0)
    return [
        *(f"{len(pairs.left):,} pairs within {DISTANCE}", f"{len(rows):,}"),
        f"{duration(building)} + {duration(searching)}",
        f"{pair_recall(rows, truth, *pairs[:2]):.3f} of {len(truth.pairs):,}",
        "semhash",
        *compared(ours, limit, theirs, recall),
    ]


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="*", default=GRAPHS, metavar="NAME")
    parser.add_argument("--pairs", nargs="*", default=PAIRS, metavar="NAME")
    parser.add_argument("--patience", type=float, default=1.02)
    options = parser.parse_args(arguments)
    if options.patience < 1:
        parser.error("--patience must be at least 1")
    lines, ladder = [], list(PEER_NEIGHBORS)
    with tempfile.TemporaryDirectory() as folder, closing(peers.Process()) as process:
        names = list(dict.fromkeys(options.graphs + options.pairs))
        warm = build(peers.rows_of(names[0])[:30_000], Path(folder, "warm"))  # loads the kernels
        warm.neighbor_graph(K), warm.duplicates(distance=DISTANCE)
        for name in names:
            building, index = timed(build, peers.rows_of(name), Path(folder, name))
            if name in options.graphs:
                lines.append(graph_line(name, index, building, process, ladder, options.patience))
                print(*lines[-1], sep=" | ", flush=True)
            if name in options.pairs:
                lines.append(pair_line(name, index, building, process, options.patience))
    text = (
        f"{table(HEADER, lines)}\n\nRecall is against brute force on {N_SAMPLED:,} random rows, "
        f"and for pairs on {N_PAIRED:,}. " + hardware("pynndescent", "semhash", "usearch")
    )
    if (options.graphs, options.pairs) == (GRAPHS, PAIRS):
        write_section("performance.md", "cleaning", text)
    else:
        print(text)
