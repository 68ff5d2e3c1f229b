"""The `odometry` pipeline: LOAM-style matching of each LiDAR scan with the one before."""

from streamgrid.pipelines.odometry.pipeline import Odometry

__all__ = ["Odometry"]
