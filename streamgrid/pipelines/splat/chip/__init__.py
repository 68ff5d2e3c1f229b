"""`render=chip`: the scene as it is packed, its projection in hardware, and the tiles of a view."""
