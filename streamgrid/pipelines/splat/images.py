"""Images as floats in 0..1: their PSNR, and their files."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from PIL import Image

from streamgrid import InputError

# Equal images get this figure, since JSON has no infinity.
MOST_PSNR = 100.0


def psnr(images: np.ndarray, references: np.ndarray) -> float:
    """In dB, from the mean squared error over all pixels, and at most 100."""
    error = np.square(np.subtract(images, references)).mean(dtype=np.float64)
    return min(-10 * math.log10(error), MOST_PSNR) if error else MOST_PSNR


def write_png(path: Path, image: np.ndarray) -> None:
    Image.fromarray(np.rint(image.clip(0, 1) * 255).astype(np.uint8)).save(path)


def read_image(path: Path, width: int, height: int, background: np.ndarray) -> np.ndarray:
    """Resized, and with any transparency laid over `background`."""
    try:
        with Image.open(path) as file:
            resized = file.convert("RGBA").resize((width, height), Image.Resampling.BOX)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: it cannot be read as an image ({error}).") from error
    color, alpha = np.split(np.asarray(resized) / 255, [3], axis=2)
    return (color * alpha + background * (1 - alpha)).astype(np.float32)
