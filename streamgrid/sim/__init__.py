"""Backends that run a planned graph on frames: on its kernels alone, or as RTL."""
