"""Ellipses by their centres and covariances, and the same as `blend` takes them."""

import numpy as np

import streamgrid as sg

# An alpha of exp(-d² / 2) is one of 2 ** -(d * SCALE)².
SCALE = np.sqrt(np.log2(np.e) / 2)


def random_ellipses(rng, count, width, height, size):
    axes = rng.normal(0, size / 2, (count, 2, 2))
    return {
        "center": rng.uniform(-1, [width, height], (count, 2)),
        "covariance": axes @ axes.transpose(0, 2, 1) + 0.3 * np.eye(2),
        "opacity": rng.uniform(0.01, 1, count),
        "color": rng.integers(0, 256, (count, 3)),
    }


def ellipse_cloud(ellipses, width, height):
    (x, y), ((xx, xy), (_, yy)) = ellipses["center"].T, ellipses["covariance"].transpose(1, 2, 0)
    reach, spread = 3.4 * np.sqrt(xx), np.sqrt(yy - xy**2 / xx) / SCALE
    left, right = (np.clip(np.rint(x + way * reach), 0, width - 1) for way in (-1, 1))
    row, u_by_x, v_by_x = np.clip(np.rint(y), 0, height - 1), SCALE / np.sqrt(xx), -xy / xx / spread
    numbers = {
        "left": left,
        "right": right,
        "row": row,
        "u": (left - x) * u_by_x,
        "v": (left - x) * v_by_x + (row - y) / spread,
        "u_by_x": u_by_x,
        "v_by_x": v_by_x,
        "v_by_y": 1 / spread,
        "spread": np.minimum(spread, 511),
        "faintness": -np.log2(ellipses["opacity"]) + 2**-8,
        "color": ellipses["color"],
    }
    return sg.PointCloud(np.zeros((len(x), 3)), attributes=numbers)
