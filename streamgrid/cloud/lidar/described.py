"""A sensor from the TOML file that describes it. Velodyne's models are bundled in this form."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from streamgrid.checks import positive, whole
from streamgrid.cloud.lidar.calibration import Calibration
from streamgrid.cloud.lidar.layout import Bits, PacketLayout, Part
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.errors import InputError

FORMAT = 1
BUNDLED = {path.stem: path for path in sorted(Path(__file__).with_name("models").glob("*.toml"))}
# A turn that angles place gets this many times its firings as columns, since motors drift.
_SPARE_COLUMNS = 1.015
_RPM, _COLUMN_SECONDS = (10, 9999), (1e-7, 0.1)
# A turn is whole chunks of this many pixels.
_CHUNK = 512
_MOST_FILE_BYTES = 2**20


def small_file(path: Path) -> bytes:
    """The bytes of a file that describes a sensor. A capture given in its place is not read."""
    try:
        if path.exists() and not (path.is_file() and path.stat().st_size <= _MOST_FILE_BYTES):
            raise InputError(f"it is not a regular file of at most {_MOST_FILE_BYTES:,} bytes.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{error.strerror}.") from error


@dataclass(frozen=True)
class Description:
    """A file's content. `layouts` has the packet as "" and each of its modes by name."""

    path: Path
    layouts: Mapping[str, PacketLayout]
    rpm: float
    column_seconds: float | None
    beams: Calibration

    @classmethod
    def read(cls, path: Path) -> Description:
        try:
            return _description(path)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except KeyError as error:
            raise InputError(f"{path}: it needs the entry {error}.") from error
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(f"{path} does not describe a sensor: {error}.") from error

    def fits(self, payload: bytes) -> bool:
        """Whether `payload` is this sensor's, in any mode."""
        return any(layout.fits(payload) for layout in self.layouts.values())

    def lidar(self, options: Sequence[str] = (), beams: Calibration | None = None) -> Lidar:
        """`options` are a speed, as `600rpm`, and a mode. `beams` is one unit's calibration."""
        rpm, mode = self.rpm, ""
        for option in options:
            if speed := re.fullmatch(r"(\d{2,4}(\.\d+)?)rpm", option):
                rpm = _within("rpm", float(speed[1]), *_RPM)
            elif option in self.layouts:
                mode = option
            else:
                known = " or ".join(["a speed such as 600rpm", *filter(None, self.layouts)])
                raise InputError(f"{option!r} is not an option of {self.path.stem}. Give {known}.")
        layout, turn, is_own = self.layouts[mode], 60 / rpm, self.path not in BUNDLED.values()
        columns = layout.angle_steps
        if self.column_seconds is not None:
            multiple = _CHUNK // math.gcd(_CHUNK, layout.beams)
            columns = math.ceil(turn / self.column_seconds * _SPARE_COLUMNS / multiple) * multiple
        lasers = np.argsort(self.beams.elevation, kind="stable")

        def spinning(still: Calibration) -> Calibration:
            if len(still) != layout.beams:
                raise InputError(
                    f"{len(still)} beams are given, and the packet has {layout.beams}."
                )
            return replace(still, azimuth=(still.azimuth + still.delay / turn) % 1).take(lasers)

        name = self.path.name if is_own else self.path.stem
        lidar = Lidar(
            model=":".join(filter(None, [name, f"{rpm:g}rpm", mode])),
            layout=layout,
            columns=columns,
            turn_seconds=turn,
            column_seconds=self.column_seconds or turn / columns,
            stagger=round(np.ptp(self.beams.azimuth) * columns),
            lasers=lasers,
            nominal=spinning(self.beams),
            unit=spinning(self.beams if beams is None else beams),
            file=self.path if is_own else None,
        )
        # Until a recording shows less, a column may lie as far from its angle as it can be placed.
        wobble = 0 if lidar.numbers_columns else (lidar.lag / 2 + 1) / columns
        return replace(lidar, unit=replace(lidar.unit, wobble=wobble))


def _description(path: Path) -> Description:
    given = tomllib.loads(small_file(path).decode("utf-8-sig"))
    if given["format"] != FORMAT:
        raise InputError(f"it has format {given['format']!r}; this StreamGrid reads {FORMAT}.")
    _check_keys(given, "format", "rpm", "column_seconds", "packet", "modes", "beams")
    _check_keys(given["beams"], "elevation", "azimuth", "delay", "ahead", "left", "up")
    elevation = np.array(given["beams"]["elevation"], float, ndmin=1)

    def beams(name: str) -> np.ndarray:
        return np.broadcast_to(np.array(given["beams"].get(name, 0), float), elevation.shape)

    layouts = {}
    for mode, changes in {"": {}, **given.get("modes", {})}.items():
        if not re.fullmatch(r"([A-Za-z]\w*)?", mode):
            raise InputError(
                f"{mode!r} cannot name a mode. Use one word, which starts with a letter."
            )
        entries = {"beams": len(elevation), **given["packet"], **changes}
        _check_keys(entries, *PacketLayout.__dataclass_fields__)
        for name in entries.keys() & {"angle", "time", "turn", "status"}:
            entries[name] = _bits(entries[name])
        for name in ("ranges", "intensities"):
            entries[name] = tuple(map(_bits, entries[name]))
        signature = entries.get("signature", ())
        entries["signature"] = tuple(map(_signature, signature))
        layouts[mode] = PacketLayout(**entries)
    origin = np.stack([beams(name) for name in ("ahead", "left", "up")], 1)
    is_timed = layouts[""].turn is None
    description = Description(
        path,
        layouts,
        _within("rpm", given["rpm"], *_RPM),
        _within("column_seconds", given["column_seconds"], *_COLUMN_SECONDS) if is_timed else None,
        Calibration(elevation / 360, beams("azimuth") / 360, origin, beams("delay")),
    )
    for mode in layouts:
        _check_stamps(description.lidar([mode]))
    return description


def _check_stamps(lidar: Lidar) -> None:
    """Refuses a time or a turn's number that cannot put packets in order."""
    layout = lidar.layout
    if layout.turn is not None:
        whole("the bits of turn", layout.turn.bits, 2)
    else:
        finest = 4 * lidar.turn_seconds / 2 ** min(layout.time.bits, 40)
        name = f"with {layout.time.bits} bits of time, time_unit"
        _within(name, layout.time_unit, finest, lidar.packet_seconds)


def _within(name: str, value: object, least: float, most: float) -> float:
    if not least <= (number := positive(name, value)) <= most:
        raise InputError(f"{name}={number:g} is impossible. Use {least:g} to {most:g}.")
    return number


def _signature(entry: dict) -> tuple[Bits, tuple[int, ...]]:
    if not entry["values"]:
        raise InputError(f"the signature {entry} needs at least one of its values.")
    values = (whole("a signature's value", value, 0, 2**32 - 1) for value in entry["values"])
    return _bits(entry), tuple(values)


def _check_keys(table: Mapping[str, object], *known: str) -> None:
    if unknown := table.keys() - set(known):
        raise InputError(f"the entry {min(unknown)!r} is unknown. There are {', '.join(known)}.")


def _bits(entry: Mapping[str, int]) -> Bits:
    parts = [part for part in Part if part in entry]
    if len(parts) != 1:
        raise InputError(f"{entry} needs its byte as one of {', '.join(Part)}.")
    return Bits(parts[0], entry[parts[0]], entry["bits"])


def ros_calibration(path: Path, nominal: Calibration) -> Calibration:
    """One unit's beams from a YAML file of ROS's Velodyne driver. Their timing is `nominal`'s."""
    import yaml

    try:
        listed = yaml.safe_load(small_file(path))["lasers"]
        lasers = sorted(listed, key=lambda laser: int(laser["laser_id"]))
        up = np.array([float(laser["vert_correction"]) for laser in lasers])
        aside, longer, left, height = (
            np.array([float(laser.get(f"{name}_correction", 0)) for laser in lasers])
            for name in ("rot", "dist", "horiz_offset", "vert_offset")
        )
    except InputError as error:
        raise InputError(f"--calibration {path}: {error}") from error
    except (
        yaml.YAMLError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        raise InputError(
            f"--calibration {path} is not a YAML file of lasers, as ROS's Velodyne driver takes it."
        ) from error
    if len(up) != len(nominal):
        raise InputError(
            f"--calibration {path} has {len(up)} lasers; the sensor has {len(nominal)}."
        )
    # Most such files leave out the heights that the manuals give.
    height = height if height.any() else nominal.origin[:, 2]
    origin = np.stack([longer * np.cos(up), left, height + longer * np.sin(up)], 1)
    try:
        return Calibration(up / (2 * np.pi), -aside / (2 * np.pi), origin, nominal.delay)
    except InputError as error:
        raise InputError(f"--calibration {path}, in radians and metres: {error}") from error
