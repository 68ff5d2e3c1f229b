"""The bundled pipelines."""
