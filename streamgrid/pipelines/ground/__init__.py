"""The `ground` pipeline: flags the points of a LiDAR scan that lie on the ground."""
