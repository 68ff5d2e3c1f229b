"""Gaussian splatting with a split depth sort. docs/splatting.md is the manual."""

import lazy_loader

# The public names are in __init__.pyi. They load on first use, since two of them need torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
