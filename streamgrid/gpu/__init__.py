"""Index work on a tensor's own device, by Triton kernels. docs/gpu.md is the manual.

This file only decides whether they run, and imports neither torch nor Triton.
"""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec

from streamgrid.cloud.approximation import Approximation, split_of
from streamgrid.cloud.arrays import is_tensor
from streamgrid.cloud.grids import Balanced, Grid
from streamgrid.cloud.splits import Axis, Azimuth, Morton, Serial
from streamgrid.errors import InputError, ToolError

SETTING = "STREAMGRID_KERNELS"
# Kernels count a point's four numbers in 32 bits.
_MOST_NUMBERS = 2**30


def on_gpu(*tensors: object) -> bool:
    """Whether the Triton kernels take these. Arrays, and tensors with nothing in them, never go."""
    choice = os.environ.get(SETTING) or "cpu"
    if choice not in ("cpu", "triton"):
        raise InputError(f"{SETTING}={choice} is impossible. Use triton or cpu.")
    if choice == "cpu" or not all(map(is_tensor, tensors)):
        return False
    if find_spec("triton") is None:
        raise ToolError(f"{SETTING}=triton needs Triton. Run pip install triton, or use cpu.")
    from triton import knobs

    torch = sys.modules["torch"]
    given = [torch.as_tensor(each) for each in tensors]
    if not knobs.runtime.interpret and not all(each.is_cuda for each in given):
        if torch.cuda.is_available():
            return False
        raise ToolError(
            f"{SETTING}=triton needs a CUDA device, and torch finds none. Use cpu, or set "
            "TRITON_INTERPRET=1 to run the kernels slowly on the CPU."
        )
    sizes_fit = all(0 < each.numel() < _MOST_NUMBERS for each in given)
    return sizes_fit and len({each.device for each in given}) == 1


def has_kernels(approximation: Approximation | None, searches: bool = True) -> bool:
    """Whether they know its split and, if it `searches`, its engine."""
    if approximation is None:
        return True
    if not isinstance(approximation, Approximation) or approximation.lidar:
        return False
    is_bundled = type(split_of(approximation)) in (Serial, Azimuth, Axis, Morton, Grid, Balanced)
    return is_bundled and (approximation.engine == "tiles" or not searches)
