"""Turn what `run.py --save` wrote into the manual's chart and table: chart.py RESULTS CHART.svg"""

import json
import sys
from pathlib import Path

from jobs import JOBS
from matplotlib import rc_context
from matplotlib.figure import Figure


def main(results, chart):
    latest = {run["job"]: run["contenders"] for run in map(json.loads, results.open())}
    bars = []
    print("| job | tallfit | memory | decode | fastest peer | ratio |\n|" + " --- |" * 6)
    for name in JOBS:
        if name in latest and (lead := JOBS[name].lead(latest[name])):
            ours, (ratio, peer, seconds, over) = latest[name]["tallfit"], lead
            bars.append((name, ratio, f"{over}{ratio:.1f}× {peer}"))  # noqa: RUF001
            print(
                f"| `{name}`: {JOBS[name].title} | {ours['seconds']:.2f} s "
                f"| {ours['peak_gb']:.2f} GB | {ours['decode']:.2f} s "
                f"| {peer}, {over}{seconds:.3g} s | {over}{ratio:.1f} |"
            )
    names, ratios, labels = zip(*sorted(bars, key=lambda bar: bar[1]), strict=True)
    figure = Figure((8, 0.8 + 0.23 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if ratio >= 2 else "#d98e32" for ratio in ratios]
    drawn = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(drawn, labels, padding=3, fontsize=8)
    axes.axvline(2, color="grey", linewidth=0.7, linestyle="--")
    axes.set(xscale="log", xlim=(0.1, 8 * max(ratios)), ymargin=0.01)
    axes.set_xlabel("times faster than the fastest peer; the dashes mark 2")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tallfit"}):
        figure.savefig(chart, metadata={"Date": None} if chart.suffix == ".svg" else None)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
