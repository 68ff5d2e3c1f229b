"""Graphs of stream operators, and the schedule that gives them the smallest buffers."""
