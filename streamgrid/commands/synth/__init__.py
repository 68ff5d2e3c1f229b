"""The outside tools behind `synth`, and the devices that they map to."""
