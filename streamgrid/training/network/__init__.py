"""A PointNet++ in its float, integer and hardware forms."""
