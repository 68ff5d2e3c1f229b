"""Each operator's settings, types and timing. Its kernel and RTL have the same file name."""
