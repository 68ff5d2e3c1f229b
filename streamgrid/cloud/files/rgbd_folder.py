"""A folder of depth and colour images, with a camera and perhaps poses."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.camera import DepthCamera, read_camera, read_poses
from streamgrid.cloud.files.formats import blaming
from streamgrid.cloud.files.npy import load_array
from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.files.paths import files_in
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.rgbd import Intrinsics, unproject
from streamgrid.errors import InputError

_DEPTH_FOLDERS = ("depth", "depths")
_COLOR_FOLDERS = ("color", "colour", "rgb", "image", "images")
_SCANNET_CAMERAS = ("intrinsic/intrinsic_depth.txt", "intrinsics_depth.txt")
_SCANNET_SCALE = 1000
_CAMERA_FILES = ("intrinsics.json", "intrinsic.json", "intrinsics.txt", *_SCANNET_CAMERAS)
_COLOR_CAMERA_FILES = ("intrinsic/intrinsic_color.txt", "intrinsics_color.txt")
_POSE_FILES = ("poses.txt", "pose.txt", "groundtruth.txt", "traj.txt", "poses", "pose")
_DEPTH_SUFFIXES = (".png", ".pgm", ".tif", ".tiff", ".npy")
_COLOR_SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".bmp", ".tif", ".tiff")
_LONGEST_GAP = 0.02  # seconds between an image and the colour or pose that it is given
_TIME_IN_NAME = re.compile(r"^\d+\.\d+$|\d{9,}(\.\d+)?")


@dataclass(frozen=True)
class RgbdFrame:
    depth: Path
    color: Path | None
    pose: np.ndarray | None
    camera: DepthCamera
    color_camera: Intrinsics | None
    paths: tuple[Path, ...]

    def load(self) -> PointCloud:
        color = None if self.color is None else _read_image(self.color, "RGB")
        depth = _read_image(self.depth)
        with blaming(self.depth):
            if self.camera.shape not in (None, depth.shape[:2]):
                raise InputError(
                    f"its height and width are {depth.shape[:2]}, but the intrinsics are for "
                    f"{self.camera.shape}. Give this camera's with --intrinsics."
                )
            scale = self.camera.depth_scale
            if scale is None and depth.dtype.kind != "f":
                raise InputError(
                    "the unit of its depth is not stated. Use --depth-scale: 1000 for "
                    "millimetres, 5000 for TUM RGB-D."
                )
            scale = 1.0 if scale is None else scale
            if color is not None and depth.ndim == 2 and color.shape[:2] != depth.shape:
                color = self._registered(color, depth.shape)
            return unproject(
                depth, self.camera.intrinsics, depth_scale=scale, color=color, pose=self.pose
            )

    def _registered(self, color: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The colour along each depth pixel's ray, for two cameras that stand in one place."""
        size, own, other = np.array(color.shape[:2]), self.camera.intrinsics, self.color_camera
        zoom = size / shape
        # A principal point far from the middle belongs to the images before someone resized them.
        if other and np.allclose([other.cy, other.cx], size / 2, rtol=0.25):
            zoom = np.array([other.fy / own.fy, other.fx / own.fx])
            shift = np.array([other.cy, other.cx]) - zoom * [own.cy, own.cx]
        elif (other or zoom.min() >= 2) and np.isclose(zoom[0], zoom[1], rtol=0.02):
            warnings.warn("took the colour images to show the depth images' view.", stacklevel=2)
            shift = (zoom - 1) / 2
        else:
            return color
        rows, columns = (
            np.rint(np.arange(shape[i]) * zoom[i] + shift[i]).clip(0, size[i] - 1).astype(int)
            for i in range(2)
        )
        return color[np.ix_(rows, columns)]


def is_rgbd_folder(folder: Path) -> bool:
    return _first_existing(folder, _DEPTH_FOLDERS) is not None


def rgbd_frames(folder: Path, options: ReadOptions) -> list[RgbdFrame]:
    depth_folder = _first_existing(folder, _DEPTH_FOLDERS) or folder
    depths = files_in(depth_folder, _DEPTH_SUFFIXES)
    if not depths:
        raise InputError(f"{depth_folder}: it has no depth images ({' '.join(_DEPTH_SUFFIXES)}).")
    camera, camera_files = _find_camera(folder, options)
    color_folder = _first_existing(folder, _COLOR_FOLDERS)
    colors = None if color_folder is None else _partners(depths, color_folder, _COLOR_SUFFIXES)
    poses = _find_poses(folder, depths, options)

    color_camera_file = _first_existing(folder, _COLOR_CAMERA_FILES)
    color_camera = read_camera(color_camera_file).intrinsics if color_camera_file else None

    frames, left_out = [], Counter[str]()
    for depth in depths:
        if any(found is not None and depth not in found for found in (colors, poses)):
            left_out[f"have no colour or pose within {_LONGEST_GAP} s"] += 1
        elif poses and poses[depth][0] is None:
            left_out["have a pose that is not finite, as where tracking was lost"] += 1
        else:
            color = colors[depth] if colors else None
            pose, pose_file = poses[depth] if poses else (None, None)
            paths = tuple(filter(None, [depth, color, pose_file, *camera_files]))
            frames.append(RgbdFrame(depth, color, pose, camera, color_camera, paths))
    if not frames:
        raise InputError(
            f"{folder}: its depth images {' or '.join(left_out)}. Check that they are from one "
            "recording, or use --poses none."
        )
    for reason, count in left_out.items():
        warnings.warn(f"{folder}: {count} depth images {reason}, and are left out.", stacklevel=2)
    return frames


def _first_existing(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def _find_camera(folder: Path, options: ReadOptions) -> tuple[DepthCamera, list[Path]]:
    own_file = _first_existing(folder, _CAMERA_FILES)
    given = own_file if options.intrinsics is None else options.intrinsics
    if given is None:
        raise InputError(
            f"{folder}: it has no intrinsics.json. Add one with fx, fy, cx, cy and depth_scale, "
            "or use --intrinsics FX,FY,CX,CY."
        )
    if isinstance(given, str) and "," in given and not Path(given).exists():
        given = given.split(",")  # type: ignore[assignment]
    if isinstance(given, Sequence | np.ndarray) and not isinstance(given, str):
        camera, files = DepthCamera(Intrinsics.of(given)), []
    else:
        camera, files = read_camera(Path(given)), [Path(given)]
    scale = camera.depth_scale if options.depth_scale is None else options.depth_scale
    if scale is None and own_file is not None:
        scale, files = read_camera(own_file).depth_scale, [*files, own_file]
    if scale is None and _first_existing(folder, _SCANNET_CAMERAS):
        scale = _SCANNET_SCALE
    return DepthCamera(camera.intrinsics, scale, camera.shape), files


def _find_poses(
    folder: Path, depths: Sequence[Path], options: ReadOptions
) -> dict[Path, tuple[np.ndarray | None, Path]] | None:
    """For each depth image, its pose and the file that gave it."""
    source = _first_existing(folder, _POSE_FILES) if options.poses is None else Path(options.poses)
    if source is None or options.poses == "none":
        return None
    if source.is_dir():
        files = _partners(depths, source, (".txt",))
        return {depth: (_only_pose(file), file) for depth, file in files.items()}
    poses, times = read_poses(source)
    depth_times = _times(depths)
    if times is not None and depth_times is not None:
        times = times / (_ticks_a_second(times) or 1)
        # Beside images named by the clock, small times only number the poses.
        if not times.max() < 1e8 <= depth_times.min():
            return {depths[i]: (poses[j], source) for i, j in _nearest(depth_times, times)}
    if len(poses) != len(depths):
        raise InputError(
            f"{source}: it has {len(poses)} poses for {len(depths)} depth images. "
            "Give one for each, or use --poses none."
        )
    return {depth: (pose, source) for depth, pose in zip(depths, poses, strict=True)}


def _only_pose(path: Path) -> np.ndarray | None:
    poses = read_poses(path)[0]
    if len(poses) != 1:
        raise InputError(f"{path}: it has {len(poses)} poses, but a frame's file needs one.")
    return poses[0]


def _partners(depths: Sequence[Path], folder: Path, suffixes: Sequence[str]) -> dict[Path, Path]:
    """The file in `folder` for each depth image: by name, else by time, else by order."""
    files = files_in(folder, suffixes)
    by_name = {file.stem: file for file in files}
    lonely = [depth for depth in depths if depth.stem not in by_name]
    if not lonely:
        return {depth: by_name[depth.stem] for depth in depths}
    depth_times, times = _times(depths), _times(files)
    if depth_times is not None and times is not None:
        return {depths[i]: files[j] for i, j in _nearest(depth_times, times)}
    if len(files) == len(depths) == len(lonely):
        return dict(zip(depths, files, strict=True))
    raise InputError(f"{lonely[0]}: it has no partner in {folder}. Add one, or remove this image.")


def _times(paths: Sequence[Path]) -> np.ndarray | None:
    """The seconds in names such as 1305031102.175304.png; None if they are not all so named."""
    stamps = [match[0] for path in paths if (match := _TIME_IN_NAME.search(path.stem))]
    if not stamps or len(stamps) < len(paths):
        return None
    times = np.array(list(map(float, stamps)))
    ticks = 1 if all("." in stamp for stamp in stamps) else _ticks_a_second(times)
    return times / ticks if ticks else None


def _ticks_a_second(times: np.ndarray) -> float | None:
    """The unit in which `times` are dates of our era, or else have a camera's rate."""
    if times.min() < 1e8:
        return None
    step = np.median(np.diff(np.sort(times))) if len(times) > 1 else 0
    as_dates = [ticks for ticks in (1, 1e3, 1e6, 1e9) if 1e9 <= times.min() / ticks < 2.5e9]
    as_rates = [ticks for ticks in (1e3, 1e6, 1e9) if 0.002 < step / ticks <= 2]
    return next((ticks for ticks in as_dates if step / ticks < 3600), next(iter(as_rates), None))


def _nearest(wanted: np.ndarray, offered: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of an index into `wanted` and that of the nearest time offered, if it is near."""
    order = np.argsort(offered)
    midpoints = (offered[order[1:]] + offered[order[:-1]]) / 2
    nearest = order[np.searchsorted(midpoints, wanted)]
    near = np.flatnonzero(abs(offered[nearest] - wanted) <= _LONGEST_GAP)
    return list(zip(near.tolist(), nearest[near].tolist(), strict=True))


def _read_image(path: Path, mode: str | None = None) -> np.ndarray:
    from PIL import Image

    with blaming(path):
        if path.suffix.lower() == ".npy":
            return load_array(path)
        try:
            with Image.open(path) as image:
                return np.asarray(image.convert(mode) if mode else image)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"the image cannot be read ({error}). Copy it again.") from error
