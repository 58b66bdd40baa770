"""Our time for a query at a measured recall, beside that of the fastest peer."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import datasets, report
from benchmarks.neighbors import peers
from benchmarks.neighbors.curves import RECALLS, Point, blend_at, seconds_of, sweep, swept_seconds
from benchmarks.neighbors.workloads import index_of, workloads_of
from benchmarks.report import hardware, table
from benchmarks.timing import digits, duration

SETS = ("phrases", "phrases-100k", "phrases-10k", *datasets.NAMES, "cifar-pixels")
_TARGETS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 1)
_PATIENCE = 1.5  # times the best peer so far, within which another is timed with care


class Contest(NamedTuple):
    gain: float
    ours: float
    theirs: float
    peer: str


class Trial:
    """One workload's curves, and its closest contest for each recall and way of calling."""

    def __init__(self, index, workload):
        self.workload, self.contests = workload, {}
        self._setting = lambda target: (
            lambda: lambda rows: index.search(rows, workload.k, recall=target).ids
        )
        self.ours = sweep(map(self._setting, _TARGETS), workload)
        self.curves = defaultdict(list, hashindex=[each[1:] for each in self.ours])
        self._least = dict.fromkeys(RECALLS, np.inf)

    def meet(self, peer):
        workload, longest = self.workload, _PATIENCE * self._least[RECALLS[-1]]
        swept = [sweep(ladder, workload, longest) for ladder in peer.ladders(workload.k)]
        self.curves[peer.family] += [point[1:] for points in swept for point in points]
        for recall in RECALLS:
            theirs = min((blend_at(points, recall) for points in swept), key=swept_seconds)
            if theirs and swept_seconds(theirs) < _PATIENCE * self._least[recall]:
                self._least[recall] = min(self._least[recall], swept_seconds(theirs))
                for alone in (False, True)[: 1 + (workload.k == 10)]:
                    times = seconds_of(
                        [blend_at(self.ours, recall), theirs], workload.queries, alone
                    )
                    contest = Contest(times[1] / times[0], *times, peer.name)
                    self.contests[recall, alone] = min(
                        self.contests.get((recall, alone), contest), contest
                    )

    def as_asked(self):
        """The recall that `recall=0.95` gives, and its time over that of a measured 0.95."""
        queries, setting = self.workload.queries, self._setting(0.95)
        asked = Point(setting, self.workload.recall(setting()(queries)), 0)
        times = seconds_of([[(asked, 1)], blend_at(self.ours, 0.95)], queries)
        return f"{asked.recall:.3f}, {times[0] / times[1]:.2f}×"


def _lines(trial):
    workload = trial.workload
    for recall in RECALLS:
        batch, alone = (trial.contests.get((recall, each)) for each in (False, True))
        first = recall == RECALLS[0]
        line = [workload.title * first, recall, f"`{batch.peer}`", *map(duration, batch[1:3])]
        line.append(f"{batch.gain:.2f}×")
        if alone:
            line += [duration(alone.ours), f"{alone.gain:.2f}×"]
        yield [*line, trial.as_asked() if first else ""]


def _plot(trials):
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    figure = Figure(figsize=(10, 9), layout="constrained")
    for axes, trial in zip(figure.subplots(3, 3).flat, trials, strict=False):
        for family, points in trial.curves.items():
            recalls, seconds = np.array(sorted(points, reverse=True)).T
            is_best = (seconds <= np.minimum.accumulate(seconds)) & (recalls > 0.85)
            axes.semilogy(recalls[is_best], 1e-3 / seconds[is_best], ".-", label=family)
        axes.set(title=trial.workload.title, xlim=(0.9, 1))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: digits(value)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.supxlabel("recall of the true 10")
    figure.supylabel("thousands of queries a second")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(report.DOCS / "images" / "recall.png", dpi=90)


def sections(names, questions):
    lines, plotted = {10: [], 100: []}, []
    for name in names:
        workloads = [each for k in lines for each in workloads_of(name, questions, k)]
        trials = list(map(partial(Trial, index_of(name)), workloads))
        for peer in peers.peers_for(*workloads[0].rows.shape):
            peers.load(name, peer)
            for trial in trials:
                trial.meet(peer)
            peer.unload()
        for trial in trials:
            lines[trial.workload.k] += (new := list(_lines(trial)))
            print(*new, sep="\n", flush=True)
        plotted += [trial for trial in trials if trial.workload.k == 10]
    if tuple(names) == SETS:
        _plot(plotted)
    header, asked = ["Data", "Recall", "Fastest peer", "Ours", "Its", "Gain"], "`recall=0.95`"
    return {
        "neighbors-10": table([*header, "Ours, one a call", "Gain", asked], lines[10]),
        "neighbors-100": f"{table([*header, asked], lines[100])}\n\n"
        + hardware("rabitqlib", "faiss-cpu"),
    }
