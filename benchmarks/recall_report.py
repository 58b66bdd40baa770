"""The tables and the plot of `benchmarks.recall`."""

from itertools import pairwise

import numpy as np

from benchmarks.report import DOCS, table, write_section

_PAGE = "performance.md"
_FAMILIES = ("hashindex", "HNSW32", "IVF-PQ fast scan, refined")


def write_codes(results):
    rows = []
    for name, cells in results.items():
        for n_bits in sorted({cell["bits"] for cell in cells}):
            own = {cell["kind"]: cell for cell in cells if cell["bits"] == n_bits}
            three = [own[kind] for kind in ("BAE", "RaBitQ", "OPQ")]
            recalls = [f"{cell['recall']:.3f}" for cell in three]
            if three[0]["recall"] < max(cell["recall"] for cell in three):
                recalls[0] = f"**{recalls[0]}**"
            rows.append(
                [
                    *(name, n_bits, *recalls),
                    f"{three[0]['rate']:,.0f}",
                    f"{three[0]['rate'] / three[1]['rate']:.1f}×",
                    " / ".join(f"{cell['bytes']:.0f}" for cell in three),
                    " / ".join(f"{cell['build']:.0f}" for cell in three),
                ]
            )
    header = ["Data", "Bits", "BAE", "RaBitQ", "OPQ", "BAE, queries/s", "Against RaBitQ"]
    write_section(_PAGE, "recall-codes", table([*header, "Bytes a row", "Build, s"], rows))


def rate_at(curve, recall=0.95):
    """Interpolated between the settings on either side; 0 if none reaches the recall."""
    points = [(point["recall"], point["rate"]) for point in curve["points"]]
    rates = [rate for reached, rate in points if reached >= recall]
    for (low, fast), (high, slow) in pairwise(points):
        if low < recall <= high:
            rates.append(fast * (slow / fast) ** ((recall - low) / (high - low)))
    return max(rates, default=0)


def families(curves):
    return dict(zip(_FAMILIES, (curves[:1], curves[1:2], curves[2:]), strict=True))


def write_speed(results):
    rows = []
    for name, curves in results.items():
        ours = curves[0]
        asked = next(point for point in ours["points"] if point["setting"] == 0.95)
        for family in families(curves).values():
            best = max(family, key=rate_at)
            label, ratios = f"`{best['index']}`", ["", ""]
            if best is ours:
                label = f"hashindex, {ours['bits']} bits"
            elif rate_at(best):
                target = 3 if best["index"] == "HNSW32" else 1.5
                leads = [rate / rate_at(best) for rate in (rate_at(ours), asked["rate"])]
                ratios = [f"{x:.2f}×" if x >= target else f"**{x:.2f}×**" for x in leads]
            single = max(curve["single"] for curve in family)
            figures = f"{single:,.0f}", f"{best['build']:.1f}", f"{best['bytes']:,.0f}"
            rows.append([name, label, f"{rate_at(best):,.0f}", *ratios, *figures])
    header = ["Data", "Index", "Queries/s at 0.95", "Our lead", "With `recall=0.95`"]
    header += ["One a call, queries/s", "Build, s", "Bytes a row"]
    plot(results)
    image = "![Recall against queries a second](images/recall.png)"
    write_section(_PAGE, "recall-speed", f"{image}\n\n{table(header, rows)}")


def plot(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 6.5), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(2, 2).flat, results.items(), strict=False):
        for label, family in families(curves).items():
            points = np.array([(p["recall"], p["rate"]) for c in family for p in c["points"]])
            points = points[np.argsort(-points[:, 0])]
            front = points[points[:, 1] >= np.maximum.accumulate(points[:, 1])]
            front = front[front[:, 0] > 0.8]
            best = max(family, key=rate_at)
            cost = f"{best['build']:.0f} s, {best['bytes']:,.0f} B a row"
            axes.semilogy(*front.T, ".-", label=f"{label}: {cost}")
        axes.set(title=name, xlim=(0.85, 1), xlabel="recall@10", ylabel="queries a second")
        axes.set_ylim(bottom=axes.get_ylim()[0] / 2)  # room for the legend
        axes.grid(alpha=0.3, which="both")
        axes.legend(fontsize=8, loc="lower left")
    (DOCS / "images").mkdir(exist_ok=True)
    figure.savefig(DOCS / "images" / "recall.png", dpi=90)


def write_targets(results):
    rows = [
        [name, case, *(" / ".join(f"{value:.3f}" for value in by_k) for by_k in reached)]
        for name, cells in results.items()
        for case, reached in cells.items()
    ]
    header = ["Data", "Case", "Target 0.9", "Target 0.95", "Target 0.99"]
    write_section(_PAGE, "recall-targets", table(header, rows))


WRITERS = {"codes": write_codes, "speed": write_speed, "targets": write_targets}
