"""Exact operations on numpy arrays or torch tensors: the yardstick for every approximation."""

from streamgrid.cloud.rgbd import unproject
from streamgrid.cloud.voxel_map import VoxelMap
from streamgrid.geometry.arguments import as_point_cloud
from streamgrid.geometry.metrics import chamfer
from streamgrid.geometry.neighbor_lists.build import neighbor_list, neighbor_list_costs
from streamgrid.geometry.neighbor_lists.forces import pair_forces
from streamgrid.geometry.neighbor_lists.result import NeighborList
from streamgrid.geometry.neighbor_lists.verlet import VerletList
from streamgrid.geometry.normals import estimate_normals
from streamgrid.geometry.pointmap import NormalizedPointmap, normalize_pointmap
from streamgrid.geometry.poses import procrustes, transform
from streamgrid.geometry.registration import Registration, icp
from streamgrid.geometry.sampling import farthest_point_sample
from streamgrid.geometry.search import Neighbors, knn, radius_search
from streamgrid.geometry.voxels import Voxels, voxelize

__all__ = [
    "NeighborList",
    "Neighbors",
    "NormalizedPointmap",
    "Registration",
    "VerletList",
    "VoxelMap",
    "Voxels",
    "as_point_cloud",
    "chamfer",
    "estimate_normals",
    "farthest_point_sample",
    "icp",
    "knn",
    "neighbor_list",
    "neighbor_list_costs",
    "normalize_pointmap",
    "pair_forces",
    "procrustes",
    "radius_search",
    "transform",
    "unproject",
    "voxelize",
]
