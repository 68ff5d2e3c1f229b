"""The bundled pipelines, and how a pipeline is named, set and loaded."""

BUNDLED = {
    "denoise": "streamgrid.pipelines.denoise:Denoise",
    "knn": "streamgrid.pipelines.knn:Knn",
}
