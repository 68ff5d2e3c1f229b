import pytest
import torch
from torch.utils._pytree import tree_map_only

triton = pytest.importorskip("triton", reason="Triton has no build for this platform")


@pytest.fixture
def device():
    if not triton.knobs.runtime.interpret and not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA; set TRITON_INTERPRET=1")
    return torch.device("cpu" if triton.knobs.runtime.interpret else "cuda")


@pytest.fixture
def both(monkeypatch, device):
    """Calls a function on the CPU's kernels and then on Triton's, and gives both results.

    Tensors among the arguments go to the device. Triton's call must launch a kernel.
    """
    from triton.runtime import KernelInterface

    import streamgrid.training.clouds  # noqa: F401  It lets torch look into a PointCloud.

    launches, start = [], KernelInterface.__getitem__
    monkeypatch.setattr(
        KernelInterface, "__getitem__", lambda *kernel: launches.append(kernel) or start(*kernel)
    )

    def call(function, *arguments, **keywords):
        monkeypatch.setenv("STREAMGRID_KERNELS", "cpu")
        launches.clear()
        expected = function(*arguments, **keywords)
        assert not launches
        monkeypatch.setenv("STREAMGRID_KERNELS", "triton")
        moved = tree_map_only(torch.Tensor, lambda each: each.to(device), (arguments, keywords))
        found = function(*moved[0], **moved[1])
        assert launches
        return found, expected

    return call


@pytest.fixture
def same(both):
    """Asserts that both kinds of kernel give exactly the same tensors."""

    def check(function, *arguments, **keywords):
        found, expected = both(function, *arguments, **keywords)
        torch.testing.assert_close(found, expected, rtol=0, atol=0, check_device=False)
        return expected

    return check


@pytest.fixture
def warp_wide(monkeypatch):
    """Programs as narrow as a GPU's, so that a small batch takes several."""
    monkeypatch.setattr("streamgrid.gpu.launch.LANES", 32)
