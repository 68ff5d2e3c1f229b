"""SVG elements in which users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

INK, MUTED, ACCENT, WARM, PALE = "#1c2530", "#66727f", "#2a6fb0", "#d9730d", "#e9f1f9"


def element(tag: str, *children: str, **attributes: object) -> str:
    """`children` are markup; an underscore in an attribute's name is a hyphen."""
    shown = {n: f"{v:.1f}" if isinstance(v, float) else str(v) for n, v in attributes.items()}
    pairs = "".join(f' {name.replace("_", "-")}="{escape(v)}"' for name, v in shown.items())
    return f"<{tag}{pairs}>{''.join(children)}</{tag}>"


def tooltip(words: str) -> str:
    return element("title", escape(words))


def text(words: str, x: float, y: float, most: int = 60, **attributes: object) -> str:
    """Cut in the middle to `most` letters."""
    half = (most - 1) // 2
    short = words if len(words) <= most else f"{words[:half]}…{words[-half:]}"
    return element("text", escape(short), x=x, y=y, **{"fill": INK, **attributes})


def picture(width: float, height: float, parts: Iterable[str]) -> str:
    return element(
        "svg",
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        width=round(width),
        font_family="system-ui, sans-serif",
        font_size=12,
        style="background: white",
    )
