"""Generated sweeps of a sensor on the move, with their true poses."""

import numpy as np
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

import streamgrid as sg
from streamgrid.cloud.scenes import street_ranges

TALL, SIXTEEN = np.linspace(3, -24, 32), np.linspace(15, -15, 16)


def street(seed):
    return lambda rays, origins: street_ranges(seed, rays, 0, origins)[0]


def bare(*planes):
    """The ground, and walls at (axis, place), with 2 cm of noise."""
    noise = np.random.default_rng(0)

    def ranges(rays, origins):
        with np.errstate(divide="ignore"):
            reach = [(at - origins[:, axis]) / rays[:, axis] for axis, at in ((2, -1.7), *planes)]
        return np.where(np.array(reach) > 0, reach, np.inf).min(0) + noise.normal(
            0, 0.02, len(rays)
        )

    return ranges


def drive(scene, scans, speed, turn=0.0, *, beams=TALL, columns=900, pitch=0.0, skewed=False):
    """Scans and their poses in mid-sweep. `speed` is metres a sweep, and `turn` degrees.

    A `skewed` sensor moves while it sweeps, clockwise from behind. Points have their `time`.
    """
    twist, mounting = np.zeros((4, 4)), np.eye(4)
    twist[1, 0], twist[0, 1], twist[0, 3] = np.radians(turn), -np.radians(turn), speed
    mounting[:3, :3] = Rotation.from_euler("y", pitch, degrees=True).as_matrix()
    shares = (np.arange(columns) + 0.5) / columns - 0.5
    within = expm(twist * (shares * skewed)[:, None, None]) @ mounting
    up, column = (each.ravel() for each in np.meshgrid(np.radians(beams), np.arange(columns)))
    around = -2 * np.pi * shares[column]
    rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], 1)
    clouds, middles = [], [expm(twist * number) for number in range(scans)]
    for number, middle in enumerate(middles):
        poses = (middle @ within)[column]
        ranges = scene(np.einsum("nij,nj->ni", poses[:, :3, :3], rays), poses[:, :3, 3])
        hit, times = ranges < 70, 0.1 * (number + shares[column])
        clouds.append(sg.PointCloud(rays[hit] * ranges[hit, None], attributes={"time": times[hit]}))
    return clouds, np.linalg.inv(mounting) @ np.array(middles) @ mounting
