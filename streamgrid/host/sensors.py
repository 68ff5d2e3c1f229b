"""Sets a pipeline up for the LiDAR whose packets it is given, or that its settings name."""

from __future__ import annotations

from dataclasses import replace

from streamgrid.cloud.approximation import AUTO
from streamgrid.cloud.lidar.turns import Turn
from streamgrid.errors import InputError
from streamgrid.host.pipeline import Frames, Pipeline
from streamgrid.report.types import Settings

# Settings on `auto` are chosen from this many turns, so that a long capture is read only once.
SAMPLED_TURNS = 4


def set_up(pipeline: Pipeline, settings: Settings, frames: Frames | None, stored: bool) -> Pipeline:
    """`pipeline` with `settings`, and with the calibration of the sensor that recorded `frames`.

    A `stored` design keeps its sensor, or its lack of one, unless `settings` say otherwise.
    """
    if "lidar" not in pipeline.settings():
        return pipeline.with_settings(settings)
    first = frames[0] if frames else None
    recorded = first.lidar if isinstance(first, Turn) else None
    before = pipeline.approximation.sensor
    is_free = settings.get("lidar", AUTO if before is None and not stored else None) == AUTO
    chosen = pipeline.with_settings({**settings, "lidar": recorded} if is_free else settings)
    lidar = chosen.approximation.sensor
    if lidar is None:
        return chosen
    if recorded is not None and chosen.approximation.image:
        if not lidar.has_packets_of(recorded):
            raise InputError(
                f"the design is for lidar={lidar.model}, but the capture is of {recorded.model}. "
                "Use --set lidar=auto to build for that."
            )
        lidar = replace(lidar, unit=recorded.unit)
        chosen = chosen.with_settings({"lidar": lidar})
    if stored and before is not None and before.has_packets_of(lidar):
        return chosen
    usual = Pipeline().settings()
    changed = {n: v for n, v in pipeline.settings().items() if v != usual.get(n, v) and not stored}
    given = {**changed, **settings}
    defaults = chosen.lidar_defaults(lidar, given) if chosen.approximation.image else {}
    known = chosen.settings().keys() - given.keys()
    return chosen.with_settings({name: defaults[name] for name in known & defaults.keys()})
