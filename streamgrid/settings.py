"""What a setting can be, of an approximation or of a pipeline, and how `--set` spells it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from streamgrid.cloud.lidar.sensor import Lidar

Setting: TypeAlias = "float | str | Lidar | Sequence[Setting] | None"
Settings = Mapping[str, Setting]

_WORDS = {"none": None, "true": True, "false": False}


def parse_value(text: str) -> Setting:
    """A number, none, true or false; a tuple of numbers as 1,1 or 3x3x1; or else the text."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    pieces = re.split("[,x×]", text.strip("()[]"))
    if len(pieces) > 1:
        parts = tuple(map(parse_value, pieces))
        if all(isinstance(part, int | float) for part in parts):
            return parts
    return text


def setting_text(value: object) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(setting_text, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def settings_text(settings: Settings) -> str:
    return " ".join(f"{name}={setting_text(value)}" for name, value in settings.items())
