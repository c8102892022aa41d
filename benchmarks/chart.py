"""A bar chart of one run's ratios."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

_COLOURS = {"small": "#8fb8de", "large": "#1f4e79"}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "chart",
    "font.size": 9,
}  # the same file each time


@mpl.rc_context(_STYLE)
def draw(ratios: Mapping[tuple[str, str], float], label: str, path: Path) -> None:
    """`ratios` is keyed by workload and size. The suffix of `path` gives the format."""
    names = list(dict.fromkeys(name for name, _ in ratios))
    sizes = [size for size in _COLOURS if any(size == own for _, own in ratios)]
    figure = Figure(figsize=(7, 1 + 0.36 * len(names)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(sizes)
    for k, size in enumerate(sizes):
        values = np.array([ratios.get((name, size), np.nan) for name in names])
        places = np.arange(len(names)) + (k + 0.5) * height - 0.4
        bars = axes.barh(places, values, height, label=size, color=_COLOURS[size])
        axes.bar_label(bars, fmt="%.1fx", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(sizes), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
