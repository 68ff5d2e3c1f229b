"""What `--set lidar=` takes: a model or a file, and then options, each after a colon."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from streamgrid.cloud.lidar.described import BUNDLED, Description
from streamgrid.cloud.lidar.ouster import MODEL, ouster_named
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.errors import InputError


@lru_cache
def bundled_descriptions() -> dict[str, Description]:
    return {name: Description.read(path) for name, path in BUNDLED.items()}


def described_file(name: str) -> str | None:
    """The file with which a sensor's name begins, if it is a user's own."""
    found = re.match(r".*\.toml(?=:|$)", name, re.IGNORECASE)
    return found[0] if found else None


def lidar_named(name: str) -> Lidar:
    """The sensor with its model's nominal calibration, as in `OS-1-64:2048x10:RNG15`."""
    file = described_file(name)
    model, *options = name.removeprefix(file or "").split(":")
    sizes = [re.fullmatch(r"(blind|burst)=(\d{1,6})", option) for option in options]
    options = [option for option, size in zip(options, sizes, strict=True) if not size]
    if file:
        lidar = Description.read(Path(file).expanduser()).lidar(options)
    elif ouster := MODEL.fullmatch(model.upper()):
        lidar = ouster_named(ouster, options)
    elif model.upper() in BUNDLED:
        lidar = bundled_descriptions()[model.upper()].lidar(options)
    else:
        raise InputError(
            f"lidar={name} is unknown. Use an Ouster such as OS-1-64, {', '.join(BUNDLED)}, or a "
            "FILE.toml that describes your own."
        )
    given = {size[1]: int(size[2]) for size in sizes if size}
    return replace(lidar, blind=given.get("blind", 0), burst=given.get("burst", 0))
