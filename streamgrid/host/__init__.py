"""What a pipeline's host side needs besides `Pipeline` and `Backend`; see docs/host.md."""

from streamgrid.checks import positive, whole
from streamgrid.cloud.approximation import split_of, window_of
from streamgrid.cloud.arrays import to_numpy
from streamgrid.cloud.files import joined
from streamgrid.cloud.fixed_point import bounding_box
from streamgrid.cloud.lazy import Lazy
from streamgrid.cloud.lidar.generated import street_recording
from streamgrid.cloud.lidar.sensor import Lidar
from streamgrid.cloud.scenes import street_scan
from streamgrid.cloud.splits import slots_of
from streamgrid.geometry.recall import found_slots
from streamgrid.host.graphs import quick_backend
from streamgrid.host.pipeline import Frames
from streamgrid.report.pictures import draw_cloud, draw_marked
from streamgrid.settings import Settings
from streamgrid.sim.backend import Arrays

__all__ = [
    "Arrays",
    "Frames",
    "Lazy",
    "Lidar",
    "Settings",
    "bounding_box",
    "draw_cloud",
    "draw_marked",
    "found_slots",
    "joined",
    "positive",
    "quick_backend",
    "slots_of",
    "split_of",
    "street_recording",
    "street_scan",
    "to_numpy",
    "whole",
    "window_of",
]
