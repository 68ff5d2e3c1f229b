"""From a graph to a plan: the folding, the start cycles and the buffers' depths."""
