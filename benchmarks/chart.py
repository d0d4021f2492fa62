"""Draws the price and the time of the plans that start from nothing."""

import matplotlib
from matplotlib.figure import Figure

_OURS, _BASELINE = "#1f6feb", "#9aa4b0"


def draw(results, path):
    shown = {name: result for name, result in results.items() if result.greedy}
    figure = Figure(figsize=(9, 3), layout="constrained", facecolor="white")
    price, seconds = figure.subplots(1, 2, sharey=True)
    above = {
        "shadowscale": [100 * (r.plan.cost.after / r.plan.cost.bound - 1) for r in shown.values()],
        "one-pool greedy": [100 * (r.greedy / r.plan.cost.bound - 1) for r in shown.values()],
    }
    times = {"shadowscale plan": [r.seconds for r in shown.values()], "unguided": [r.unguided for r in shown.values()]}
    for axes, title, series in ((price, "Price above the lower bound (%)", above), (seconds, "Time (s)", times)):
        for (label, values), offset, colour in zip(series.items(), (-0.2, 0.2), (_OURS, _BASELINE), strict=True):
            bars = axes.barh([row + offset for row in range(len(shown))], values, 0.38, label=label, color=colour)
            axes.bar_label(bars, [f"{max(0, value):.1f}" for value in values], padding=3)
        axes.set(title=title, xticks=[], yticks=range(len(shown)), yticklabels=list(shown), xmargin=0.12)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2)
    price.invert_yaxis()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "shadowscale"}):
        figure.savefig(path, metadata={"Date": None})
