"""Tells a module's parameters and buffers from its constants, and from what it computes of them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from torch import Tensor, nn

from streamgrid.training.conversion.forms import Held
from streamgrid.training.conversion.steps import Unconvertible


class ModuleState:
    def __init__(self, module: nn.Module) -> None:
        tensors = chain(module.named_parameters(), module.named_buffers())
        self._held = {_storage(each): (name, each) for name, each in tensors if each.numel()}
        self._norms = {
            _storage(each.running_mean): path
            for path, each in module.named_modules()
            if isinstance(each, nn.modules.batchnorm._BatchNorm) and each.running_mean is not None
        }
        # Each is kept, so that no other tensor can take its address.
        self._learnt: dict[int, Tensor] = {_storage(each): each for each in module.parameters()}

    def note(self, operands: Iterable[object], results: Iterable[object]) -> None:
        """Remembers `results` if they were computed from a parameter."""
        if any(isinstance(each, Tensor) and _storage(each) in self._learnt for each in operands):
            self._learnt |= {_storage(r): r for r in results if isinstance(r, Tensor) and r.numel()}

    def holds(self, tensor: Tensor) -> bool:
        return _storage(tensor) in self._held

    def held(self, tensor: Tensor) -> Held:
        if not self.holds(tensor):
            raise Unconvertible("its weights must be parameters of the module, and not computed")
        name, whole = self._held[_storage(tensor)]
        offset = int(tensor.storage_offset() - whole.storage_offset())
        return Held(name, tuple(tensor.shape), tensor.stride(), offset)

    def constant(self, tensor: Tensor) -> Tensor:
        if _storage(tensor) in self._learnt:
            raise Unconvertible("a parameter may be added or multiplied by only as it is")
        return tensor

    def norm(self, mean: Tensor | None) -> str:
        """The path of the batch norm layer that has this running mean."""
        if mean is None or _storage(mean) not in self._norms:
            raise Unconvertible("it must be a BatchNorm layer that tracks running statistics")
        return self._norms[_storage(mean)]


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
