"""Modelled energy and area, and the host's work."""
