"""Compiles the kernels that real calls launch, and prints their names: compiling.py ARCH...

This is a process of its own, since Triton chooses its interpreter as it loads. Searches and samples
take tensors with no values here, so any that would wait for the device fails.
"""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from streamgrid import Approximation
from streamgrid.gpu.cell_list import CellList
from streamgrid.training import Architecture, Level, PointNet2, on_gpu
from streamgrid.training.clouds import CloudTensors


def only_compile(arch, run=triton.JITFunction.run):
    def compile(kernel, *arguments, warmup, **options):
        compiled = run(kernel, *arguments, warmup=True, **options)
        assert compiled.asm["cubin"] and f".target sm_{arch}" in compiled.asm["ptx"]
        assert "fma.rn" not in compiled.asm["ptx"], "it would round otherwise than the CPU"
        print(arch, kernel.__name__)

    triton.JITFunction.run = compile
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: arch,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", arch, 32),
        )
    )


def launch_all():
    def batch(*shape, **frames):
        parts = {
            name: torch.empty(n, dtype=torch.int64, device="meta") for name, n in frames.items()
        }
        return on_gpu.Batch.of(CloudTensors(torch.empty(shape, device="meta"), **parts), "points")

    dense, ragged, centers = batch(4, 1024, 3), batch(9000, 3, offsets=5), batch(4, 128, 3)
    numbered = batch(500, 3, batch=500)
    slabs = Approximation(split="axis", chunk=64, leaf=4, deadline=96, resolution=2**-10)
    on_gpu.sampled(ragged, 64, None)
    on_gpu.sampled(dense, 64, replace(slabs, split="morton"))
    on_gpu.sampled(dense, 64, replace(slabs, split="balanced", grid=(4, 4, 1)))
    on_gpu.sampled(dense, 64, replace(slabs, split="grid", grid=(4, 4, 1)))
    on_gpu.first_in_ball(numbered, numbered, 40, None, 0.2)
    on_gpu.blended(centers, dense, None)
    on_gpu.first_in_ball(dense, dense, 8, slabs, 0.2)
    on_gpu.searched(ragged, centers, 40, slabs, 0.2)
    on_gpu.searched(ragged, ragged, 3, replace(slabs, deadline=None, window=2))
    architecture = Architecture(
        points=1024, levels=(Level(256, 0.2, 40, (4,)),), summary=(4,), outputs=2
    )
    PointNet2(architecture, replace(slabs, bits=12)).linker().on_gpu(
        dense.frames, dense.frames.points
    )
    cells = CellList(torch.zeros(1, 3), torch.zeros(1, dtype=int), *np.zeros((2, 1, 3, 3)), 1.0)
    room = torch.zeros(1, dtype=int), torch.zeros(1, 3, dtype=torch.int32)
    cells.pairs(torch.zeros(1, dtype=int), 1.0, False, lambda count: room)


if __name__ == "__main__":
    for arch in sys.argv[1:]:
        only_compile(int(arch))
        launch_all()
