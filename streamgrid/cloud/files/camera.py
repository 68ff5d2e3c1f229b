"""The files that describe an RGB-D camera: its intrinsics and its poses."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.formats import blaming
from streamgrid.cloud.files.lines import Dialect, open_lines, shown
from streamgrid.cloud.rgbd import Intrinsics, checked_pose
from streamgrid.errors import InputError


@dataclass(frozen=True)
class DepthCamera:
    """`shape` is the image's height and width. It and `depth_scale` are None if not stated."""

    intrinsics: Intrinsics
    depth_scale: float | None = None
    shape: tuple[int, int] | None = None


def read_camera(path: Path) -> DepthCamera:
    """JSON with fx, fy, cx and cy or Open3D's matrix; or text with those four or a matrix."""
    with blaming(path):
        if path.suffix.lower() == ".json":
            return _camera_from_json(path)
        values = [value for _, row in _number_rows(path) for value in row]
        if len(values) == 4:
            return DepthCamera(Intrinsics(*values))
        if len(values) not in (9, 16):
            raise InputError(
                f"it has {len(values)} numbers. Give fx fy cx cy, or the 3 × 3 matrix."
            )
        return DepthCamera(_from_matrix(np.reshape(values, (3, 3) if len(values) == 9 else (4, 4))))


def _camera_from_json(path: Path) -> DepthCamera:
    try:
        entries = json.loads(path.read_bytes())
        if "intrinsic_matrix" in entries:  # Open3D lists it column by column
            intrinsics = _from_matrix(np.array(entries["intrinsic_matrix"], float).reshape(3, 3).T)
        else:
            intrinsics = Intrinsics(*(float(entries[key]) for key in ("fx", "fy", "cx", "cy")))
        scale = float(entries["depth_scale"]) if "depth_scale" in entries else None
        shape = (int(entries["height"]), int(entries["width"])) if "width" in entries else None
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"it has no {error}. Add that entry.") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"it must be JSON with numbers fx, fy, cx and cy ({error}).") from error
    return DepthCamera(intrinsics, scale, shape)


def _from_matrix(matrix: np.ndarray) -> Intrinsics:
    if matrix[0, 1] or matrix[2, 0] or matrix[2, 1]:
        raise InputError("its matrix is skewed or transposed. Give fx, fy, cx and cy instead.")
    return Intrinsics(*matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist())


def read_poses(path: Path) -> tuple[list[np.ndarray | None], np.ndarray | None]:
    """4 × 4 poses, and their times if the file has them.

    A pose is a line of `[time] tx ty tz qx qy qz qw`, a line of a 3 × 4 or 4 × 4 matrix, or four
    lines of four numbers. One that is not finite marks where tracking was lost, and is None.
    """
    with blaming(path):
        rows = _number_rows(path)
        for line, row in rows:
            if len(row) != len(rows[0][1]) or len(row) not in (4, 7, 8, 12, 16):
                raise InputError(
                    f"line {line} has {len(row)} numbers. Every line needs the same: 7 "
                    "(tx ty tz qx qy qz qw), 8 (a time first), or the 4, 12 or 16 of a matrix."
                )
        if rows and len(rows[0][1]) == 4:
            if len(rows) % 4:
                raise InputError(f"it ends at line {rows[-1][0]}, inside a 4 × 4 matrix.")
            matrices = np.reshape([row for _, row in rows], (-1, 16)).tolist()
            rows = list(zip([line for line, _ in rows[::4]], matrices, strict=True))
        times = np.array([row[0] for _, row in rows]) if rows and len(rows[0][1]) == 8 else None
        return [_pose(row, line) for line, row in rows], times


def _pose(row: list[float], line: int) -> np.ndarray | None:
    from scipy.spatial.transform import Rotation

    if not np.isfinite(row).all():
        return None
    pose = np.eye(4)
    try:
        if len(row) >= 12:
            pose.flat[: len(row)] = row
        elif abs(np.linalg.norm(row[-4:]) - 1) < 0.02:
            pose[:3, :3], pose[:3, 3] = Rotation.from_quat(row[-4:]).as_matrix(), row[-7:-4]
        else:
            raise InputError("its last four numbers are not a unit quaternion qx qy qz qw.")
        return checked_pose(pose)
    except InputError as error:
        raise InputError(f"line {line}: {error}") from None


def _number_rows(path: Path) -> list[tuple[int, list[float]]]:
    rows = []
    with open_lines(path) as lines:
        while (line := lines.next_content()) is not None:
            values = list(map(Dialect().number, line.replace(",", " ").split()))
            if None in values:
                raise InputError(f"line {lines.number} is not numbers: {shown(line)}.")
            rows.append((lines.number, [value for value in values if value is not None]))
    return rows
