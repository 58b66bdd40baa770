"""What an evaluation returns, and its table, JSON and plot."""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from hashindex.errors import InputError
from hashindex.validation import import_extra

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Score:
    """One method at one code length. Every figure is a mean over queries and over tie orders."""

    method: str
    n_bits: int
    scoring: str  # "hamming" or "asymmetric": what ranked the rows
    neighbor_recall: dict[int, float]  # by k: the share of true neighbours in the first k results
    map: float  # mean average precision of the full ranking
    precision: dict[int, float]  # by k: the share of the first k results that are relevant
    radius_precision: float  # an empty result scores 0
    radius_recall: float
    curve_depths: list[int]  # numbers of results, from 1 to every row
    curve_precision: list[float]
    curve_recall: list[float]
    fit_seconds: float  # 0 for a hasher that came fitted
    objective: str | None = None  # what ASH or DPH trained for; only "paper" is as published


@dataclass(frozen=True)
class Evaluation:
    """The scores of several methods on the same rows and queries. `print` shows a table.

    Attributes:
        scores: A `Score` for each method and code length, in the order given.
        relevance: "labels" or "neighbors": what precision and MAP count as a hit.
        metric: The metric of the true neighbours.
        n_rows: The rows that were ranked, without any that were held out.
        n_queries: The queries over which each figure is a mean.
        n_neighbors: How many true neighbours a query has.
        radius: The Hamming radius of each score's `radius_precision` and `radius_recall`.

    Example:
        >>> import hashindex as hi, numpy as np
        >>> vectors = np.random.default_rng(0).normal(size=(500, 32))
        >>> result = hi.evaluate(vectors, methods=["itq", "lsh"], bits=16)
        >>> result.n_rows, result.n_queries
        (450, 50)
        >>> [record["method"] for record in result.table()]
        ['itq', 'lsh']
    """

    scores: list[Score]
    relevance: str
    metric: str
    n_rows: int
    n_queries: int
    n_neighbors: int
    radius: int

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        return asdict(self)

    def table(self) -> list[dict[str, Any]]:
        """A flat record for each score, without its curves."""
        return [
            {
                "method": score.method,
                "bits": score.n_bits,
                "scoring": score.scoring,
                **{f"R{self.n_neighbors}@{k}": v for k, v in score.neighbor_recall.items()},
                "MAP": score.map,
                **{f"P@{k}": value for k, value in score.precision.items()},
                f"P(r<={self.radius})": score.radius_precision,
                f"R(r<={self.radius})": score.radius_recall,
                "fit_s": score.fit_seconds,
                "objective": score.objective,
            }
            for score in self.scores
        ]

    def __str__(self) -> str:
        return format_table(self.table())

    def plot(self, path: str | PathLike[str]) -> None:
        """Draw the precision and precision-recall curves, a column for each code length.

        Args:
            path: The file to write, ending in .png, .svg or .pdf.
        """
        figure = new_figure(path)
        lengths = sorted({score.n_bits for score in self.scores})
        methods = list(dict.fromkeys(map(_title, self.scores)))
        figure.set_size_inches(1.5 + 3.8 * len(lengths), 6.4)
        top, bottom = figure.subplots(2, len(lengths), squeeze=False, sharey=True)
        lines = {}
        for score in self.scores:
            column, number = lengths.index(score.n_bits), methods.index(_title(score))
            style = {"color": f"C{number}", "linestyle": "-" if number < 10 else "--"}
            (lines[_title(score)],) = top[column].semilogx(
                score.curve_depths, score.curve_precision, **style
            )
            bottom[column].plot(score.curve_recall, score.curve_precision, **style)
            top[column].set(title=f"{score.n_bits} bits", xlabel="rows retrieved")
            bottom[column].set(xlabel="recall")
        for axes in (top[0], bottom[0]):
            axes.set(ylabel=f"precision, by {self.relevance}", ylim=(0, None))
        legend = figure.legend(lines.values(), lines, loc="outside right upper")
        for text in legend.get_texts():
            text.set_parse_math(False)
        figure.savefig(path, dpi=110)


def format_table(records: list[dict[str, Any]]) -> str:
    lines = [list(records[0])] + [list(map(_shown, record.values())) for record in records]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, texts, widths, strict=True)])
        for name, *texts in lines
    )


def _shown(value: Any) -> str:
    return "none" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def _title(score: Score) -> str:
    """With the objective, unless the method's name has it already."""
    is_named = score.objective is None or score.objective in score.method
    return score.method if is_named else f"{score.method}, {score.objective}"


def new_figure(path: str | PathLike[str]) -> Any:
    """An empty figure, once it is clear that one can be saved at `path`."""
    path = Path(path)
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(f"a plot's name must end in {', '.join(_PLOT_SUFFIXES)}, unlike {path}")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} for the plot; create it first")
    return import_extra("matplotlib.figure", "plot", "plotting").Figure(layout="constrained")
