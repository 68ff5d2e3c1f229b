"""Odometry whose scans and local map stay on chip, so that the host only solves."""
