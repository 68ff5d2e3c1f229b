"""The parts of `explore`: what is measured, where, in what order, and how it is kept."""
