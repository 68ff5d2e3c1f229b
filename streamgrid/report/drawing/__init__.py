"""Graphs and plans as SVG, for notebooks and for the report's page."""
