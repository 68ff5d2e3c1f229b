"""What a file says about a frame beyond its points."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass

NO_VIEWPOINT = (0, 0, 0, 1, 0, 0, 0)

GeoTiffKeys = tuple[tuple[int, bytes], ...]
"""The projection records of a LAS file before version 1.4, each with its number."""


@dataclass(frozen=True)
class Header:
    """The facts about one frame that `read` finds and `write` stores again."""

    reference_system: str | GeoTiffKeys | None = None
    """The coordinate reference system, as WKT or as GeoTIFF keys."""
    standard_time: bool = False
    """Whether `time` is LAS's adjusted standard GPS time, rather than seconds of the week."""
    viewpoint: tuple[float, ...] | None = None
    """The sensor's pose, as tx, ty, tz, qw, qx, qy, qz."""
    image_shape: tuple[int, int] | None = None
    """The height and width of an organised frame, whose points are an image's pixels."""


_IN_WORDS = {
    "reference_system": "the coordinate reference system",
    "standard_time": "the kind of GPS time",
    "viewpoint": "the viewpoint",
    "image_shape": "the image's height and width",
}


def shared_header(headers: Sequence[Header]) -> Header:
    """One header for frames that go into one file. What they differ in is left out."""
    shared = {}
    for name, words in _IN_WORDS.items():
        values = {getattr(header, name) for header in headers}
        if len(values) == 1:
            shared[name] = values.pop()
        elif values:
            warnings.warn(f"left out {words}, in which the frames differ.", stacklevel=2)
    return Header(**shared)


def warn_of_losses(header: Header, held: Collection[str], suffix: str) -> None:
    """Warn of each fact in `header` that is not among those that a format holds."""
    for name, words in _IN_WORDS.items():
        if name not in held and getattr(header, name):
            warnings.warn(f"left out {words}, which {suffix} cannot hold.", stacklevel=2)
