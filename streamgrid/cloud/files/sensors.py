"""Finds out which sensor sent some packets, and how it spun."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.lidar import ouster
from streamgrid.cloud.lidar.arrivals import Arrivals, Datagram, as_rows
from streamgrid.cloud.lidar.described import BUNDLED, Description, ros_calibration, small_file
from streamgrid.cloud.lidar.names import bundled_descriptions
from streamgrid.cloud.lidar.sensor import USUAL_JITTER, Lidar
from streamgrid.cloud.lidar.sequencing import Count, Stamps
from streamgrid.cloud.lidar.turns import Recording
from streamgrid.errors import InputError

# Arrival times that bunch more pixels than this are the recorder's doing, and size no FIFO.
_MOST_BURST_PIXELS, _MOST_BURST_PACKETS = 2**13, 256
_SAMPLED_PACKETS = 64
_RPM_STEP = 30
_VELODYNE_BYTES = 1206
_ONE_ADDRESS = (
    "share one address and port, so that --topic cannot tell them apart. Give each its own, or "
    "record them apart."
)


def turns_of(
    datagrams: Sequence[Datagram], path: Path, options: ReadOptions, metadata: str | None = None
) -> Recording:
    """The frames in one sensor's packets. `metadata` is an Ouster's JSON, if `path` holds it."""
    if not datagrams:
        raise InputError("it holds no packets.")
    picks = np.unique(np.linspace(0, len(datagrams) - 1, _SAMPLED_PACKETS).astype(int))
    payloads = [datagrams[pick][1] for pick in picks.tolist()]
    given = metadata_file(path, options)
    # A .json that merely lies beside a Velodyne's packets is another sensor's, or no metadata.
    may_be_ouster = options.metadata is not None or not _is_velodyne(_usual(payloads))
    if given is not None and _is_toml(given):
        own = Description.read(given)
        if not any(map(own.fits, payloads)):
            raise InputError(
                f"its packets of {len(_usual(payloads)):,} bytes do not have the size and the "
                f"signature that {given} describes, of {own.layouts[''].size:,} bytes. "
                "See --metadata."
            )
        lidar, arrivals = _described([own], datagrams, payloads, options)
    elif may_be_ouster and (given is not None or metadata is not None):
        lidar = _ouster(given, metadata, payloads, options)
        arrivals = Arrivals.of(lidar, datagrams)
    else:
        known = list(bundled_descriptions().values())
        lidar, arrivals = _described(known, datagrams, payloads, options)
    recording = Recording(replace(lidar, burst=_burst(lidar, arrivals)), datagrams, arrivals)
    if len(recording) == 0:
        raise InputError("none of its packets holds a measurement.")
    _check_one_sensor(recording)
    _warn_of_losses(path, recording)
    return recording


def metadata_file(path: Path, options: ReadOptions) -> Path | None:
    """`--metadata`, or else the Ouster's `.json` or the sensor's `.toml` of the same stem."""
    if options.metadata is not None:
        return Path(options.metadata)
    beside = (path.parent / f"{path.stem}{end}" for end in (".toml", ".json"))
    return next(filter(Path.is_file, beside), None)


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def recogniser(path: Path, options: ReadOptions) -> Callable[[bytes], bool]:
    """What tells a sensor's payloads from other traffic in the capture at `path`."""
    given = metadata_file(path, options)
    if given is not None and _is_toml(given):
        return Description.read(given).fits
    if given is not None:
        # Damaged metadata is reported later, if the packets turn out to need it.
        with suppress(InputError):
            size = ouster.from_metadata(small_file(given)).layout.size
            return lambda payload: len(payload) == size or is_lidar_packet(payload)
    return is_lidar_packet


def is_lidar_packet(payload: bytes) -> bool:
    """Whether it looks like an Ouster's or a Velodyne's, of any model."""
    return _is_velodyne(payload) or len(payload) in ouster.packet_sizes()


def _is_velodyne(payload: bytes) -> bool:
    return len(payload) == _VELODYNE_BYTES and payload[:2] == b"\xff\xee"


def _usual(payloads: list[bytes]) -> bytes:
    size = Counter(map(len, payloads)).most_common(1)[0][0]
    return next(payload for payload in payloads if len(payload) == size)


def _ouster(
    file: Path | None, metadata: str | None, payloads: list[bytes], options: ReadOptions
) -> Lidar:
    if options.calibration is not None:
        raise InputError("an Ouster's calibration is in its metadata. Leave out --calibration.")
    named = f"the metadata {file or 'in it'}"
    try:
        text = small_file(file) if file else metadata or ""
        lidar = ouster.from_metadata(text)
    except InputError as error:
        raise InputError(f"{named}: {error} See --metadata.") from error
    own = [payload for payload in payloads if lidar.layout.fits(payload)]
    way_out = "Give this sensor's own with --metadata FILE."
    if not own:
        raise InputError(
            f"its packets have {len(_usual(payloads)):,} bytes, but {named} describes "
            f"{lidar.model}, with {lidar.layout.size:,}. {way_out}"
        )
    packets = as_rows(lidar.layout.size, own)
    if not ouster.is_in_mode(lidar, packets):
        raise InputError(
            f"its packets are of another mode than {lidar.model}, which {named} describes. "
            f"{way_out}"
        )
    if (other := ouster.other_unit(lidar, text, packets)) is not None:
        warnings.warn(
            f"the packets are from the unit {other}, and {named} is another's, so its points may "
            f"be off. {way_out}",
            stacklevel=2,
        )
    return lidar


def _described(
    descriptions: list[Description],
    datagrams: Sequence[Datagram],
    payloads: list[bytes],
    options: ReadOptions,
) -> tuple[Lidar, Arrivals]:
    """The description and mode that most packets fit, at the speed at which they spin."""
    most, description, mode = _best_fit(descriptions, payloads)
    if most == 0:
        raise _unknown(_usual(payloads))
    rest = [payload for payload in payloads if not description.layouts[mode].fits(payload)]
    second, other, other_mode = _best_fit(descriptions, rest)
    if 3 * second > most:
        both = description.lidar([mode]).model, other.lidar([other_mode]).model
        raise InputError(f"two sensors, {' and '.join(both)}, {_ONE_ADDRESS}")
    beams = None
    if options.calibration is not None:
        beams = ros_calibration(Path(options.calibration), description.beams)
    lidar = description.lidar([mode], beams)
    arrivals = Arrivals.of(lidar, datagrams)
    if lidar.numbers_columns:
        return lidar, arrivals
    spinning = description.lidar([mode, f"{_rpm(lidar, arrivals)}rpm"], beams)
    if spinning.firing_steps != lidar.firing_steps:
        arrivals = Arrivals.of(spinning, datagrams)
    return replace(spinning, blind=_blind(spinning, arrivals)), arrivals


def _best_fit(
    descriptions: list[Description], payloads: list[bytes]
) -> tuple[int, Description, str]:
    """How many of `payloads` fit the description and mode that most do, and those two."""
    votes = (
        (sum(map(layout.fits, payloads)), description, mode)
        for description in descriptions
        for mode, layout in description.layouts.items()
    )
    return max(votes, key=lambda vote: vote[0])


def _unknown(payload: bytes) -> InputError:
    if len(payload) in ouster.packet_sizes():
        return InputError(
            "its packets look like an Ouster's, which cannot be read without the sensor's "
            "metadata. Put the .json of the same stem beside it, or give --metadata FILE."
        )
    what = f"its packets of {len(payload):,} bytes are of an unknown model"
    if _is_velodyne(payload):
        what += f", a Velodyne of product ID {payload[-1]:#04x} in mode {payload[-2]:#04x}"
    return InputError(
        f"{what}. Known are Ouster's, {', '.join(BUNDLED)}. Describe another with "
        "--metadata FILE.toml."
    )


def _rpm(lidar: Lidar, arrivals: Arrivals) -> int:
    """The speed of the slowest stretch, rounded down, so that every firing has a column."""
    layout = lidar.layout
    first, last = arrivals.angles[:, 0], arrivals.angles[:, -layout.firings]
    spans = ((last - first) % layout.angle_steps)[(first >= 0) & (last >= 0)]
    spans = spans[spans <= 1.5 * np.median(spans)] if len(spans) else spans
    if layout.columns == layout.firings or len(spans) == 0:
        return round(60 / lidar.turn_seconds)
    slowest = min(part.mean() for part in np.array_split(spans, max(len(spans) // 64, 1)))
    seconds = (layout.columns - layout.firings) * lidar.column_seconds
    rpm = slowest / layout.angle_steps / seconds * 60
    if rpm < 4 * _RPM_STEP:
        raise InputError(f"the sensor spins at only {rpm:.0f} rpm. Cut off its start or its stop.")
    return math.floor(rpm * 1.01 / _RPM_STEP) * _RPM_STEP


def _blind(lidar: Lidar, arrivals: Arrivals) -> int:
    """The packets that every turn lacks, where the sensor's field of view was narrowed."""
    stamps = Stamps.of(lidar)
    since = np.diff(np.unique(arrivals.stamps[arrivals.stamps >= 0]))
    since = since[since < stamps.turn]
    gaps = since[since > max(since.max(initial=0) - stamps.step, stamps.turn // 32)]
    turns = since.sum() / stamps.turn
    return stamps.lost(int(gaps.min())) if len(gaps) >= max(math.floor(turns), 2) else 0


def _burst(lidar: Lidar, arrivals: Arrivals) -> int:
    """How many packets' time a packet came early, against those shortly before it."""
    times = arrivals.times[arrivals.stamps >= 0]
    early = np.arange(len(times)) - (times - times[:1]) / (lidar.packet_seconds * 1e9)
    most = min(max(_MOST_BURST_PIXELS // lidar.layout.pixels, 1), _MOST_BURST_PACKETS)
    burst = max((early[n:] - early[:-n]).max(initial=0) for n in range(1, 4 * most))
    return 0 if burst <= USUAL_JITTER else min(math.ceil(burst), most)


def _check_one_sensor(recording: Recording) -> None:
    """A second sensor's packets find their columns taken, or come between the first one's."""
    stamps, count = Stamps.of(recording.lidar), len(recording.datagrams)
    steps = np.diff(recording.arrivals.stamps[recording.on_chip.numbers]) % 2**stamps.bits
    strays = recording.on_host[1] + int((steps <= stamps.step * 0.6).sum())
    if 4 * strays > max(count, _SAMPLED_PACKETS):
        raise InputError(
            f"{strays:,} of its {count:,} packets are out of step with the others, as if two "
            f"sensors {_ONE_ADDRESS}"
        )


def _warn_of_losses(path: Path, recording: Recording) -> None:
    unread = {
        "cut short": recording.counts[Count.SHORT],
        "not this sensor's": recording.counts[Count.FOREIGN],
        "too far out of order": recording.on_host[1],
    }
    if listed := [f"{count:,} {cause}" for cause, count in unread.items() if count]:
        warnings.warn(f"{path}: left out packets: {', '.join(listed)}.", stacklevel=2)
