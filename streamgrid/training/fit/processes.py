"""The processes of a data-parallel run under `torchrun`, or the one process of any other."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from streamgrid.errors import CheckError, InputError
from streamgrid.training.fit.weights import digest


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    def seed(self, seed: int) -> None:
        """Seeds the CPU and this process's device. `torch.manual_seed` would seed every GPU."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            state = torch.Generator(self.device).manual_seed(seed).get_state()
            torch.get_device_module(self.device).set_rng_state(state, self.device)

    def parallel(self, model: nn.Module) -> nn.Module:
        """`model`, with its gradients averaged over the processes."""
        if self.count == 1:
            return model
        return nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)

    def mean(self, values: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count

    def agree(self, model: nn.Module) -> None:
        """Averages batch norm's statistics, and checks that all then hold the very same model."""
        if self.count == 1:
            return
        for name, buffer in model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                buffer.copy_(self.mean(buffer))
            else:
                distributed.broadcast(buffer, 0)
        own = torch.tensor(list(bytes.fromhex(digest(model.state_dict()))), device=self.device)
        everyones = [torch.empty_like(own) for _ in range(self.count)]
        distributed.all_gather(everyones, own)
        if not all(torch.equal(own, other) for other in everyones):
            raise CheckError(
                "the processes' weights differ. Use the same software and devices in all."
            )

    def wait(self) -> None:
        self.mean(torch.zeros(1, device=self.device)).item()


@contextmanager
def processes(device: str | torch.device) -> Iterator[Processes]:
    """Joins the group that `torchrun` describes. There, "cuda" is each process's own GPU.

    Whatever is seeded or drawn inside, the caller's random state is the same afterwards.
    """
    chosen = _usable(device)
    joins = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
    if joins:
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
        distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    devices = [] if chosen.type == "cpu" else [chosen]
    try:
        with torch.random.fork_rng(devices, device_type=chosen.type):
            if distributed.is_available() and distributed.is_initialized():
                yield Processes(chosen, distributed.get_rank(), distributed.get_world_size())
            else:
                yield Processes(chosen)
    finally:
        if joins:
            distributed.destroy_process_group()


def _usable(device: str | torch.device) -> torch.device:
    try:
        chosen = torch.device(device)
        if chosen == torch.device("cuda"):
            chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.zeros(1, device=chosen).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise InputError(f"device {device} cannot be used ({cause}). Use --device cpu.") from error
    return chosen
