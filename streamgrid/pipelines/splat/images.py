"""Images as floats in 0..1: their scores, and their files."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from streamgrid import InputError

# Equal images get this figure, since JSON has no infinity.
MOST_PSNR = 100.0
# Below this, the split costs a trained scene more than about 0.1 dB against its photographs.
POOR_PSNR = 43.0
DIFFERENCE_GAIN = 10


def psnr(images: np.ndarray, references: np.ndarray) -> float:
    """The peak signal-to-noise ratio in dB, from the mean squared error, and at most 100."""
    error = np.square(np.subtract(images, references)).mean(dtype=np.float64)
    return min(-10 * math.log10(error), MOST_PSNR) if error else MOST_PSNR


def scores(images: np.ndarray, exact: np.ndarray, background: Sequence[float]) -> dict[str, float]:
    covered = abs(exact - np.array(background, np.float32)).max(3) > 1 / 255
    return {
        "psnr": psnr(images, exact),
        "psnr_worst_view": min(map(psnr, images, exact)),
        "covered": float(covered.mean()),
    }


def warnings(quality: Mapping[str, float], chunk: int, deadline: int | None) -> list[str]:
    found = []
    if quality["covered"] == 0:
        found.append("the images are empty: no camera sees a Gaussian. Check eye, target and near.")
    elif quality["psnr"] < POOR_PSNR:
        found.append(
            f"the images are only {quality['psnr']:.1f} dB from those of an exact sort. Try a "
            f"{'longer deadline, a ' if deadline else ''}finer grid, --set chunk={4 * chunk}, or "
            "fine-tuning."
        )
    if count := quality.get("impossible"):
        found.append(f"{count:,.0f} Gaussians have a number that is not finite, and were skipped.")
    return found


def write_views(images: np.ndarray, exact_images: np.ndarray, folder: Path) -> None:
    for number, (image, exact) in enumerate(zip(images, exact_images, strict=True)):
        suffix = f"_{number:03}" if len(images) > 1 else ""
        write_png(folder / f"image{suffix}.png", image)
        write_png(folder / f"image_exact{suffix}.png", exact)
        write_png(folder / f"difference{suffix}.png", DIFFERENCE_GAIN * abs(image - exact))


def write_png(path: Path, image: np.ndarray) -> None:
    Image.fromarray(np.rint(image.clip(0, 1) * 255).astype(np.uint8)).save(path)


def read_image(path: Path, width: int, height: int, background: np.ndarray) -> np.ndarray:
    """The image at `path`, resized and with any transparency laid over `background`."""
    try:
        with Image.open(path) as file:
            resized = file.convert("RGBA").resize((width, height), Image.Resampling.BOX)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: it cannot be read as an image ({error}).") from error
    color, alpha = np.split(np.asarray(resized) / 255, [3], axis=2)
    return (color * alpha + background * (1 - alpha)).astype(np.float32)
