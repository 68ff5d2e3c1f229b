"""Gaussian splatting with a split depth sort. `tuning` and `differentiable` need torch."""

from streamgrid.pipelines.splat.blending import render
from streamgrid.pipelines.splat.cameras import Camera, orbit, read_cameras
from streamgrid.pipelines.splat.images import psnr
from streamgrid.pipelines.splat.pipeline import Splat

__all__ = ["Camera", "Splat", "orbit", "psnr", "read_cameras", "render"]
