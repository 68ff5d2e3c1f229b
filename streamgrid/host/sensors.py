"""Sets a pipeline up for the LiDAR whose packets it is given, or that its settings name."""

from __future__ import annotations

import warnings
from dataclasses import replace
from pathlib import Path

from streamgrid.cloud.approximation import AUTO
from streamgrid.cloud.lidar.names import described_file
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.lidar.turns import Turn
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.settings import Settings

# Settings on `auto` are chosen from this many turns, so that a long capture is read only once.
SAMPLED_TURNS = 4


def set_up(pipeline: Pipeline, settings: Settings, frames: Frames | None, stored: bool) -> Pipeline:
    """`pipeline` with `settings`, and with the calibration of the sensor that recorded `frames`.

    A `stored` design keeps its sensor, or its lack of one, unless `settings` say otherwise.
    """
    if "lidar" not in pipeline.settings():
        return pipeline.with_settings(settings)
    recorded, before = _recorded(frames), pipeline.approximation
    is_free = settings.get("lidar", AUTO if before.sensor is None and not stored else None) == AUTO
    chosen = pipeline.with_settings({**settings, "lidar": recorded} if is_free else settings)
    lidar = chosen.approximation.image
    if lidar and frames:
        chosen = chosen.with_settings({"lidar": _loaded(lidar, recorded)})
    if stored and bool(lidar) == bool(before.image):
        return chosen
    usual = _usual_settings(pipeline)
    changed = {n: v for n, v in pipeline.settings().items() if v != usual.get(n, v) and not stored}
    given = {**changed, **settings}
    defaults = chosen.lidar_defaults(lidar, given) if lidar else {}
    if stored:
        # What was chosen for points does not suit an image, nor the other way round.
        defaults = {name: usual[name] for name in ("split", "resolution")} | dict(defaults)
    if stored and before.engine == "image":
        defaults = {name: usual[name] for name in ("engine", "deadline")} | dict(defaults)
    known = chosen.settings().keys() - given.keys()
    return chosen.with_settings({name: defaults[name] for name in known & defaults.keys()})


def sensors_file(pipeline: Pipeline, settings: Settings) -> Path | None:
    """The file that describes the design's sensor, if that is a user's own."""
    name = settings.get("lidar", pipeline.approximation.sensor)
    file = described_file(str(name))
    return Path(file).expanduser() if file else None


def _usual_settings(pipeline: Pipeline) -> Settings:
    """The approximation's defaults in the class whose `lidar_defaults` replace them."""
    owner = next(kind for kind in type(pipeline).__mro__ if "lidar_defaults" in vars(kind))
    approximation = (owner if issubclass(owner, Pipeline) else Pipeline).approximation
    return Pipeline(approximation=approximation).settings()


def _recorded(frames: Frames | None) -> Lidar | None:
    """The sensor behind the first frame, with room for what it did in any of the recordings."""
    if not frames or not isinstance(first := frames[0], Turn):
        return None
    if isinstance(last := frames[-1], Turn) and last.recording is first.recording:
        return first.lidar
    lidars = [frame.lidar for frame in frames if isinstance(frame, Turn)]
    alike = [lidar for lidar in lidars if lidar.has_packets_of(first.lidar)]
    return replace(
        first.lidar,
        blind=max(lidar.blind for lidar in alike),
        burst=max(lidar.burst for lidar in alike),
        unit=replace(first.lidar.unit, wobble=max(lidar.unit.wobble for lidar in alike)),
    )


def _loaded(lidar: Lidar, recorded: Lidar | None) -> Lidar:
    """The design's `lidar`, with the calibration of the `recorded` one."""
    if recorded is None:
        raise InputError(
            f"the design is for lidar={lidar.model}, and the input holds points, not packets. Give "
            "a capture, or build for points with --set lidar=none."
        )
    differ = (
        f"the design is for lidar={lidar.model}, but the capture is of {recorded.model}. Use "
        "--set lidar=auto to build for that."
    )
    if not lidar.has_packets_of(recorded):
        raise InputError(differ)
    if (lidar.stagger, lidar.turn_seconds) != (recorded.stagger, recorded.turn_seconds):
        warnings.warn(f"the packets fit, so it runs; {differ}", stacklevel=2)
    return replace(lidar, unit=recorded.unit)
