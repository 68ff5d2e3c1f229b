"""Ouster's sensors: their packet profiles, their nominal beams, and their metadata files."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from streamgrid.checks import whole
from streamgrid.cloud.lidar.calibration import Calibration
from streamgrid.cloud.lidar.layout import Bits, PacketLayout, Part
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.errors import InputError

MODEL = re.compile(r"OS-?(0|1|2|DOME)-(16|32|64|128)(?:-(G|AH|BH))?")
MODE = re.compile(r"(512|1024|2048|4096)x(5|10|20)")
# Degrees from the lowest beam to the highest, and from the leftmost to the rightmost; and the
# millimetres from the axis to where a beam starts.
_LINES = {
    "0": (91.0, 22.5, 27.67),
    "1": (43.0, 8.5, 15.806),
    "2": (21.8, 4.2, 13.762),
    "DOME": (90.0, 45.0, 0.0),
}
_FIRST_GENERATION_OFFSET = 12.163
# A record's bytes, the bits and unit of a range, and the bytes of each return's range and
# reflectivity. The keys are what `--set lidar=` takes.
_RECORDS = {
    "RNG19": (12, 19, 0.001, [(0, 4)]),
    "RNG15": (4, 15, 0.008, [(0, 2)]),
    "RNG19_DUAL": (16, 19, 0.001, [(0, 3), (4, 7)]),
    "RNG15_DUAL": (8, 15, 0.008, [(0, 2), (4, 6)]),
    "FUSA": (8, 15, 0.008, [(0, 2), (4, 6)]),
    "LEGACY": (12, 20, 0.001, [(0, 4)]),
}
PROFILES = {
    "RNG19_RFL8_SIG16_NIR16": "RNG19",
    "RNG15_RFL8_NIR8": "RNG15",
    "RNG19_RFL8_SIG16_NIR16_DUAL": "RNG19_DUAL",
    "RNG15_RFL8_NIR8_DUAL": "RNG15_DUAL",
    "FUSA_RNG15_RFL8_NIR8_DUAL": "FUSA",
    "LEGACY": "LEGACY",
}
_COLUMNS_IN_PACKET = 16
# In the usual header of a packet.
_TURN, _SERIAL = Bits(Part.PACKET, 2, 16), Bits(Part.PACKET, 7, 40)


def layout_of(profile: str, beams: int, columns: int, blocks: int) -> PacketLayout:
    record_bytes, bits, unit, returns = _RECORDS[profile]
    legacy = profile == "LEGACY"
    layout = PacketLayout(
        beams=beams,
        blocks=blocks,
        record_bytes=record_bytes,
        block_header=16 if legacy else 12,
        ranges=tuple(Bits(Part.RECORD, byte, bits) for byte, _ in returns),
        range_unit=unit,
        intensities=tuple(Bits(Part.RECORD, byte, 16 if legacy else 8) for _, byte in returns),
        angle=Bits(Part.BLOCK, 8, 16),
        angle_steps=columns,
        time=Bits(Part.BLOCK, 0, 64),
        time_unit=1e-9,
    )
    if legacy:
        status = Bits(Part.BLOCK, layout.block_bytes, 1)
        return replace(layout, block_footer=4, turn=Bits(Part.BLOCK, 10, 16), status=status)
    return replace(
        layout,
        header=32,
        footer=32,
        turn=Bits(Part.PACKET, 4, 16) if profile == "FUSA" else _TURN,
        status=Bits(Part.BLOCK, 10, 1),
        signature=((Bits(Part.PACKET, 0, 8), (1,)),),
    )


@cache
def packet_sizes() -> set[int]:
    """The sizes by which a packet is told to be an Ouster's, when there is no metadata."""
    shapes = ((profile, beams) for profile in _RECORDS for beams in (16, 32, 64, 128))
    return {layout_of(profile, beams, 1024, _COLUMNS_IN_PACKET).size for profile, beams in shapes}


def ouster_named(model: re.Match[str], options: Sequence[str]) -> Lidar:
    """`options` are a mode, a profile and `columns=N` for a packet, in any order."""
    mode, profile, blocks = "1024x10", "RNG19", _COLUMNS_IN_PACKET
    for option in options:
        if MODE.fullmatch(option):
            mode = option
        elif option in _RECORDS:
            profile = option
        elif re.fullmatch(r"columns=(1|2|4|8|16|32)", option):
            blocks = int(option.removeprefix("columns="))
        else:
            raise InputError(
                f"{option!r} is not an option of {model[0]}. Give a mode such as 1024x10, or a "
                f"profile: {', '.join(_RECORDS)}."
            )
    line, beams, spacing = model[1], int(model[2]), model[3]
    columns, rate = map(int, mode.split("x"))
    nominal = _nominal(line, beams, spacing)
    parts = ["-".join(filter(None, ["OS", line, str(beams), spacing])), mode, profile]
    return Lidar(
        model=":".join(parts + [f"columns={blocks}"] * (blocks != _COLUMNS_IN_PACKET)),
        layout=layout_of(profile, beams, columns, blocks),
        columns=columns,
        turn_seconds=1 / rate,
        column_seconds=1 / rate / columns,
        stagger=round(_LINES[line][1] / 360 * columns),
        lasers=np.arange(beams),
        nominal=nominal,
        unit=nominal,
    )


def _nominal(line: str, beams: int, spacing: str | None) -> Calibration:
    """Beams crowd at the horizon with `spacing` G, and lie above or below it with AH or BH."""
    field_of_view, stagger, offset = _LINES[line]
    even = np.linspace(0.5, -0.5, beams)
    spread = {"G": 0.3 * even + 1.6 * even**3, "AH": even / 2 + 0.25, "BH": even / 2 - 0.25}
    azimuth = np.resize([0.5, 1 / 6, -1 / 6, -0.5], beams) * stagger
    return _calibration(spread.get(spacing or "", even) * field_of_view, azimuth, offset, 0, 180, 0)


def _calibration(
    altitude: np.ndarray, azimuth: np.ndarray, out: float, up: float, yaw: float, height: float
) -> Calibration:
    """In degrees and millimetres. A beam starts `out` and `up`, but its range counts from 0."""
    tilt, aside, inside = np.radians(altitude), np.radians(azimuth), math.hypot(out, up)
    origin = [
        out * np.cos(aside) - inside * np.cos(tilt),
        out * np.sin(aside),
        up + height - inside * np.sin(tilt),
    ]
    angles = altitude / 360, (azimuth - yaw) / 360 % 1
    return Calibration(*angles, np.stack(origin, 1) / 1000, np.zeros(len(altitude)))


def from_metadata(text: str | bytes) -> Lidar:
    """From the JSON that a sensor gives, in its older flat form or its newer one of sections."""
    try:
        return _described(_entries(text))
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"it has no {error}, so it is not an Ouster's metadata.") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"it is damaged, or is not an Ouster's metadata: {error}.") from error


def _entries(text: str | bytes) -> dict:
    given = json.loads(text)
    sections = [given, *(part for part in given.values() if isinstance(part, dict))]
    return {key: value for part in sections for key, value in part.items() if value is not None}


def is_in_mode(lidar: Lidar, packets: np.ndarray) -> bool:
    """Whether the columns of `packets` have the numbers and the pace of `lidar`'s mode."""
    layout = lidar.layout
    assert layout.status is not None
    filled = layout.read(packets, layout.status) != 0
    beyond = layout.read(packets, layout.angle)[filled] >= lidar.columns
    paces = np.diff(layout.read(packets, layout.time))[filled[:, 1:] & filled[:, :-1]]
    paces = paces[paces > 0] * layout.time_unit / lidar.column_seconds
    return 4 * beyond.sum() <= len(beyond) and (len(paces) == 0 or 0.7 < np.median(paces) < 1.4)


def other_unit(lidar: Lidar, metadata: str | bytes, packets: np.ndarray) -> int | None:
    """The serial number in `packets`, if they have one and the metadata has another."""
    own = str(_entries(metadata).get("prod_sn"))
    if not own.isdecimal() or lidar.layout.turn != _TURN:
        return None
    serials = lidar.layout.read(packets, _SERIAL)
    return None if np.isin(serials, [0, int(own[:18])]).any() else int(serials[0, 0])


def _described(entries: dict) -> Lidar:
    altitude = np.array(entries["beam_altitude_angles"], float).ravel()
    azimuth = np.array(entries["beam_azimuth_angles"], float).ravel()
    if len(altitude) != len(azimuth):
        raise InputError(f"it has {len(altitude)} beams' altitudes, but {len(azimuth)} azimuths.")
    product, profile = entries.get("prod_line") or "OS-1-64", entries.get("udp_profile_lidar")
    if entries.get("header_type") == "FUSA":
        profile = f"FUSA_{str(profile).removeprefix('FUSA_')}"
    line = re.match(r"OS-?(0|1|2|DOME)\b(?:.*-(G|AH|BH)$)?", product)
    model = line and MODEL.fullmatch(
        "-".join(filter(None, [f"OS-{line[1]}-{len(altitude)}", line[2]]))
    )
    if not model or (profile or "LEGACY") not in PROFILES:
        raise InputError(
            f"the model {product} with {len(altitude)} beams and the profile {profile} is unknown. "
            f"Known profiles are {', '.join(PROFILES)}. Describe another with --metadata FILE.toml."
        )
    blocks = entries.get("columns_per_packet", _COLUMNS_IN_PACKET)
    if "fps" in entries:
        entries.setdefault("lidar_mode", f"{entries['columns_per_frame']}x{entries['fps']}")
    if not MODE.fullmatch(mode := entries["lidar_mode"]):
        raise InputError(f"its lidar_mode {mode!r} is unknown. One is 1024x10.")
    lidar = ouster_named(model, [mode, PROFILES[profile or "LEGACY"], f"columns={blocks}"])

    usual = _LINES[model[1]][2] if entries.get("prod_line") else _FIRST_GENERATION_OFFSET
    out, up = entries.get("lidar_origin_to_beam_origin_mm", usual), 0.0
    if beam := entries.get("beam_to_lidar_transform"):
        out, up = np.reshape(beam, (4, 4))[[0, 2], 3]
    upright = [-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 36.18, 0, 0, 0, 1]
    mounting = np.reshape(entries.get("lidar_to_sensor_transform", upright), (4, 4))
    if not np.allclose([*mounting[2, :3], *mounting[:2, 3]], [0, 0, 1, 0, 0], atol=1e-6):
        raise InputError(
            "its lidar_to_sensor_transform leaves the sensor's axis. Give the metadata as the "
            "sensor wrote it, and apply a mounting to the points."
        )
    yaw = math.degrees(math.atan2(mounting[1, 0], mounting[0, 0]))

    first, last = entries.get("column_window", (0, lidar.columns - 1))
    first, last = (
        whole("a bound of column_window", n, 0, lidar.columns - 1) for n in (first, last)
    )
    seen = (first + np.arange((last - first) % lidar.columns + 1)) % lidar.columns
    blind = lidar.columns // blocks - len(np.unique(seen // blocks))
    unit = _calibration(altitude, azimuth, out, up, yaw, mounting[2, 3])
    return replace(lidar, unit=unit, blind=blind)
