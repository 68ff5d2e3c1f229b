"""A run's learning curves, and the page that shows them."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def summary(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A training report as labelled lines."""
    run = report["training"]
    shapes = f"{run['shapes']['scored']:,} {run['scored_on']} shapes"
    return [
        ("settings", _assignments(report["settings"])),
        ("deadlines", _assignments(run["deadlines"]) or "none"),
        *((kind, f"{figures(scores)}; on {shapes}") for kind, scores in run["quality"].items()),
    ]


def figures(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in scores.items())


def _assignments(values: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)

    return " ".join(f"{name}={text(value)}" for name, value in values.items() if value is not None)


def page(report: Mapping[str, Any], curves: bytes) -> bytes:
    rows = "".join(f"<dt>{name}<dd>{html.escape(text)}" for name, text in summary(report))
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>train {report["pipeline"]}'
        f'</title><body style="font-family: sans-serif"><h1>train {report["pipeline"]}</h1>'
        f'<dl>{rows}</dl><img alt="Loss and scores by epoch" style="max-width: 100%" '
        f'src="data:image/png;base64,{base64.b64encode(curves).decode()}"></body></html>\n'
    ).encode()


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
