"""Draw the README's figure from saved results: `python -m benchmarks.plot`."""

import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.compile_once import GROUPS

HERE = Path(__file__).parent
SITUATIONS = {
    "whole fit": "Whole fit, new data",
    "whole fit after an edit": "Whole fit, after an edit",
    "other rows": "First gradient, other rows",
    "changed prior": "First gradient, another prior",
}
SIDES = {
    "stock": ("stock", "#9aa0a6"),
    "data": ("stock with pm.Data", "#5f6b7a"),
    "ours": ("frozen-graph", "#e8710a"),
}

if __name__ == "__main__":
    files = sorted(HERE.glob("results/compile_once-*.json"))
    figure, panels = plt.subplots(
        1, len(files), figsize=(9, 3.2), sharey=True, layout="constrained"
    )
    for panel, file in zip(np.atleast_1d(panels), files, strict=True):
        results = json.loads(file.read_text())
        models = [results[name] for name in GROUPS["everyday"].split()]
        for row, situation in enumerate(SITUATIONS):
            times = [model[situation] for model in models if situation in model]
            sides = [side for side in SIDES if side in times[0]]
            for place, side in enumerate(sides):
                seconds = statistics.geometric_mean(own[side] for own in times)
                label, colour = SIDES[side]
                height = row + 0.27 * (place - (len(sides) - 1) / 2)
                bars = panel.barh(height, seconds, 0.25, color=colour, label=None if row else label)
                panel.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
        panel.set(
            title=f"PyTensor {file.stem.split('-')[1]}",
            xlabel="CPU seconds",
        )
        panel.set_yticks(range(len(SITUATIONS)), SITUATIONS.values())
        panel.set_ylim(len(SITUATIONS) - 0.5, -0.5)
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.1)
    figure.legend(
        *panel.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(HERE.parent / "docs" / "compile-once.png", dpi=130)
