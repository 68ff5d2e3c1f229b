"""The `voxelize` pipeline: one point for each occupied voxel."""
