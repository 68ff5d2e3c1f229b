"""Each bundled pipeline at a setting that builds quickly."""

SEARCH = {"chunk": 16, "leaf": 2, "deadline": 8, "k": 2}
KDTREE = {"engine": "kdtree", "chunk": 16, "deadline": 8, "k": 2, "group": 2, "banks": 2}
SMALL = {
    "denoise": ("denoise", SEARCH),
    "knn": ("knn", SEARCH),
    "knn-kdtree": ("knn", KDTREE),
    "range": ("range", SEARCH),
    "voxelize": ("voxelize", {"chunk": 16}),
    "ground": ("ground", {"chunk": 16}),
    "normals": ("normals", SEARCH | {"k": 3}),
    "obstacles": ("obstacles", SEARCH),
    "rgbd": ("rgbd", {"chunk": 16}),
    "splat": ("splat", {"chunk": 8, "window": 2, "width": 32, "height": 32}),
    "odometry": ("odometry", {"chunk": 32, "leaf": 4, "deadline": 16, "k": 4, "units": 1}),
    "classify": ("classify", {"multipliers": 16}),
    "segment": ("segment", {"multipliers": 16}),
}
