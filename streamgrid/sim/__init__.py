"""Backends that run a planned graph on frames: on its kernels alone, cycle by cycle, or as RTL."""
