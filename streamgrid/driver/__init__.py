"""The host's side of a design's ports: frames and weights into beats, and beats into results."""
