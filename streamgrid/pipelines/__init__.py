"""The bundled pipelines, and how a pipeline is named, set and loaded."""

BUNDLED = {
    "denoise": "streamgrid.pipelines.denoise:Denoise",
    "knn": "streamgrid.pipelines.knn:Knn",
    "range": "streamgrid.pipelines.range:Range",
    "voxelize": "streamgrid.pipelines.voxelize:Voxelize",
    "classify": "streamgrid.pipelines.pointnet:Classify",
    "segment": "streamgrid.pipelines.pointnet:Segment",
    "odometry": "streamgrid.pipelines.odometry.pipeline:Odometry",
    "splat": "streamgrid.pipelines.splat.pipeline:Splat",
    "rgbd": "streamgrid.pipelines.rgbd:Rgbd",
}
