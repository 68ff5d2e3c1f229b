"""The `rgbd` pipeline: depth and colour frames to one voxel map."""
