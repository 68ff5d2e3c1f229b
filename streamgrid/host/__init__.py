"""A pipeline, and how one is loaded, normalised, profiled and spooled."""
