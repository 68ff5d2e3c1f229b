"""The `odometry` pipeline: the pose of each LiDAR scan, by matching it with those before."""

from streamgrid.pipelines.odometry.pipeline import Odometry

__all__ = ["Odometry"]
