"""A run's learning curves."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def curves_png(history: Sequence[Mapping[str, float]]) -> bytes:
    """Loss and scores by epoch; the epochs in 8 bits are shaded."""
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    loss, scores = figure.subplots(1, 2)
    epochs = [row["epoch"] for row in history]
    for name in history[0] if history else ():
        if name not in ("epoch", "quantized", "seconds"):
            axes, label = loss if name == "loss" else scores, name.replace("_", " ")
            axes.plot(epochs, [row[name] for row in history], ".-", label=label)
    rounding = [row["epoch"] for row in history if row["quantized"]]
    for axes in (loss, scores):
        if rounding:
            axes.axvspan(rounding[0] - 0.5, rounding[-1] + 0.5, color="0.9", label="in 8 bits")
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if history:
            axes.legend()
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110, metadata={"Software": None})
    return content.getvalue()
