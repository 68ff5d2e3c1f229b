"""The `obstacles` pipeline: the voxels of all that stands on the ground."""
