"""The line buffers between stages."""
