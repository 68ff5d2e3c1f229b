import numpy as np
import torch

from streamgrid import PointCloud


def ragged(lengths=(70, 0, 3, 41, 0), seed=0, extent=6, dtype=torch.float32):
    """Points on a small lattice of tenths, so that ties and duplicates abound."""
    points = np.random.default_rng(seed).integers(-extent, extent, (sum(lengths), 3)) / 10
    points[5::7] = points[: len(points[5::7])]
    return PointCloud(torch.tensor(points, dtype=dtype), np.cumsum([0, *lengths]).tolist())
