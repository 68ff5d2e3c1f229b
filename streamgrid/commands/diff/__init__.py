"""The parts of `diff`: what is read of each result, and how two of them are compared."""
