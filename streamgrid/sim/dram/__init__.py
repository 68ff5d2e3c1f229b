"""Off-chip memory: its devices, where the ports' streams lie in it, and what they cost."""
