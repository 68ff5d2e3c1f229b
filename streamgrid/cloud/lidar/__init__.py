"""Spinning LiDARs: their packets, their geometry, and recordings of them as turns."""
