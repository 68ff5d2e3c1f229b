"""The `denoise` pipeline: drops stray LiDAR returns."""
