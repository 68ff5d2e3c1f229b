"""How kernels start, and how values are checked without waiting for the device."""

from __future__ import annotations

from contextlib import nullcontext

import numpy as np
import torch
import triton
from torch import Tensor
from triton.runtime import KernelInterface

from streamgrid.errors import InputError
from streamgrid.gpu import SETTING

WARP = 32
# The interpreter's time goes by the operation and not by the element, so it gets wider blocks.
LANES = 512 if triton.knobs.runtime.interpret else WARP


def launch(
    kernel: KernelInterface, programs: int, *arguments: object, warps: int = 1, **constants: object
) -> None:
    """Runs `kernel` on the device of its first argument."""
    first = arguments[0]
    assert isinstance(first, Tensor)
    with torch.cuda.device(first.device) if first.is_cuda else nullcontext():
        # A fused multiply-add rounds otherwise than the CPU's kernels, and would break ties.
        kernel[(programs,)](*arguments, **constants, num_warps=warps, enable_fp_fusion=False)


def launch_lanes(
    kernel: KernelInterface, count: int, *arguments: object, **constants: object
) -> None:
    """Runs `kernel` with a lane for each of `count` items, and `count` as its last argument.

    A program is one warp, and its blocks are rows x lanes. Each thread then holds whole columns,
    so a reduction over the rows needs no other thread.
    """
    launch(kernel, triton.cdiv(count, LANES), *arguments, count, warps=1, **constants, LANES=LANES)


def require(holds: Tensor, message: str) -> None:
    """Refuses input unless all of `holds` is true. On a GPU that is a device-side assertion."""
    if not holds.is_cpu:
        torch._assert_async(holds.all(), f"{message} {SETTING}=cpu gives the details.")
    elif not holds.all():
        raise InputError(message)


def uploaded(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(device, non_blocking=True)


def divided(values: Tensor, divisor: float) -> Tensor:
    """`values / divisor` in float64. CUDA would multiply by a plain number's rounded reciprocal."""
    return values.double() / values.new_full((), divisor, dtype=torch.float64)


def counting(count: int, beside: Tensor) -> Tensor:
    return torch.arange(count, device=beside.device)


def running_total(lengths: Tensor) -> Tensor:
    """For lengths 2, 0, 3, the offsets 0, 2, 2, 5."""
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def offsets_of(numbers: Tensor, count: int) -> Tensor:
    """Where each of `count` numbers starts among ascending `numbers`, and the last ends."""
    return torch.searchsorted(numbers, counting(count + 1, numbers))


def inverted(order: Tensor) -> Tensor:
    """The place of each row in `order`."""
    return torch.empty_like(order).scatter_(0, order, counting(len(order), order))
