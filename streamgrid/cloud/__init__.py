"""The host's side of a frame: point clouds, files, fixed point and splits."""
