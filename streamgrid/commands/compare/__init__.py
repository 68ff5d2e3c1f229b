"""`compare`: a design beside its baselines."""
