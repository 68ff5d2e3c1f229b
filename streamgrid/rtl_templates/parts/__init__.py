"""Components from which operators are built."""
