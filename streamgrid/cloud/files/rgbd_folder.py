"""A folder of depth and colour images, with a camera and perhaps poses."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamgrid.cloud.files.camera import Camera, read_camera, read_poses
from streamgrid.cloud.files.formats import blaming
from streamgrid.cloud.files.npy import load_array
from streamgrid.cloud.files.options import ReadOptions
from streamgrid.cloud.files.paths import files_in
from streamgrid.cloud.pointcloud import PointCloud
from streamgrid.cloud.rgbd import Intrinsics, unproject
from streamgrid.errors import InputError

_DEPTH_FOLDERS = ("depth", "depths")
_COLOR_FOLDERS = ("color", "colour", "rgb", "image", "images")
_CAMERA_FILES = (
    "intrinsics.json",
    "intrinsic.json",
    "intrinsics.txt",
    "intrinsic/intrinsic_depth.txt",
)
_POSE_FILES = ("poses.txt", "pose.txt", "groundtruth.txt", "traj.txt", "poses", "pose")
_DEPTH_SUFFIXES = (".png", ".pgm", ".tif", ".tiff", ".npy")
_COLOR_SUFFIXES = (".png", ".jpg", ".jpeg", ".ppm", ".bmp", ".tif", ".tiff")
_LONGEST_GAP = 0.02  # seconds between an image and the colour or pose that it is given


@dataclass(frozen=True)
class RgbdFrame:
    depth: Path
    color: Path | None
    pose: np.ndarray | None
    camera: Camera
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
            return unproject(
                depth, self.camera.intrinsics, depth_scale=scale, color=color, pose=self.pose
            )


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

    frames = []
    for depth in depths:
        if all(found is None or depth in found for found in (colors, poses)):
            color = colors[depth] if colors else None
            pose, pose_file = poses[depth] if poses else (None, None)
            paths = tuple(filter(None, [depth, color, pose_file, *camera_files]))
            frames.append(RgbdFrame(depth, color, pose, camera, paths))
    unmatched = f"depth images have no colour or pose within {_LONGEST_GAP} s"
    if not frames:
        raise InputError(f"{folder}: its {unmatched}. Check that they are from one recording.")
    if left_out := len(depths) - len(frames):
        warnings.warn(f"{folder}: {left_out} {unmatched}, and are left out.", stacklevel=2)
    return frames


def _first_existing(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def _find_camera(folder: Path, options: ReadOptions) -> tuple[Camera, list[Path]]:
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
        camera, files = Camera(Intrinsics.of(given)), []
    else:
        camera, files = read_camera(Path(given)), [Path(given)]
    scale = camera.depth_scale if options.depth_scale is None else options.depth_scale
    if scale is None and own_file is not None:
        scale, files = read_camera(own_file).depth_scale, [*files, own_file]
    return Camera(camera.intrinsics, scale, camera.shape), files


def _find_poses(
    folder: Path, depths: Sequence[Path], options: ReadOptions
) -> dict[Path, tuple[np.ndarray, Path]] | None:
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
        return {depths[i]: (poses[j], source) for i, j in _nearest(depth_times, times)}
    if len(poses) != len(depths):
        raise InputError(
            f"{source}: it has {len(poses)} poses for {len(depths)} depth images. "
            "Give one for each, or use --poses none."
        )
    return {depth: (pose, source) for depth, pose in zip(depths, poses, strict=True)}


def _only_pose(path: Path) -> np.ndarray:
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
    """The times in names such as 1305031102.175304.png; None if they are not all so named."""
    stems = [path.stem for path in paths]
    if stems and all("." in stem and stem.replace(".", "", 1).isdecimal() for stem in stems):
        return np.array(list(map(float, stems)))
    return None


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
